"""What the pages say, and what writing them does to a folder."""

import html
import re
import shlex
import shutil
from email.message import Message
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from ladder_by_hand import HOSTILE, entry_runs, rung_run
from rlzoo.scoring.advice import published_folder
from rlzoo.studies.catalogue import STUDIES
from runs_by_hand import five, learning, on_standard

from rlzoo.board.figures import plots
from rlzoo.board.figures.curve_points import mean_curve, stretches
from rlzoo.board.site.content import slug
from rlzoo.board.site.pages import stale_pages, write_leaderboard
from rlzoo.board.table import build_boards
from rlzoo.errors import UserError
from rlzoo.runs.history import Series
from rlzoo.runs.suite import load_suite


def words(path):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</t[dh]>", " ", path.read_text()))).split())


def broken_links(folder):
    broken, texts = [], {path.resolve(): path.read_text() for path in folder.rglob("*.html")}
    for page, text in texts.items():
        ids = re.findall(r' id="([^"]*)"', text)
        assert len(ids) == len(set(ids)), page
        assert set(re.findall(r'popovertarget="([^"]*)"', text)) <= set(ids)
        for address in set(re.findall(r'(?:href|src)="([^"]*)"', text)):
            name, _, anchor = address.partition("#")
            if not address.startswith(("https://arxiv.org/abs/", "data:")):
                target = (page.parent / unquote(name)).resolve() if name else page
                if not target.is_file() or (anchor and "=" not in anchor and f'id="{anchor}"' not in texts[target]):
                    broken.append((page.name, address))
    return broken


@pytest.fixture
def few():
    return build_boards([rung_run(name, "lag-4", 1, 0.9) for name in ("tis", "gspo+tis")])


def test_every_link_and_term_leads_somewhere_inside_the_site(site):
    assert broken_links(site) == []


def test_standard_is_the_front_and_the_ladder_has_one_page(standard_site):
    assert broken_links(standard_site) == []
    text = words(standard_site / "index.html")
    assert re.search(
        r"1 tis differs 0\.8\d \[.*?\] 3/3 3/3 0\.94 .*? 2\.0x .*? 2 grpo differs 0\.1\d .*? 0/3 0/3 0\.00", text
    )
    assert "incomplete gspo widened 8.3× differs n/a 3/3 not run" in text  # noqa: RUF001
    assert "An incomplete entry has not run every condition." in text
    assert "Not run yet: the conditions async, reuse." in text
    assert "0.36 million weights" in text
    assert "breaks at int4" in words(standard_site / "pages/ladder.html")
    assert {path.stem for path in standard_site.glob("pages/axis-*")} == {"axis-engine", "axis-quantized"}
    assert "It has no KL penalty" in words(standard_site / "pages/algorithm-grpo.html")
    assert "](standard-engine.png)" in (standard_site / "README.md").read_text()
    assert (standard_site / "standard-engine.png").exists()


def test_every_run_is_drawn_by_itself():
    runs = {"grpo": [on_standard("grpo", accuracy=learning(0.9, at)).history() for at in (0.25, 0.5)]}
    lines = plots.run_curves(runs, "engine").axes[0].lines[:2]
    assert [line.get_xdata()[line.get_ydata() == 0][0] for line in lines] == [301, 601]


def test_the_front_page_answers_for_each_stress(site):
    text = words(site / "index.html")
    assert re.search(
        r"Quantized sampler tis 0\.7\d .*? tied with dapo\. 2 entries hold every rung up to precision-levels5", text
    )
    assert re.search(
        r"Asynchronous rollouts gspo .*? clear of every other\. Only gspo holds every rung up to lag-16", text
    )
    assert "tell 5 of 6 pairs" in text
    assert "1 missed, 7 not yet run" in text


def test_a_control_is_labelled_and_unranked_though_it_scores_best(site):
    assert re.search(r"– noise control widened 14.3. 0\.[89]", words(site / "index.html"))  # noqa: RUF001
    assert "The control noise scores higher still. The seeds" in words(site / "index.html")
    assert "| control | noise (" in (site / "README.md").read_text()


