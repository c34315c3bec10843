from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from runs_by_hand import STANDARD, entry, learning, made_up, store

import rlzoo
from experiments import ingredients
from experiments.agreement import Pair
from experiments.effects import CHANGES, Effects
from experiments.plots import finding_figure
from experiments.recipes import CHOICES, EVERY_RECIPE, GRPO, NEAREST, Recipe, design
from experiments.study import Setting

RECIPES = list(design(0).values())


def test_every_recipe_is_an_algorithm_of_its_own():
    assert len({rlzoo.algorithm(each.spec).name for each in EVERY_RECIPE}) == 2 * 2 * (5 + 4) * 6
    assert set(NEAREST.values()) < set(EVERY_RECIPE)


@pytest.mark.parametrize("condition", range(4))
def test_the_design_is_balanced_and_off_the_boards_seeds(condition):
    runs = design(condition)
    assert (list(runs), len(set(runs.values()))) == (list(range(100, 244)), 144)
    assert set(Counter(each[:4] for each in runs.values()).values()) == {4}
    assert set(Counter((*each[:2], each.region) for each in runs.values()).values()) == {6}
    for first, second in combinations(range(len(CHOICES)), 2):
        met, possible = ({(each[first], each[second]) for each in some} for some in (runs.values(), EVERY_RECIPE))
        assert met == possible


def planted(rule, seed=0, noise=0.05):
    return Effects(RECIPES, np.array(list(map(rule, RECIPES))) + np.random.default_rng(seed).normal(0, noise, 144))


def test_planted_effects_are_found_and_their_intervals_cover_them():
    truth = {("weight", "capped"): 0.3, ("region", "none"): -0.2}
    rule = lambda recipe: sum(truth.get(each, 0) for each in recipe._asdict().items())  # noqa: E731
    found = [planted(rule, seed).of_changes for seed in range(20)]
    expected = [truth.get(change, 0) for change in CHANGES]
    assert np.mean([[each.value for each in draw] for draw in found], 0) == pytest.approx(expected, abs=0.012)
    covered = [each.low < true < each.high for draw in found for each, true in zip(draw, expected, strict=True)]
    assert 0.9 < np.mean(covered) < 0.995


def test_a_planted_interaction_is_kept_and_predicts():
    found = planted(lambda recipe: 0.4 * (recipe.centering == "on" and recipe.region == "kl"))
    assert list(found.interactions) == ["centering:region"]
    asked = [Recipe(centering="on", region="kl"), Recipe(centering="on"), Recipe(region="kl")]
    assert found.predict(asked) == pytest.approx([0.4, 0, 0], abs=0.06)
    assert found.variance_foretold() > 0.7


def test_noise_foretells_nothing():
    assert planted(lambda recipe: 0).variance_foretold() < 0


def test_the_smallest_change_is_the_best_of_those_with_two_thirds_of_the_gain():
    best, plain = Recipe("centred", weight="capped", centering="on"), Recipe("centred", weight="capped")
    singles = {Recipe(weight="capped"): 0.55, Recipe(region="kl"): 0.51, Recipe("centred"): 0.3}
    assert list(ingredients.picks({GRPO: 0.1, best: 0.7, plain: 0.6} | singles).values()) == [
        best,
        plain,
        Recipe(weight="capped"),
    ]
    assert list(ingredients.picks({GRPO: 0.1, best: 0.8, plain: 0.6} | singles).values())[2] == plain


def test_the_finding_names_the_planted_ingredient(tmp_path, monkeypatch):
    setting, rng, suite = Setting(tmp_path / "out", tmp_path / "board"), np.random.default_rng(0), STANDARD
    jobs = [job for batch in ingredients.STUDY.batches(setting) for job in batch.jobs]
    assert Counter(job.track for job in jobs) == dict.fromkeys(suite.conditions, 144)
    monkeypatch.setattr(type(suite), "conditions", ("async",))
    ends = lambda name: (0.9 if "icepop" in name else 0.7) + rng.normal(0, 0.02)  # noqa: E731
    runs = [
        made_up(job.algorithm.name, job.seed, job.track, accuracy=learning(ends(job.algorithm.name)))
        for job in jobs
        if job.track == "async"
    ]
    store(entry("icepop", [0.9], ["async"]) + entry("grpo", [0.7], ["async"]), setting.board)
    said = [("icepop", "grpo"), ("tis", "icepop"), ("icepop", "gspo")]
    monkeypatch.setattr(ingredients, "decisive_pairs", lambda _: [Pair("async", "s", *each) for each in said])
    found = ingredients.STUDY.finding(setting, runs)
    assert found.conclusion.startswith("On async, choose weight: token mask first")
    *_, tests, large, picked = found.tables
    assert tests.rows[0][2:4] == ["2", "1.00"]
    assert [row[4] for row in large.rows] == ["Agrees", "Reversed"]
    assert picked.rows[2][1] == "weight: token mask"
    names = [label.get_text() for label in finding_figure(found).axes[0].get_yticklabels()]
    assert names[np.argmax(found.panels[0].lines[0].x)] == "weight: token mask"
