"""Results as DataFrames, head to head, as tables and figures, and from other trainers' logs."""

import csv
import re
import subprocess
import sys
from dataclasses import fields
from importlib import import_module
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from runs_by_hand import STANDARD, entry, store
from scipy import stats
from support import ON_SMALL, ROOT, SMALL, SUITE

import rlzoo
from rlzoo.api.choices import Keywords, SuiteChoices
from rlzoo.board.figures.paper import as_latex
from rlzoo.cli.main import COMMANDS

HOSTILE = "=a_b<c$d$"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    ends = {"good": (0.9, 0.92, 0.88), HOSTILE: (0.6, 0.61, 0.62)}
    store([run for name, own in ends.items() for run in entry(name, own, STANDARD.conditions)], folder)
    return folder


def test_the_frames_have_a_row_for_each_step_run_and_entry(stored):
    results = rlzoo.load_results(stored)
    assert list(results.metrics.columns[:4]) == ["algorithm", "track", "seed", "step"]
    assert (len(results.metrics), len(results.scores)) == (2 * 3 * (241 + 121 + 121 + 150), 2 * 3 * 4)
    board = results.leaderboard()
    assert board[["algorithm", "rank"]].to_numpy().tolist() == [["good", 1], [HOSTILE, 2]]
    gains = np.array([0.49, 0.2]) / 0.59
    assert board["score"].tolist() == pytest.approx(gains * (2 + gains) / 3, abs=0.002)
    assert board["async_held"].tolist() == [1, 0]
    assert results.leaderboard("async")["score"].tolist() == pytest.approx(board["async"].tolist())


def test_a_comparison_is_paired_on_each_track(stored):
    results = rlzoo.load_results(stored)
    table = results.compare("good", HOSTILE).set_index(["track", "score"])
    assert len(table) == 4 * len(STANDARD.conditions)
    ends = results.scores[results.scores["track"] == "async"].groupby("algorithm")["accuracy"]
    wanted = stats.ttest_rel(ends.get_group("good"), ends.get_group(HOSTILE)).confidence_interval()
    assert table.loc["async", "accuracy"][["low", "high", "better"]].tolist() == [*map(pytest.approx, wanted), "good"]
    assert table.loc["async", "growth"]["better"] == "tie"
    with pytest.raises(rlzoo.UserError, match="Did you mean 'good'"):
        results.compare("god", HOSTILE)


def test_names_stay_text_in_tables_and_figures(cli, stored, tmp_path):
    files = ("--table", "t.csv", "t.tex", "--figure", "f.svg", "f.pdf")
    for command in (("compare", HOSTILE, "good", stored), ("leaderboard", stored, "--out", "pages")):
        assert HOSTILE in cli(*command, *files).out
        assert any(HOSTILE in (text or "") for text in ElementTree.parse(tmp_path / "f.svg").getroot().itertext())
        assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    assert [row["algorithm"] for row in csv.DictReader((tmp_path / "t.csv").open())] == ["good", f"'{HOSTILE}"]
    assert r"=a\_b\textless{}c\$d\$ &" in (tmp_path / "t.tex").read_text()
    assert ".csv, .tex" in cli.refusal("compare", "good", HOSTILE, stored, "--table", "t.xlsx")


def test_a_latex_table():
    assert as_latex(pd.DataFrame({"a_b": ["[x] 5%"], "n": [0.5]})).splitlines()[2:5] == [
        *(r"a\_b & n \\", r"\midrule", r"{[}x] 5\% & 0.500 \\")
    ]


