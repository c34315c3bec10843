"""The docs and the leaderboard say what the code and the results give."""

import math
import re
import sys
from dataclasses import replace
from importlib import import_module

import pytest
import torch
from support import ROOT

import rlzoo
from experiments.refresh import generated_docs
from experiments.study import Setting
from rlzoo.board.findings import read_findings
from rlzoo.objective.sources import installed
from rlzoo.runs.job import describe
from rlzoo.runs.results import find_runs
from rlzoo.runs.runner import grid_of_jobs
from rlzoo.runs.suite import load_suite
from rlzoo.runs.verification import first_difference
from rlzoo.settings import differences

BOARD, STUDIES = ROOT / "leaderboard", ROOT / "experiments/runs"
PAGES = [
    *ROOT.glob("*.md"),
    *(page for folder in ("docs", "benchmark", "experiments", "leaderboard") for page in (ROOT / folder).rglob("*.md")),
]


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    return Setting(tmp_path_factory.mktemp("experiments"))


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_generated_docs_are_current():
    assert [path.name for path, text in generated_docs() if path.read_text() != text] == [], "run `make docs`"


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_example_for_other_trainers():
    names = {}
    exec(block("interface.md", "python"), names)
    # On policy, GSPO's gradient is -A / (B n), which TIS weights by rho.
    advantages = torch.tensor([1.0, -1, -1, 1]) * 0.5 / math.sqrt(1 / 3)
    torch.testing.assert_close(names["logp"].grad, (-advantages * math.exp(0.1) / 24)[:, None].expand(4, 6))


def test_the_example_suite(tmp_path):
    (tmp_path / "mine.toml").write_text(block("ranking.md", "toml"))
    suite = load_suite(str(tmp_path / "mine.toml"))
    assert suite.conditions == ["fp8-lag"]
    assert suite.tracks["fp8-lag"].sampler == load_suite("standard").tracks["quantized"].sampler.model_copy(
        update={"lag": 2}
    )


def test_the_leaderboard_matches_its_results_and_the_algorithms(cli):
    assert cli.json("leaderboard", BOARD, "--check") == {"stale_pages": [], "changed_algorithms": []}


def test_every_algorithm_is_entered():
    assert set(installed()) - set(load_suite("standard").algorithms) == {"trust"}  # which only lends others' masks


@pytest.mark.parametrize("track", ["routing", "async"])
def test_a_published_run_begins_to_the_last_bit_as_it_did(track, tmp_path):
    """A change in any rounding would leave the board's runs unrepeatable."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or sys.platform != "linux":
        pytest.skip("runs repeat only on x86-64 Linux with AVX2")
    rlzoo.run_benchmark("tis", tracks=track, seeds=1, steps=11, out=tmp_path)
    stored = rlzoo.published().table.by_track[track].by_algorithm["tis"][0].run
    kept, (again,) = (
        replace(stored, metrics=[line for line in stored.metrics if line["step"] <= 10]),
        find_runs(tmp_path),
    )
    assert first_difference(kept, replace(again, metrics=again.metrics[:10])) is None


def test_the_stored_runs_of_our_own_objective_say_where_it_was_developed(tmp_path):
    (job,) = grid_of_jobs(load_suite("standard"), ["odds"], ["engine"], [1], tmp_path)
    origins = {run.record.algorithm.developed_on for run in find_runs(BOARD / "results/standard/odds.results.json.gz")}
    assert origins == {describe(job)[0].algorithm.developed_on} == {"standard"}


def test_the_published_results_are_small():
    files = [path for folder in (BOARD, STUDIES) for path in folder.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 25e6
    assert sum(path.stat().st_size for path in files if BOARD / "results" in path.parents) < 8e6


def test_the_suites_are_as_they_were_when_the_results_ran():
    for record in {run.record.command([0]): run.record for run in rlzoo.published().table.runs}.values():
        now = load_suite(record.suite.source, record.suite.changes).run_settings(record.track, record.settings.seed)
        assert differences(record.settings.model_dump(), now.model_dump()) == []


def test_the_published_verdicts_are_what_the_results_give(cli, tmp_path):
    cli("reproduce", "--stored", STUDIES / "claims", "--out", tmp_path / "claims")
    assert (tmp_path / "claims/README.md").read_text() == (BOARD / "claims/README.md").read_text()


@pytest.mark.parametrize("name", [each.name for each in read_findings(BOARD) if each.runs])
def test_a_published_finding_is_what_the_stored_runs_give(name, setting):
    study = import_module(f"experiments.{name.replace('-', '_')}").STUDY
    found = study.finding(setting, find_runs(study.kept) if study.kept.is_dir() else [])
    published = next(each for each in read_findings(BOARD) if each.name == name)
    assert_alike(found.model_dump(mode="json"), published.model_dump(mode="json"))


def assert_alike(got, wanted):
    """Equal, but for the last digits of a number, which vary with the CPU."""
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys()
        got, wanted = [got[key] for key in wanted], list(wanted.values())
    if isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair)
    else:
        assert got == (pytest.approx(wanted, rel=1e-6, abs=1e-9) if isinstance(wanted, float) else wanted)
