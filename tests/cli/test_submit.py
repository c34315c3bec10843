"""From `rlzoo new` to a ranked row, in a scratch checkout."""

import os
import subprocess
import sys

import pytest
import rlzoo.algorithms
from runs_by_hand import STANDARD, entry, store
from support import ROOT, SMALL

from rlzoo.board.forecast import forecast
from rlzoo.board.results import Results
from rlzoo.board.table import tabulate
from rlzoo.runs.suite import load_suite

SUBMIT = ("submit", "banded.py", "--steps", 2, "--set", *SMALL, "seeds=1,2", "tracks.reuse.rollout.prompts=4")


@pytest.fixture
def checkout(cli, tmp_path, monkeypatch):
    (tmp_path / "algorithms").mkdir()
    monkeypatch.setattr(rlzoo.algorithms, "__path__", [*rlzoo.algorithms.__path__, str(tmp_path / "algorithms")])
    monkeypatch.delitem(sys.modules, "rlzoo.algorithms.banded", raising=False)
    cli("new", "banded")
    return tmp_path


def test_two_commands_lead_to_a_ranked_row_that_is_held_to_its_code(cli, checkout):
    (checkout / "benchmark/suites").mkdir(parents=True)
    suite = checkout / "benchmark/suites/standard.toml"
    suite.write_text((ROOT / "benchmark/suites/standard.toml").read_text())
    for words in (["init", "-q"], ["add", "benchmark"]):
        subprocess.run(["git", *words], check=True, env=os.environ | {"GIT_CONFIG_GLOBAL": os.devnull})
    printed = cli(*SUBMIT)
    assert printed.err.index("4 runs of") < printed.err.index("So far banded.py held") < printed.err.rindex("4 runs of")
    assert "Overall it is number 1 of 1" in printed.out
    assert load_suite(str(suite)).algorithms == (*STANDARD.algorithms, "banded")
    staged = subprocess.run(["git", "diff", "--cached", "--name-only"], capture_output=True, text=True).stdout.split()
    assert {"algorithms/banded.py", "leaderboard/results/standard/banded.results.json.gz"} < set(staged)
    assert not [name for name in staged if name.startswith(("runs", "banded"))]

    page, source = checkout / "leaderboard/README.md", checkout / "algorithms/banded.py"
    page.write_text(page.read_text().replace("0/2", "2/2"))
    assert cli.json("leaderboard", "--check", status=1) == {"stale_pages": ["README.md"], "changed_algorithms": []}
    source.write_text(source.read_text().replace("default=0.3", "default=0.35"))
    del sys.modules["rlzoo.algorithms.banded"]
    assert cli.json("leaderboard", "--check", status=1)["changed_algorithms"] == ["banded"]
    assert "another algorithm named banded" in cli.refusal(*SUBMIT)


def test_what_cannot_be_ranked_or_verified_is_refused_before_it_runs(cli, checkout, monkeypatch):
    text = (checkout / "banded.py").read_text()
    for name, changed, cause in (
        ("tis.py", text, "another algorithm named tis"),
        ("nosy.py", f"import os\n{text}", "fails `rlzoo check`"),
        ("needy.py", f"import banded\n{text}", "which others lack"),
    ):
        (checkout / name).write_text(changed)
        assert cause in cli.refusal("submit", name)
    monkeypatch.setattr("rlzoo.api.submission.can_be_portable", lambda: False)
    assert "Linux on x86-64" in cli.refusal("submit", "banded.py")
    monkeypatch.chdir(checkout / "algorithms")
    assert "top of a checkout" in cli.refusal("submit", "../banded.py")
    assert not list(checkout.rglob("runs"))


def test_the_first_verdict_allows_for_a_lucky_seed():
    rivals = {"a": 0.95, "b": 0.85, "c": 0.75}
    board = Results(tabulate(run for name, end in rivals.items() for run in entry(name, (end, *[end - 0.1] * 4))))
    (mine,) = Results(tabulate(entry("mine", [0.9]))).overall.values()
    # Its 0.9 is above every rival's mean, but on this seed it lies between a and b.
    assert forecast(mine, board).endswith("number 2 of 4, and probably from 2 to 2.")


def test_picked_seeds_are_neither_ranked_nor_published_nor_verified(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("rlzoo.runs.rerun.changed_algorithms", lambda *_: [])
    store([*entry("tis", {2: 0.99, 4: 0.99}), *entry("grpo", [0.9] * 5)], tmp_path / "picked")
    board = rlzoo.load_results("picked").overall
    assert (board["grpo"].rank, board["tis"].unranked_because) == (1, "lacks seed 1, 3, 5")
    for flag in ("--publish", "--verify"):
        assert "tis has seeds 2, 4 on quantized" in cli.refusal("leaderboard", "picked", flag)
    assert "exactly 1, 2, 3, 4, 5, with all or none of 6, 7" in cli("leaderboard", "picked", "--check", status=1).err
    assert not (tmp_path / "leaderboard").exists()