def test_entries_without_runs_are_named_and_have_pages(site):
    waiting = set(load_suite("ladder").algorithms) - {"tis", "dapo", "gspo", "grpo", "noise"}
    assert f"Not run yet: {len(waiting)} of" in words(site / "index.html")
    for name in waiting:
        text = words(site / f"pages/algorithm-{slug(name)}.html")
        assert "Not run yet on the suite ladder" in text
        assert f"rlzoo bench {name} --suite ladder" in text
        assert "formula = " in text


def test_an_algorithms_page_says_what_ran(site):
    text = words(site / "pages/algorithm-gspo.html")
    for expected in ("widened 14.3 times", "eps_low 0.00429325 Widened from 0.0003.", "class GSPO(", "clip: 1.25%"):
        assert expected in text
    assert "https://arxiv.org/abs/2507.18071" in (site / "pages/algorithm-gspo.html").read_text()
    assert "idened" not in words(site / "pages/algorithm-tis.html")


def test_a_users_algorithm_is_shown_from_its_stored_source_as_text(site):
    assert "u = A < 1" in words(site / f"pages/algorithm-{slug(HOSTILE)}.html")
    assert not any("<img src=x" in path.read_text() for path in site.rglob("*.html"))
    assert any(HOSTILE[-20:] in text for text in ElementTree.parse(site / "breaks.svg").getroot().itertext())


def test_no_two_repeat_commands_share_a_folder(site):
    pages = "".join(path.read_text() for path in site.glob("pages/algorithm-*.html"))
    commands = [shlex.split(html.unescape(line)) for line in re.findall(r"rlzoo bench [^<\n]*", pages)]
    folders = [command[command.index("--out") + 1] for command in commands]
    assert len(folders) == len(set(folders)) > 100


def test_the_evidence_is_shown_as_it_fell(site):
    tests = words(site / "pages/tests.html")
    assert "Target missed. Tau is 0.1 <b>." in tests
    assert 'width="300" height="200"' in (site / "pages/tests.html").read_text()
    shown = {name for name in STUDIES if f"rlzoo study {name}" in tests + words(site / "pages/studies.html")}
    assert shown >= {"half-rate", "phenomenon", "rescue"}
    assert "fresh-seeds" not in shown
    assert re.search("Not yet run, .* rlzoo study claims .* Figure 10", words(site / "pages/claims.html"))
    assert "No algorithm here has a score on it" in words(site / "pages/aime24.html")
    assert "no advice" in words(site / "pages/archive.html")
    assert re.search(r"grpo r3 0\.00 .*? better 0/3 3/3", words(site / "pages/replay.html"))
    assert "Satterthwaite" in words(site / "pages/ladder.html")


def test_a_submitted_gpu_run_appears_under_aime24(few, tmp_path):
    record = load_suite("gpu").record()
    runs = [type(run)(run.record.model_copy(update={"suite": record}), run.metrics) for run in five("tis")]
    write_leaderboard([*few, *build_boards(runs)], tmp_path)
    text = words(tmp_path / "pages/aime24.html")
    assert "gpu: quantized" in text
    assert "No algorithm here" not in text
    assert text.count("Not run") == 4


def test_one_seed_on_one_rung_claims_nothing(few, tmp_path):
    write_leaderboard(few, tmp_path)
    text = words(tmp_path / "index.html")
    assert "one seed tells no two apart" in text
    assert "Not comparable with the published board" in text
    assert "not about the runs in this folder" in words(tmp_path / "pages/claims.html")
    assert broken_links(tmp_path) == []


def test_staleness_follows_the_text(boards, site, tmp_path):
    shutil.copytree(site, tmp_path, dirs_exist_ok=True)
    (tmp_path / "pages/data.js").write_text("")
    (tmp_path / "pages/algorithm-tis.html").unlink()
    assert stale_pages(boards, tmp_path) == ["pages/algorithm-tis.html", "pages/data.js"]


