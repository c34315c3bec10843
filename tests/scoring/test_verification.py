"""--verify confirms a true result, and rejects one that was swapped or edited."""

import gzip
import json
from dataclasses import replace
from itertools import combinations

import pytest
from support import ROOT, SMALL

import rlzoo
from rlzoo.board.table import build_boards
from rlzoo.runs.results import find_runs, publish, runs_of_suite
from rlzoo.runs.verification import verify


def row_of(runs):
    return build_boards(runs)[0].rows[0]


@pytest.fixture(scope="module")
def laptop_rows():
    runs = runs_of_suite(ROOT / "leaderboard/results", "laptop")
    return next(board for board in build_boards(runs) if board.title == "quantized").rows


def test_no_two_different_algorithms_pass_for_each_other(laptop_rows):
    verdicts = [verify("quantized", one, other).verdict for one, other in combinations(laptop_rows, 2)]
    assert verdicts == ["differs"] * 325


def test_nor_do_their_series_under_one_record(laptop_rows):
    def under(record_of, series_of):
        return row_of([replace(run, metrics=series_of.runs[seed].metrics) for seed, run in record_of.runs.items()])

    rows = [
        row for row in laptop_rows if row.label in ("grpo", "tis", "gspo", "gmpo", "icepop", "mis", "cispo", "sapo")
    ]
    assert [verify("quantized", under(one, other), one).verdict for one, other in combinations(rows, 2)] == [
        "differs"
    ] * 28


def test_a_rerun_repeats_and_one_edited_figure_is_found(cli, tmp_path):
    run = rlzoo.train("tis", out="run", steps=6, set=SMALL).stored
    (true,) = publish([run], tmp_path / "true")
    assert cli.json("leaderboard", true, "--verify", "--sample", 2)["verified"][0]["verdict"] == "identical"
    edited = [*run.metrics[:-1], run.metrics[-1] | {"accuracy": run.metrics[-1]["accuracy"] + 0.01}]
    elsewhere = run.record.model_copy(update={"hardware": {"device": "another"}})
    publish([replace(run, record=elsewhere, metrics=edited)], tmp_path / "edited")
    found = verify("quantized", row_of(find_runs(tmp_path / "edited")), row_of([run]))
    assert (found.verdict, "step 6 differs" in found.reasons[0]) == ("differs", True)


def test_a_sample_is_shown_beside_its_own_seeds(laptop_rows):
    row = laptop_rows[0]
    found = verify("quantized", row, row_of([row.runs[2]]))
    assert (found.verdict, found.stored) == ("identical", found.rerun)
    assert found.stored["accuracy"] != row.estimate("accuracy").value


def edited(path, edit, to):
    stored = json.loads(gzip.decompress(path.read_bytes()))
    for run in stored["runs"]:
        edit(run)
    to.parent.mkdir(exist_ok=True)
    to.write_bytes(gzip.compress(json.dumps(stored).encode()))
    return to


@pytest.fixture(scope="module")
def submitted(tmp_path_factory):
    """A short run of `standard`, and its results file."""
    folder = tmp_path_factory.mktemp("submitted")
    changes = (*SMALL, "evaluation.every=10", "evaluation.probes=0", "rollout.group_size=4")
    rlzoo.run_benchmark("tis", suite="standard", tracks="engine", seeds=1, steps=30, set=changes, out=folder / "run")
    return find_runs(folder / "run")[0], publish(find_runs(folder / "run"), folder / "results")[0]


def test_a_run_of_standard_repeats_exactly(cli, submitted):
    assert cli.json("leaderboard", submitted[1], "--verify")["verified"][0]["verdict"] == "identical"


def nudge(key, index, factor):
    def edit(run):
        run["series"][key][index] *= factor

    return edit


def elsewhere(edit):
    def both(run):
        run["record"] |= {"hardware": {"device": "another"}, "versions": {"torch": "1"}}
        run["series"]["entropy"][0] += 1e-9
        edit(run)

    return both


