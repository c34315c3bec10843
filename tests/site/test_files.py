"""What the pages say, and what writing them does to a folder."""

import html
import json
import re
import shlex
import shutil
from email.message import Message
from urllib.parse import unquote

import numpy as np
import pytest
from runs_by_hand import HOSTILE, entry, learning, made_up, named, steady, store

import rlzoo
from rlzoo.board.figures import plots
from rlzoo.board.figures.curve_points import mean_curve, stretches
from rlzoo.board.folder import published_folder
from rlzoo.board.results import Results
from rlzoo.board.site.content import slug
from rlzoo.board.site.pages import stale_pages, write_site
from rlzoo.board.table import tabulate
from rlzoo.errors import UserError
from rlzoo.integrations.recipes import recipes_of
from rlzoo.runs.history import Series
from rlzoo.runs.suite import load_suite


def write(runs, folder):
    write_site(Results(tabulate(runs)), folder, recipes_of)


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
            if not address.startswith(("https://", "data:")):
                target = (page.parent / unquote(name)).resolve() if name else page
                if not target.is_file() or (anchor and "=" not in anchor and f'id="{anchor}"' not in texts[target]):
                    broken.append((page.name, address))
    return broken


@pytest.fixture
def few():
    return [made_up(name, 100, "async") for name in ("tis", "gspo+tis")]


def test_every_link_and_term_leads_somewhere_inside_the_site(site):
    assert broken_links(site) == []


def test_the_front_page_has_the_board_and_says_what_has_not_run(site):
    text = words(site / "index.html")
    assert re.search(r"1 \[1-2\] tis 0\.\d\d \[.*?\] 3/3 3/3 3/3 0\.87 .* 4 grpo .*? 0/3 0/3 0/3 0\.00", text)
    assert "1 of these 6 entries have not run every condition yet" in text
    assert re.search("Not run yet: .*reuse", text)
    assert "dapo scores best, and ties with tis. dapo and tis held under every condition" in text
    assert "Plain GRPO held in 0 of its 9 runs." in text
    assert "0.36 million weights" in text
    assert "It has no KL penalty" in words(site / "pages/algorithm-grpo.html")
    assert "](curves-routing.png)" in (site / "README.md").read_text()
    assert (site / "curves-routing.png").exists()


def test_every_run_is_drawn_by_itself():
    runs = tabulate(made_up("grpo", seed, accuracy=learning(0.9, seed / 4)) for seed in (1, 2))
    lines = plots.run_curves(runs, ["grpo"]).axes[0].lines[:2]
    assert [line.get_xdata()[line.get_ydata() == 0][0] for line in lines] == [320, 640]


@pytest.mark.parametrize(("tis_seeds", "lines"), [((1, 2, 3, 4), 4), ((3, 4, 5), 5)])
def test_a_conditions_picture_draws_the_seeds_that_both_entries_ran(tmp_path, monkeypatch, tis_seeds, lines):
    figures = []
    monkeypatch.setattr(plots, "save_png", lambda figure, _: figures.append(figure))
    write([made_up("grpo", 1), made_up("grpo", 2), *(made_up("tis", seed) for seed in tis_seeds)], tmp_path)
    assert sum(len(line.get_xdata()) > 0 for line in figures[0].axes[0].lines) == lines


def test_each_tracks_page_says_who_leads(site):
    assert "dapo scores best of 4 entries, and tis cannot be told from it" in words(site / "pages/track-quantized.html")
    assert "gspo scores best of 4 entries, clear of every other" in words(site / "pages/track-async.html")


def test_a_conditions_page_names_the_entries_that_have_run_only_the_others(tmp_path):
    write([*entry("tis", [0.9], ["routing", "async"]), *entry("gspo", [0.9], ["async"])], tmp_path)
    waiting = [
        words(tmp_path / f"pages/track-{track}.html").partition("Not run yet")[2] for track in ("routing", "async")
    ]
    assert [" gspo, gmpo," in each for each in waiting] == [True, False]


