from collections import Counter

import pytest
from runs_by_hand import STANDARD, entry, learning, made_up, store

from experiments import best_recipes, ingredients
from experiments.recipes import Recipe
from experiments.study import Setting
from rlzoo.errors import UserError

RECIPE = Recipe("centred", weight="capped").spec
TRACKS = [*STANDARD.conditions, "mixed"]


@pytest.fixture
def setting(tmp_path):
    ends = {"tis": 0.8, "minirl": 0.9}
    store([run for name, end in ends.items() for run in entry(name, [end], STANDARD.conditions)], tmp_path / "board")
    return Setting(tmp_path / "out", tmp_path / "board")


def trial(ends, falls=0, rival="minirl"):
    """The rival ends at 0.8, and the recipe at each of `ends` in turn. It falls in so many seeds on async."""
    own = dict(zip(best_recipes.SEEDS, ends * 5, strict=True))
    fallen = own | dict.fromkeys(best_recipes.SEEDS[:falls], 0)
    recipe = [run for track in TRACKS for run in entry(RECIPE, fallen if track == "async" else own, [track])]
    return recipe + entry(rival, dict.fromkeys(own, 0.8), TRACKS)


@pytest.mark.parametrize(
    ("ends", "falls", "words"),
    [
        ([0.97, 0.99], 1, "meets the target"),
        ([0.97, 0.99], 2, "held in only 8 of 10 seeds on async"),
        ([0.72, 0.9], 0, "is not clearly ahead"),
    ],
)
def test_the_target_asks_for_a_clear_lead_and_nine_seeds_of_ten(setting, ends, falls, words):
    found = best_recipes.STUDY.finding(setting, trial(ends, falls))
    assert found.conclusion.endswith(f"It {words}.")
    assert found.met == (words == "meets the target")


def test_the_rival_stays_when_the_board_has_a_new_leader(setting):
    assert best_recipes.STUDY.finding(setting, trial([0.9, 0.9], rival="tis")).conclusion.startswith("Against tis,")


def test_it_waits_for_every_run_of_the_design_and_then_tries_its_two_best(setting, monkeypatch):
    def run_of(job):
        name = job.algorithm.name
        end = 0.75 + 0.1 * ("icepop" in name) + 0.05 * ("score-centering" in name) + job.seed % 7 / 1000
        return made_up(name, job.seed, job.track, accuracy=learning(end))

    monkeypatch.setattr(type(STANDARD), "conditions", ("async",))
    runs = [run_of(job) for batch in ingredients.STUDY.batches(setting) for job in batch.jobs]
    monkeypatch.setattr(ingredients, "stored_runs", lambda _: runs[1:])
    with pytest.raises(UserError, match="lacks 1 of"):
        list(best_recipes.STUDY.batches(setting))
    monkeypatch.setattr(ingredients, "stored_runs", lambda _: runs)
    jobs = [job for batch in best_recipes.STUDY.batches(setting) for job in batch.jobs]
    assert Counter((job.algorithm.name.partition(":")[0].removesuffix("+trust"), job.track) for job in jobs) == {
        (name, track): 10
        for name in ("minirl", "score-centering+icepop", "grpo+icepop")
        for track in ("async", "mixed")
    }
    assert not {job.seed for job in jobs} & {run.record.settings.seed for run in runs}
