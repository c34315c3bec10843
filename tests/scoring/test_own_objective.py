"""The test of our own objective, on runs made from formulas."""

import pytest
from runs_by_hand import learning, on_standard

from rlzoo.runs.results import compact
from rlzoo.studies.catalogue import STUDIES
from rlzoo.studies.study import Setting

STUDY = STUDIES["own-objective"]


def finding(tmp_path, ours):
    """The rival ends at 0.8 everywhere. `ours` gives our accuracy by condition and seed."""
    setting, runs = Setting(tmp_path, tmp_path, "standard", (1, 2, 3)), []
    for job in (job for batch in STUDY.batches(setting) for job in batch.jobs):
        condition = "rounded" if job.suite.record().changes else job.track
        end = ours(condition, job.seed) if job.algorithm.name == "odds" else 0.8
        runs.append(compact(on_standard(job.algorithm.name, job.seed, job.track, job.suite, accuracy=learning(end))))
    return STUDY.finding(setting, runs)


def score(accuracy):
    """With steady k3 and entropy."""
    gain = (accuracy - 0.41) / 0.59
    return gain * (2 + gain) / 3


def test_the_overall_score_leaves_out_the_new_error(tmp_path):
    found = finding(tmp_path, lambda condition, seed: {"rounded": 1.0, "async": 0.95}.get(condition, 0.9))
    rows = {row[0]: row[1:] for row in found.tables[0].rows}
    assert list(rows) == ["engine", "quantized", "async", "reuse", "rounded", "overall"]
    assert rows["overall"][:2] == [f"{(3 * score(0.9) + score(0.95)) / 4:.2f}", f"{score(0.8):.2f}"]
    assert (found.met, found.figures["withheld"], found.runs) == (True, [], 30)
    assert [row[5] for row in found.tables[0].rows[:-1]] == ["3 of 3"] * 5


@pytest.mark.parametrize(
    ("ours", "behind"),
    [
        (lambda condition, seed: 0.78 if condition == "rounded" else 0.95, "rounded"),
        (lambda condition, seed: 0.78 if condition == "reuse" else 0.95, "reuse"),
        (lambda condition, seed: 0.95 if seed > 1 else 0.7, "no condition"),
    ],
)
def test_the_target_needs_a_clear_lead_and_no_clear_loss(tmp_path, ours, behind):
    found = finding(tmp_path, ours)
    assert found.tables[0].rows[-1][3].startswith("+")
    assert f"clearly behind on {behind}." in found.conclusion
    assert (found.met, found.figures["withheld"]) == (False, ["odds"])


def test_the_seeds_are_neither_the_boards_nor_those_of_development(tmp_path):
    setting = Setting(tmp_path, tmp_path, "standard")
    seeds = {job.seed for batch in STUDY.batches(setting) for job in batch.jobs}
    assert len(seeds) == 5
    assert max(setting.suite().seeds) < min(seeds) <= max(seeds) < 100