def test_a_control_is_labelled_and_unranked_though_it_scores_best(site):
    assert re.search(r"control noise control widened 8.3. 0\.[89]", words(site / "index.html"))
    assert "The control noise scored higher still." in words(site / "pages/track-async.html")
    assert "| control | noise (" in (site / "README.md").read_text()


def test_entries_without_runs_are_named_and_have_pages(site):
    waiting = set(load_suite("standard").algorithms) - {"tis", "dapo", "gspo", "grpo", "noise"}
    assert f"{len(waiting)} of the suite's entries" in words(site / "index.html")
    for name in waiting:
        text = words(site / f"pages/algorithm-{slug(name)}.html")
        assert ("Not run yet" in text, f"rlzoo bench {name} " in text, "formula = " in text) == (True,) * 3


def test_an_algorithms_page_says_what_ran(site):
    text = words(site / "pages/algorithm-gspo.html")
    for expected in ("widened 8.3 times", "eps_low 0.00247871 Widened from 0.0003.", "class GSPO(", "clip: 1.25%"):
        assert expected in text
    assert "https://arxiv.org/abs/2507.18071" in (site / "pages/algorithm-gspo.html").read_text()
    assert "idened" not in words(site / "pages/algorithm-tis.html")


def test_a_users_algorithm_is_shown_from_its_stored_source_as_text(site):
    assert "u = A < 1" in words(site / f"pages/algorithm-{slug(HOSTILE)}.html")
    assert not any("<img src=x" in path.read_text() for path in site.rglob("*.html"))


def test_names_stay_text_in_the_terminal_and_in_markdown(cli, tmp_path):
    store(entry(HOSTILE, (0.9, 0.8)), tmp_path / "board")
    printed, page = cli("leaderboard", "board").out, (tmp_path / "board/README.md").read_text()
    assert ("[bold]" in printed, "\x1b" in printed + page, "<img" in page) == (True, False, False)
    assert r"\[bold\]\|" in page
    assert "no forecast" in page


def test_no_two_repeat_commands_share_a_folder(site):
    pages = "".join(path.read_text() for path in site.glob("pages/algorithm-*.html"))
    commands = [shlex.split(html.unescape(line)) for line in re.findall(r"rlzoo bench [^<\n]*", pages)]
    folders = [command[command.index("--out") + 1] for command in commands]
    assert len(folders) == len(set(folders)) > 50


def test_the_evidence_is_shown_as_it_fell(site):
    tests = words(site / "pages/tests.html")
    assert "Target missed. Tau is 0.1 <b>." in tests
    assert 'width="300" height="200"' in (site / "pages/tests.html").read_text()
    assert "python -m experiments.lasting_error" in tests


def test_large_runs_stand_beside_our_order_and_on_each_algorithms_page(site):
    text = words(site / "pages/large-runs.html")
    # Table 3 of arXiv 2602.10693. Under stale weights, two of GSPO's three runs without replay held.
    assert "CISPO collapsed at step 280 25.5 VESPO" in text
    assert re.search(r"gspo widened 8.3. 2/3 3/3 1 ", text.partition("Stale weights Our")[2])
    assert "GSPO collapsed at step 1200 43.3" in words(site / "pages/algorithm-gspo.html")
    assert len(json.loads((site / "pages/large-runs.json").read_text())["runs"]) == len(rlzoo.large_runs())
    assert "https://fengyao.notion.site/off-policy-rl" in (site / "pages/algorithm-tis.html").read_text()


def test_a_submitted_gpu_run_is_shown_as_self_reported(few, tmp_path):
    write([*few, *entry("tis", (0.9, 0.8), ["fp8"], suite=load_suite("countdown"))], tmp_path)
    assert ["self-reported" in words(tmp_path / f"pages/track-{each}.html") for each in ("fp8", "async")] == [
        True,
        False,
    ]


def test_one_seed_on_one_track_claims_nothing(few, tmp_path):
    write(few, tmp_path)
    text = words(tmp_path / "index.html")
    assert ("One seed" in text, "tests of the published benchmark" in text) == (True, True)
    assert not (tmp_path / "recipes.json").exists()
    assert broken_links(tmp_path) == []


