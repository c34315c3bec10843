"""The docs and the leaderboard say what the code and the results give."""

import json
import math
import re

import pytest
import torch
from support import ROOT

from rlzoo.config.base import differences
from rlzoo.config.suite import load_suite
from rlzoo.objective.sources import installed
from rlzoo.report.settings import settings_page
from rlzoo.report.zoo import zoo_page
from rlzoo.runs.results import find_runs

BOARD = ROOT / "leaderboard"
PAGES = [
    *ROOT.glob("*.md"),
    *(page for folder in ("docs", "benchmark", "leaderboard") for page in (ROOT / folder).rglob("*.md")),
]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_generated_docs_are_current():
    assert (ROOT / "docs/algorithms.md").read_text() == zoo_page(), "run `make docs`"
    assert (ROOT / "docs/settings.md").read_text() == settings_page(), "run `make docs`"


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_example_for_other_trainers():
    names = {}
    exec(block("writing-algorithms.md", "python"), names)
    # On policy, GSPO's gradient is -A / (B n), which TIS weights by rho.
    advantages = torch.tensor([1.0, -1, -1, 1]) * 0.5 / math.sqrt(1 / 3)
    torch.testing.assert_close(names["logp"].grad, (-advantages * math.exp(0.1) / 24)[:, None].expand(4, 6))


def test_the_example_suite(tmp_path):
    (tmp_path / "mine.toml").write_text(block("files.md", "toml"))
    suite = load_suite(str(tmp_path / "mine.toml"))
    assert (suite.steps, list(suite.tracks), suite.rollout.prompts) == (50, ["mild"], 48)


def test_the_leaderboard_matches_its_results_and_the_algorithms(cli):
    assert cli.json("leaderboard", BOARD, "--check") == {"stale_pages": [], "changed_algorithms": []}


def test_every_algorithm_has_its_rows():
    tracks, suite = json.loads((BOARD / "leaderboard.json").read_text())["tracks"], load_suite("laptop")
    for track in suite.tracks:
        assert set(installed()) <= {row["algorithm"] for row in tracks[track] if row["seeds"] == len(suite.seeds)}


def test_the_suites_are_as_they_were_when_the_results_ran():
    for record in {run.record.command([0]): run.record for run in find_runs(BOARD)}.values():
        now = load_suite(record.suite.source, record.suite.changes).run_settings(record.track, record.settings.seed)
        assert differences(record.settings.model_dump(), now.model_dump()) == []


def test_the_published_verdicts_are_what_the_results_give(cli, tmp_path):
    cli("reproduce", "--stored", BOARD, "--out", tmp_path / "claims")
    assert (tmp_path / "claims/README.md").read_text() == (BOARD / "claims/README.md").read_text()


def test_the_readmes_table_repeats_the_leaderboard():
    rows = {
        row["algorithm"]: row for row in json.loads((BOARD / "leaderboard.json").read_text())["tracks"]["quantized"]
    }
    shown = re.findall(
        r"^\| `([a-z-]+)` \| (\d)/5 \| ([\d.]+) .*? \| ([\d.]+) .*? \| ([-+\d.]+) ",
        (ROOT / "README.md").read_text(),
        re.MULTILINE,
    )
    assert len(shown) == 9
    for name, *figures in shown:
        scores = [rows[name][score]["value"] for score in ("accuracy", "entropy_stability", "growth")]
        assert list(map(float, figures)) == pytest.approx([rows[name]["collapsed"], *scores], abs=0.0051)