def write_log(path, end, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    time = np.arange(1, 101) / 100
    columns = {"step": range(1, 101), "reward": 0.2 + (end - 0.2) * np.clip(2 * time - 0.1, 0, 1), "entropy": 1.0}
    pd.DataFrame(columns | more).to_csv(path, index=False)


def test_other_trainers_logs_are_grouped_by_name_and_never_ranked_among_ours(cli, stored, tmp_path):
    for seed, luck in enumerate((-0.02, 0, 0.02)):
        write_log(tmp_path / f"logs/ours_seed{seed}.csv", 0.8 + luck)
        # Only these log a mismatch, so its growth must not count against them.
        write_log(tmp_path / f"logs/theirs/seed-{seed}/train.csv", 0.6 + luck, mismatch=np.geomspace(0.01, 0.5, 100))
    board = rlzoo.load_results("logs").leaderboard()
    assert board[["algorithm", "rank", "seeds"]].to_numpy().tolist() == [["ours", 1, 3], ["theirs", 2, 3]]
    assert board["score"].tolist() == pytest.approx([0.75 * 1.75 / 2, 0.5 * 1.5 / 2], abs=0.001)
    assert board["accuracy_high"][0] == pytest.approx(0.8 + 4.303 * 0.02 / 3**0.5, abs=1e-4)
    assert cli.json("compare", "ours", "theirs", "logs")["rows"][0]["better"] == "ours"
    both = cli.json("leaderboard", stored, "logs/theirs", "mine=logs/ours_seed0.csv", "--out", "pages")
    assert [row["algorithm"] for row in both["tracks"]["foreign"]] == ["mine", "theirs"]
    assert [row["algorithm"] for row in both["overall"]] == ["good", HOSTILE]
    assert "Other trainers" in cli("leaderboard", "logs").out
    assert len(rlzoo.load_results("logs").metrics) == 600
    assert "holds no runs" in cli.refusal("leaderboard", "logs", "--publish")


def test_a_sweep_runs_each_point_as_train_would_and_resumes(cli, tmp_path):
    grid = ("--grid", "is_high=1,8", "--grid", "optimiser.learning_rate=0,0.001")
    command = ("sweep", "tis", *grid, "--steps", 3, "--seeds", 1, "--out", "grid", *ON_SMALL)
    rows = cli.json(*command)["rows"]
    assert [(row["is_high"], row["optimiser.learning_rate"]) for row in rows] == [
        (1, 0),
        (1, 0.001),
        (8, 0),
        (8, 0.001),
    ]
    alone = rlzoo.train(
        "tis:is_high=8", suite=SUITE, out="alone", steps=3, seed=1, set=[*SMALL, "optimiser.learning_rate=0.001"]
    )
    assert rows[3]["accuracy"] == alone.scores["accuracy"][0] != rows[2]["accuracy"]
    assert "to do" not in cli(*command).err
    assert len(pd.read_csv(tmp_path / "grid/sweep.csv")) == 4
    for wrong, cause in (("is_hihg=1,2", "is_high"), ("is_high=2,2.0", "distinct"), ("is_high", "distinct")):
        assert cause in cli.refusal("sweep", "tis", "--grid", wrong)


def test_the_keywords_are_the_flags():
    assert Keywords.__annotations__.keys() == {field.name for field in fields(SuiteChoices)}
    with pytest.raises(rlzoo.UserError, match="Did you mean 'steps'"):
        rlzoo.train("grpo", step=3)


def test_the_example_runs_as_a_script_without_a_main_guard(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/results_in_pandas.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "quantized" in done.stdout


def test_reading_results_does_not_import_torch():
    program = "import rlzoo, sys; r = rlzoo.published(); r.metrics, r.leaderboard(); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_an_example_that_parses(cli, command):
    import shlex

    import tyro

    from rlzoo.cli.main import _gathered

    text, options = cli(command, "--help").out, import_module(f"rlzoo.cli.{COMMANDS[command][0]}").Options
    assert ("Example:" in text, "--json" in text) == (True, True)
    words = shlex.split(re.search(rf"Example: rlzoo {command}(.*)", options.__doc__)[1])
    assert isinstance(tyro.cli(options, args=_gathered(words), config=(tyro.conf.FlagCreatePairsOff,)), options)
