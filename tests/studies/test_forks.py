"""The studies that fork falling runs: their conclusions on runs made from formulas, and their runs at a toy size."""

from dataclasses import replace

import numpy as np
import pytest
from runs_by_hand import learning, made_up, spike

from experiments import forks, rescue, why_it_falls
from experiments.study import Setting
from rlzoo.runs.record import Parent
from rlzoo.runs.results import compact, find_runs

TOY = """
extends = "standard"
steps = 4
[rollout]
prompts = 2
max_tokens = 24
[evaluation]
every = 1
problems = 4
stop_on_collapse = false
"""
SEEDS = (1, 2, 3, 4)


def parent_of(job):
    """It learns to 0.9 and falls to 0.1 at step 600, but on seed 4. Its k3 is fourfold from step 360."""
    accuracy = learning(0.9, 0.49 if job.seed < 4 else 2, 0.1)
    return compact(made_up("grpo", job.seed, "engine", accuracy=accuracy, k3_kl=spike(0.002, 4, 0.3, 1)))


def with_forks(setting, ends):
    """`ends` gives the accuracy that a fork has from step 600 on, by its change, lead and parent's seed."""
    runs = []
    for job in next(forks.batches(setting)).jobs:
        runs.append(parent := parent_of(job))
        for (name, lead), fork in forks.fork_jobs(setting, forks.Parent(job, parent)).items():

            def accuracy(time, steps=fork.steps, end=ends(name, lead, job.seed)):  # noqa: B008
                return np.where(time * steps < 590, learning(0.9)(time * steps / 1200), end)

            k3 = {"k3_kl": lambda time, name=name: 0 * time + (0.002 if name == "new-error" else 0.008)}
            run = made_up(fork.algorithm.name, fork.seed, fork.track, fork.suite, accuracy=accuracy, **k3)
            origin = Parent.of(parent.record, job.folder, fork.fork.step)
            runs.append(compact(replace(run, record=run.record.model_copy(update={"parent": origin}))))
    return runs


@pytest.fixture
def setting(tmp_path):
    return Setting(tmp_path, tmp_path, "standard", SEEDS)


def test_each_fork_changes_one_thing_and_keeps_its_parents_error(setting):
    job = next(forks.batches(setting)).jobs[0]
    jobs = forks.fork_jobs(setting, forks.Parent(job, parent_of(job)))
    assert {lead: (each.fork.step, each.steps) for (_, lead), each in jobs.items()} == {
        3: (480, 760),
        1: (560, 840),
        -1: (640, 920),
    }
    early = {name: each.suite.run_settings("engine", each.seed) for (name, lead), each in jobs.items() if lead == 3}
    assert {each.seed for each in early.values()} == {1001}
    assert [name for name, each in early.items() if each.sampler.offset_seed != 1] == ["new-error"]
    sizes = {name: each.sampler.weight_offset for name, each in early.items() if each.sampler.weight_offset != 0.05}
    assert sizes == {"exact": 0, "smaller-error": 0.025}
    assert (early["larger-batch"].rollout.prompts, early["slower"].optimiser.learning_rate) == (32, 4e-5)


def test_an_account_is_supported_when_taking_its_cause_away_prevents_the_loss(setting):
    own = {"centring": (0.9, 0.89, 0.88), "new-error": (0.9, 0.9, 0.2), "larger-batch": (0.1, 0.09, 0.08)}
    runs = with_forks(setting, lambda name, _, seed: own.get(name, (0.2,) * 3)[seed - 1])
    found = why_it_falls.STUDY.finding(setting, runs)
    assert "on 4 seeds. 3 of the runs fall" in found.method
    assert [[*row[2:4], row[4][:5], *row[5:]] for row in found.tables[0].rows] == [
        ["3 of 3", "0.70", "", "4.0", ""],
        ["0 of 3", "0.01", "+0.69", "4.0", "supported"],
        ["1 of 3", "0.23", "+0.47", "1.0", "undecided"],
        ["3 of 3", "0.70", "+0.00", "4.0", "not supported"],
        ["3 of 3", "0.81", "-0.11", "4.0", "not supported"],
        ["3 of 3", "0.70", "+0.00", "4.0", "not supported"],
    ]
    assert "because each update pulls the model towards its sampler's error. It is not because" in found.conclusion
    control = found.panels[0].lines[0]
    assert dict(zip(control.x, control.y, strict=True)) == {x: 0.9 if x < 0 else 0.2 for x in range(-120, 161, 40)}


def test_a_rescue_works_until_the_last_step_at_which_it_saves_most_forks(setting):
    # Three quarters of the gain from 0.41 to 0.9 is an accuracy of 0.7775.
    def ends(name, lead, seed):
        return 0.78 if name == "exact" or (name == "tis" and (lead > 0 or seed == 1)) else 0.77

    found = rescue.STUDY.finding(setting, with_forks(setting, ends))
    assert found.tables[0].rows[1] == ["switch to TIS", "3 of 3", "3 of 3", "1 of 3"]
    late, early, never, untried = found.conclusion.split(". ")
    assert late.endswith("40 steps after the fall, you can save most runs if you make the sampler exact")
    assert early.endswith("40 steps before the fall, you can save most runs if you switch to TIS")
    assert never.endswith("roll back and use new data, or to centre the score, or to quarter the learning rate")
    assert untried.endswith("no point of no return.")
    early_only = with_forks(setting, lambda name, lead, seed: 0.78 if lead > 0 else 0.77)
    assert "no point" not in rescue.STUDY.finding(setting, early_only).conclusion


@pytest.mark.parametrize("script", [why_it_falls, rescue])
def test_a_study_whose_runs_all_hold_says_so(setting, script):
    held = [compact(made_up("grpo", seed, "engine")) for seed in SEEDS]
    assert script.STUDY.finding(setting, held).conclusion.startswith("No run fell")


def test_forks_run_and_their_stored_runs_give_both_findings(tmp_path, monkeypatch):
    monkeypatch.setattr(forks, "first_fall", lambda run, after=0: None if after else 4)
    monkeypatch.setattr(forks, "LENGTH", 2)
    (tmp_path / "toy.toml").write_text(TOY)
    setting = Setting(tmp_path / "out", source=str(tmp_path / "toy.toml"), seeds=(1,))
    found = rescue.STUDY.run(setting, tmp_path / "kept", workers=1)
    assert len(list((tmp_path / "out/forks/seed-1").iterdir())) == 5 * 2 + 4
    (exact,) = find_runs(tmp_path / "out/forks/seed-1/exact-from-3")
    assert [line["k3_kl"] < 1e-8 for line in exact.metrics] == [False] * 3 + [True] * 2
    again = replace(setting, root=tmp_path / "again")
    assert rescue.STUDY.run(again, tmp_path / "kept") == found
    assert why_it_falls.STUDY.run(again, tmp_path / "kept").runs == found.runs
    assert not list(again.root.glob("[!.]*"))