def test_staleness_follows_the_text(results, site, tmp_path):
    shutil.copytree(site, tmp_path, dirs_exist_ok=True)
    (tmp_path / "pages/data.js").write_text("")
    (tmp_path / "pages/algorithm-tis.html").unlink()
    assert stale_pages(results, tmp_path, recipes_of) == ["pages/algorithm-tis.html", "pages/data.js"]


@pytest.mark.parametrize("name", ["pages/style.css", "pages/rules.html", "curves-async.png", "leaderboard.json"])
def test_a_users_file_stops_the_writing_before_it_starts(name, few, tmp_path):
    (tmp_path / "pages").mkdir()
    (tmp_path / name).write_text("[]")
    with pytest.raises(UserError, match="not written by rlzoo"):
        write(few, tmp_path)
    assert {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == {tmp_path / name: "[]"}


def test_only_our_own_outdated_pages_are_removed(few, tmp_path):
    write(few, tmp_path)
    shutil.copy(tmp_path / "pages/track-async.html", tmp_path / "pages/my-copy.html")
    (tmp_path / "pages/notes.html").write_text("mine")
    later = entry("tis", [0.9])
    assert "pages/track-async.html" in stale_pages(Results(tabulate(later)), tmp_path, recipes_of)
    write(later, tmp_path)
    assert {"track-async", "my-copy", "notes"} & {path.stem for path in tmp_path.glob("pages/*")} == {
        "my-copy",
        "notes",
    }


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


def test_one_seed_that_blew_up_does_not_stand_for_the_rest_on_a_log_axis():
    seeds = [made_up("gspo", mismatch=steady(level), entropy=steady(level)).history() for level in (0.01, 0.01, 10)]
    mismatch, entropy = plots.curves({"gspo": seeds}, "", ("mismatch", "entropy")).axes
    np.testing.assert_allclose(mismatch.lines[0].get_ydata(), 0.1)
    np.testing.assert_allclose(entropy.lines[0].get_ydata(), 3.34)


def test_an_exact_samplers_rounding_noise_stays_off_the_log_axis():
    entries = {
        name: [made_up("a", mismatch=steady(level)).history()] for name, level in (("exact", 1e-7), ("int3", 0.5))
    }
    assert plots.curves(entries, "").axes[0].get_ylim()[0] > 0.01


def test_the_repositorys_address_is_a_setting(few, tmp_path, monkeypatch):
    named = Message()
    named["Project-URL"] = "Repository, https://example.org/zoo"
    monkeypatch.setattr("rlzoo.board.site.texts.metadata", lambda _: named)
    write(few, tmp_path)
    assert '<a href="https://example.org/zoo">' in (tmp_path / "pages/use.html").read_text()


def test_a_claim_links_to_its_figure_and_no_page_shows_backticks():
    pages = published_folder() / "pages"
    claims = (pages / "claims.html").read_text()
    assert '<a href="#figure-2">TIS slows growth</a>' in claims
    assert claims.count('<a href="#figure-') == 10
    assert "Figure 12 This tests “Noise brings no growth”." in words(pages / "claims.html")
    prose = {page.name: re.sub(r"(?s)<pre.*?</pre>", "", page.read_text()) for page in pages.glob("*.html")}
    assert [name for name, text in prose.items() if "`" in text] == []


def test_an_entry_says_which_settings_make_it_differ_from_its_base(site):
    assert "This entry sets anchor=rollout." in words(site / f"pages/algorithm-{slug('grpo:anchor=rollout')}.html")


def test_a_row_says_that_its_entry_was_developed_on_the_benchmark(tmp_path):
    write([made_up(named("odds", developed_on="standard")), made_up("tis")], tmp_path)
    assert "| odds (developed on standard) |" in (tmp_path / "README.md").read_text()
    assert "odds developed on standard" in words(tmp_path / "index.html")
    assert "developed on" not in words(tmp_path / "pages/algorithm-tis.html")
