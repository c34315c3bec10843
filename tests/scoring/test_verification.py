"""--verify confirms a true result, and rejects one that was swapped or edited."""

import gzip
import json
from dataclasses import replace
from itertools import combinations

import pytest
from runs_by_hand import store
from support import SMALL, SUITE

import rlzoo
from rlzoo.runs.results import find_runs
from rlzoo.runs.suite import CORE_ALGORITHMS
from rlzoo.runs.verification import objections

TINY = (*SMALL, "evaluation.every=10", "evaluation.probes=0", "rollout.group_size=4")


def test_no_published_entry_passes_for_another_even_under_its_record():
    runs = [row.run for row in rlzoo.published().table.by_track["quantized"] if row.seed == 1]
    pairs = list(combinations([run for run in runs if run.record.algorithm.name in CORE_ALGORITHMS], 2))
    assert len(pairs) >= 15
    for one, other in pairs:
        assert list(objections(one, other))
        assert "must repeat exactly" in next(objections(replace(one, metrics=other.metrics), one))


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
    rlzoo.run_benchmark("tis", tracks="routing", seeds=1, steps=30, set=TINY, out=folder / "run")
    return find_runs(folder / "run")[0], store(find_runs(folder / "run"), folder / "results")[0]


def test_every_entry_of_a_file_is_run_again_and_one_edited_figure_is_found(cli, submitted, tmp_path):
    rlzoo.run_benchmark("grpo", tracks="routing", seeds=1, steps=30, set=TINY, out="run")
    (other,) = store(find_runs(tmp_path / "run"), tmp_path / "results")
    forged = edited(other, nudge("reward", -1, 1.01), tmp_path / "forged.gz")
    runs = [run for path in (submitted[1], forged) for run in json.loads(gzip.decompress(path.read_bytes()))["runs"]]
    (tmp_path / "both.results.json.gz").write_bytes(gzip.compress(json.dumps({"format": 3, "runs": runs}).encode()))
    found = cli.json("leaderboard", "both.results.json.gz", "--verify", "--sample", 1, status=1)["verified"]
    assert {each["algorithm"]: each["verdict"] for each in found} == {"grpo": "differs", "tis": "identical"}
    assert "step 30 differs" in found[0]["reasons"][0]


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
    **{f"no {key}": lambda run, key=key: run["series"].pop(key) for key in ("k3_kl", "entropy", "accuracy")},
    "better accuracy": lambda run: run["series"]["accuracy"].__setitem__(-1, 0.99),
    "an extra evaluation": lambda run: run["series"]["accuracy"].__setitem__(0, 0.99),
    "stopped early": lambda run: run.update(
        series={key: values[:-1] for key, values in run["series"].items()} | {"stopped": [None] * 28 + [1]}
    ),
    "other settings": lambda run: run["record"]["algorithm"]["settings"].update(is_high=3),
    "a control": lambda run: run["record"]["algorithm"].update(control=True),
    "another origin": lambda run: run["record"]["algorithm"].update(developed_on="standard"),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_no_forgery_of_standard_passes_whatever_machine_it_claims(forgery, submitted, tmp_path):
    forged = edited(submitted[1], elsewhere(FORGERIES[forgery]), tmp_path / "a.results.json.gz")
    assert list(objections(find_runs(submitted[1])[0], submitted[0])) == []
    assert list(objections(find_runs(forged)[0], submitted[0]))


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
    rlzoo.train("mine.py", suite=SUITE, out="run", steps=2, set=SMALL)
    assert (
        cli.json("leaderboard", "run", "--verify", "--trust", "mine.py", SUITE)["verified"][0]["verdict"] == "identical"
    )