FORGERIES = {
    **{f"{key} a little": nudge(key, -1, 1.002) for key in ("k3_kl", "entropy", "reward", "length")},
    **{f"no {key}": lambda run, key=key: run["series"].pop(key) for key in ("k3_kl", "entropy", "mismatch")},
    "better accuracy": lambda run: run["series"]["accuracy"].__setitem__(-1, 0.99),
    "an extra evaluation": lambda run: run["series"]["accuracy"].__setitem__(0, 0.99),
    "stopped early": lambda run: run.update(
        series={key: values[:-1] for key, values in run["series"].items()} | {"stopped": [None, None, 1]}
    ),
    "other settings": lambda run: run["record"]["algorithm"]["settings"].update(is_high=3),
    "a control": lambda run: run["record"]["algorithm"].update(control=True),
    "another origin": lambda run: run["record"]["algorithm"].update(developed_on="ladder"),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_no_forgery_of_standard_passes_whatever_machine_it_claims(forgery, submitted, tmp_path):
    forged = edited(submitted[1], elsewhere(FORGERIES[forgery]), tmp_path / "a.results.json.gz")
    assert verify("engine", row_of(find_runs(forged)), row_of([submitted[0]])).verdict == "differs"


@pytest.mark.parametrize("keeps_mismatch", [True, False])
def test_a_ladder_run_cannot_buy_tolerance_with_its_spread_or_a_missing_series(keeps_mismatch, tmp_path):
    def doctor(run):
        series, seed = run["series"], run["record"]["settings"]["seed"]
        for i in range(5, len(series["step"])):
            series["accuracy"][i] = (
                series["accuracy"][i] and 0.88 + 0.05 * (seed % 3) if keeps_mismatch else series["accuracy"][i]
            )
            series["mismatch"][i] = series["mismatch"][i] if keeps_mismatch else None

    path = ROOT / "leaderboard/results/dapo.results.json.gz"
    true, forged = (
        [run for run in find_runs(each) if run.record.track == "lag-64" and not run.record.suite.changes]
        for each in (path, edited(path, elsewhere(doctor), tmp_path / "a.results.json.gz"))
    )
    (reason, *_) = verify("lag-64", row_of(forged), row_of(true[:1])).reasons
    assert ("accuracy is" if keeps_mismatch else "lacks mismatch") in reason


NAMING_CODE = {
    "name": lambda record: record["algorithm"].update(name="marker.py"),
    "part of a name": lambda record: record["algorithm"].update(name="gspo+ marker.py :a=1"),
    "pinned": lambda record: record["algorithm"].update(name="tis+marker.py", pinned={"is_high": 2}),
    "parts": lambda record: record["algorithm"].update(parts=["marker.py.py"]),
    "reward": lambda record: record["suite"].update(changes=["task.reward=marker.py"]),
    "table": lambda record: record["suite"].update(changes=['task={"environment": "marker.py"}']),
    "module": lambda record: record["suite"].update(changes=["task.environment=marker:Env-v0"]),
    "suite": lambda record: record["suite"].update(source="marked.toml"),
}


@pytest.mark.parametrize("field", NAMING_CODE)
def test_a_results_file_never_chooses_code_to_run(field, cli, submitted, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("rlzoo.cli.verifying.run_batches", lambda _: pytest.fail("it would have trained"))
    (tmp_path / "marker.py").write_text('open("marker.txt", "a").write("ran")')
    (tmp_path / "marked.toml").write_text('extends = "standard"\n[task]\nreward = "marker.py"')
    edited(submitted[1], lambda run: NAMING_CODE[field](run["record"]), tmp_path / "sub/a.results.json.gz")
    if field == "parts":
        cli("leaderboard", "sub")
    else:
        assert "after --trust" in cli.refusal("leaderboard", "sub", "--verify")
    if field in ("name", "part of a name", "pinned"):
        assert "after --trust" in cli.refusal("leaderboard", "sub", "--check")
        assert "ran from a file" in cli.refusal("leaderboard", "sub", "--publish", "--out", "pub")
    assert not (tmp_path / "marker.txt").exists()


def test_a_file_that_the_user_names_is_run(cli):
    cli("new", "mine")
    rlzoo.train("mine.py", out="run", steps=2, set=SMALL)
    assert cli.json("leaderboard", "run", "--verify", "--trust", "mine.py")["verified"][0]["verdict"] == "identical"
