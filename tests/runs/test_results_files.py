"""What a results file keeps of a run, and what is refused."""

import gzip
import json

import numpy as np
import pytest
from runs_by_hand import STANDARD, entry, learning, made_up, store

import rlzoo
from rlzoo.board.results import Results
from rlzoo.board.table import tabulate
from rlzoo.runs.results import find_runs


def test_published_blocks_give_the_scores_of_the_whole_run(tmp_path):
    noise = np.random.default_rng(0)
    jumpy = {"k3_kl": lambda t: 0.002 * np.exp(2 * t + noise.normal(0, 0.3, len(t)))}
    runs = [made_up("a", 1, track, **jumpy) for track in STANDARD.conditions]
    runs.append(made_up("a", 2, accuracy=learning(0.9, 0.5), stop=687))
    (path,) = store(runs, tmp_path)
    stored, whole = rlzoo.load_results(tmp_path), Results(tabulate(runs))
    for score in ("score", "growth", "entropy_stability", "accuracy", "held"):
        assert stored.scores[score].tolist() == pytest.approx(whole.scores[score].tolist(), rel=2e-3, abs=1e-3)
    kept = stored.metrics.query("track == 'quantized' and seed == 1")
    assert kept.step.tolist() == [1, *range(10, 1201, 10)]
    assert kept.k3_kl.iloc[2] == pytest.approx(np.mean([line["k3_kl"] for line in runs[1].metrics[10:20]]), rel=1e-3)
    before = path.read_bytes()
    store(find_runs(tmp_path), tmp_path)
    assert path.read_bytes() == before


def test_publishing_replaces_a_seeds_run_and_keeps_the_others(tmp_path):
    store(entry("a", {1: 0.9, 2: 0.8}), tmp_path)
    store([*entry("a", {2: 0.7, 3: 0.6}), *entry("b", {1: 0.5})], tmp_path)
    assert rlzoo.load_results(tmp_path).scores.accuracy.tolist() == pytest.approx([0.9, 0.7, 0.6, 0.5])


def test_each_step_is_published_only_when_asked_for_and_changes_no_block(tmp_path):
    run = made_up("a", k3_kl=lambda t: 0.002 + t)
    store([run], tmp_path / "plain")
    (path,) = store([run], tmp_path / "whole", detail=True)
    (plain,), (whole,) = find_runs(tmp_path / "plain"), find_runs(path)
    assert (len(plain.each_step), plain.metrics[:]) == (0, whole.metrics[:])
    assert [line["k3_kl"] for line in whole.each_step] == pytest.approx([line["k3_kl"] for line in run.metrics], 1e-3)
    assert store([whole], tmp_path / "again")[0].read_bytes() == path.read_bytes()


@pytest.mark.parametrize("series", ["series", "each_step"])
@pytest.mark.parametrize("dropped", [0, 50])
def test_a_results_file_without_a_block_is_refused(dropped, series, tmp_path):
    (path,) = store([made_up("a")], tmp_path, detail=True)
    stored = json.loads(gzip.decompress(path.read_bytes()))
    for values in stored["runs"][0][series].values():
        del values[dropped]
    path.write_bytes(gzip.compress(json.dumps(stored).encode()))
    with pytest.raises(rlzoo.UserError, match="lacks some of its steps"):
        rlzoo.load_results(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not gzip", "damaged"),
        (gzip.compress(b'{"format": 99}'), "Upgrade rlzoo"),
        (gzip.compress(json.dumps({"format": 1, "runs": [{}]}).encode()), "damaged"),
    ],
    ids=["not gzip", "newer", "no series"],
)
def test_a_bad_results_file_is_named(content, message, cli, tmp_path):
    (tmp_path / "a.results.json.gz").write_bytes(content)
    assert message in cli.refusal("leaderboard", ".")