@pytest.mark.parametrize("name", ["pages/style.css", "pages/rules.html", "breaks.svg", "leaderboard.json"])
def test_a_users_file_stops_the_writing_before_it_starts(name, few, tmp_path):
    (tmp_path / "pages").mkdir()
    (tmp_path / name).write_text("[]")
    with pytest.raises(UserError, match="not written by rlzoo"):
        write_leaderboard(few, tmp_path)
    assert {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == {tmp_path / name: "[]"}


def test_only_our_own_outdated_pages_are_removed(few, tmp_path):
    write_leaderboard(few, tmp_path)
    shutil.copy(tmp_path / "pages/axis-lag.html", tmp_path / "pages/my-copy.html")
    (tmp_path / "pages/notes.html").write_text("mine")
    later = build_boards(entry_runs("tis", {"rate": 1}, seeds=[1]))
    assert "pages/axis-lag.html" in stale_pages(later, tmp_path)
    write_leaderboard(later, tmp_path)
    assert {"axis-lag", "my-copy", "notes"} & {path.stem for path in tmp_path.glob("pages/*")} == {"my-copy", "notes"}


def test_names_that_differ_get_different_addresses():
    names = ["a+b", "a_b", "a-b", "A-b", "a:b", "a b", "", ".", "é", "è", "x" * 300, "y" + "x" * 300]
    assert len({slug(name).lower() for name in names}) == len(names)
    assert all(re.fullmatch(r"[a-z0-9_.-]{1,60}", slug(name)) for name in names)


def test_a_curve_is_the_mean_and_a_stopped_seed_keeps_its_last_value():
    seeds = [Series.of([1, 2, 3, 4], [1, 3, 5, 7]), Series.of([1, 2, 3, 4], [2, 2, 2, 2]), Series.of([1, 2], [9, 13])]
    curve = mean_curve(seeds, stretches(seeds, 2))
    np.testing.assert_allclose(
        [curve.steps, curve.mean, curve.low, curve.high], [[1.5, 3.5], [5, 19 / 3], [2, 2], [11, 11]]
    )


def test_an_exact_samplers_rounding_noise_stays_off_the_log_axis():
    entries = {name: [five("a", mismatch=level)[0].history()] for name, level in (("exact", 1e-7), ("int3", 0.5))}
    assert plots.curves(entries, "").axes[0].get_ylim()[0] > 0.01


def test_the_repositorys_address_is_a_setting(few, tmp_path, monkeypatch):
    named = Message()
    named["Project-URL"] = "Repository, https://example.org/zoo"
    monkeypatch.setattr("rlzoo.board.site.texts.metadata", lambda _: named)
    write_leaderboard(few, tmp_path)
    assert '<a href="https://example.org/zoo">' in (tmp_path / "pages/use.html").read_text()


def test_a_claim_links_to_its_figure_and_no_page_shows_backticks():
    pages = published_folder() / "pages"
    claims = (pages / "claims.html").read_text()
    assert '<a href="#figure-2">TIS slows growth</a>' in claims
    assert claims.count('<a href="#figure-') == 10
    assert "Figure 12 This tests “Noise brings no growth”." in words(pages / "claims.html")
    prose = {page.name: re.sub(r"(?s)<pre.*?</pre>", "", page.read_text()) for page in pages.glob("*.html")}
    assert [name for name, text in prose.items() if "`" in text] == []


def test_a_table_of_another_suite_has_that_suites_tags(tmp_path):
    runs = [on_standard("gspo", seed, "engine") for seed in (1, 2)] + entry_runs("gspo", {"precision": 0})
    for run in runs[:2]:
        run.record.algorithm = runs[-1].record.algorithm
    write_leaderboard(build_boards(runs), tmp_path)
    # The roots of 8192 / 120 and of 8192 / 40.
    assert "gspo widened 8.3× differs" in words(tmp_path / "index.html")  # noqa: RUF001
    assert re.search(r"gspo widened 14\.3× (?!differs)", words(tmp_path / "pages/ladder.html"))  # noqa: RUF001


def test_an_entry_says_which_settings_make_it_differ_from_its_base(standard_site):
    assert "This entry sets anchor=rollout." in words(
        standard_site / f"pages/algorithm-{slug('grpo:anchor=rollout')}.html"
    )


def test_a_row_says_that_its_entry_was_developed_on_the_benchmark(tmp_path):
    write_leaderboard(build_boards([on_standard(name) for name in ("odds", "tis")]), tmp_path)
    assert "| odds (developed on standard) |" in (tmp_path / "README.md").read_text()
    assert "odds developed on standard" in words(tmp_path / "index.html")
    assert "developed on" not in words(tmp_path / "pages/algorithm-tis.html")
