"""Which ingredient keeps a run stable? A balanced design over their combinations, in every condition."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from experiments.agreement import decisive_pairs
from experiments.effects import CHANGES, Effects
from experiments.recipes import EVERY_RECIPE, GRPO, NEAREST, Recipe, design
from experiments.study import Batch, Setting, Study, made_with
from rlzoo.board.choice import MOST_OF_THE_GAIN
from rlzoo.board.findings import Line, Panel, Table
from rlzoo.board.intervals import Estimate
from rlzoo.board.large_runs import CONDITION
from rlzoo.errors import UserError
from rlzoo.runs.results import stored_runs
from rlzoo.runs.stored import StoredRun

_RUNS_IN_A_BATCH = 12
"""Runs are kept only when their batch ends."""
_LABELS = [f"{name}: {choice}" for name, choice in CHANGES]
ByCondition = dict[str, Effects]


def _batches(setting: Setting) -> Iterator[Batch]:
    for index, condition in enumerate(setting.suite().conditions):
        runs = [setting.batch([recipe.spec], [condition], [seed]) for seed, recipe in design(index).items()]
        for first in range(0, len(runs), _RUNS_IN_A_BATCH):
            yield Batch(runs[0].root, [run.jobs[0] for run in runs[first : first + _RUNS_IN_A_BATCH]])


def _effects(setting: Setting, runs: list[StoredRun], outcome: str) -> ByCondition:
    recipes, found = {each.spec: each for each in EVERY_RECIPE}, {}
    for condition in setting.suite().conditions:
        rows = sorted(made_with(runs, condition), key=lambda row: row.seed)
        rows = [row for row in rows if row.value(outcome) is not None]
        outcomes = np.array([row.value(outcome) for row in rows])
        found[condition] = Effects([recipes[row.record.algorithm.name] for row in rows], outcomes)
    return found


def _effects_table(caption: str, effects: ByCondition) -> Table:
    columns = [[effect.text("+.2f") for effect in each.of_changes] for each in effects.values()]
    return Table(
        caption=caption, header=["Change", *effects], rows=list(map(list, zip(_LABELS, *columns, strict=True)))
    )


def _first_change(effects: Effects) -> tuple[str, Estimate]:
    return max(zip(_LABELS, effects.of_changes, strict=True), key=lambda each: each[1].value or 0)


def _panel(condition: str, effects: Effects) -> Panel:
    values, lows, highs = zip(*((each.value, each.low, each.high) for each in effects.of_changes), strict=True)
    line = Line(label="Effect, with its 95% interval", x=values, y=range(len(values)), x_ends=(lows, highs))
    return Panel(title=condition, x_label="change in score", y_label="", lines=[line], y_names=_LABELS)


def _against_board(setting: Setting, condition: str, effects: Effects) -> list[str]:
    entries = setting.published.table.by_track[condition].by_algorithm
    names = [name for name in NEAREST if name in entries]
    real = np.array([np.mean(entries[name].values("score")) for name in names])
    predicted = effects.predict([NEAREST[name] for name in names])
    return [str(len(names)), f"{stats.spearmanr(predicted, real)[0]:.2f}", f"{abs(predicted - real).mean():.2f}"]


def _against_large_runs(setting: Setting, scores: ByCondition) -> Iterator[list[str]]:
    for pair in decisive_pairs(setting):
        lasted, fell = NEAREST.get(pair.lasted), NEAREST.get(pair.fell)
        if lasted and fell and len(changes := lasted.changes_from(fell)) == 1:
            condition = CONDITION[pair.regime]
            gap = float(np.subtract(*scores[condition].predict([lasted, fell])))
            verdict = "Agrees" if gap > 0 else "Reversed"
            yield [condition, *changes, *fell.changes_from(lasted), f"{gap:+.2f}", verdict, pair.source]


def picks(predicted: dict[Recipe, float]) -> dict[str, Recipe]:
    best = max(predicted, key=predicted.__getitem__)
    enough = predicted[GRPO] + MOST_OF_THE_GAIN * (predicted[best] - predicted[GRPO])
    plain = [each for each in predicted if each.needs_only_the_sampled_token]
    near = [each for each in predicted if predicted[each] >= enough]
    return {
        "Best": best,
        "Best with only the sampled token's log-prob": max(plain, key=predicted.__getitem__),
        "Smallest change with most of the gain": min(near, key=lambda r: (len(r.changes_from(GRPO)), -predicted[r])),
    }


def _overall(scores: ByCondition) -> dict[Recipe, float]:
    means = np.mean([each.predict(EVERY_RECIPE) for each in scores.values()], axis=0)
    return dict(zip(EVERY_RECIPE, means.tolist(), strict=True))


def best_recipes(setting: Setting) -> list[Recipe]:
    """The best, and the best that needs only the sampled token's log-prob, if that is another."""
    runs = stored_runs(STUDY.kept)
    if lacking := sum(len(design(index)) for index, _ in enumerate(setting.suite().conditions)) - len(runs):
        raise UserError(f"The study lacks {lacking} of its runs. Make them first: python -m experiments.ingredients")
    best, plain, _ = picks(_overall(_effects(setting, runs, "score"))).values()
    return list(dict.fromkeys([best, plain]))


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    scores, growths = (_effects(setting, runs, outcome) for outcome in ("score", "growth"))
    firsts = {condition: _first_change(each) for condition, each in scores.items()}
    told = [
        f"On {condition}, choose {label} first, which adds {effect.text('.2f')} to the score."
        if (effect.low or 0) > 0
        else f"On {condition}, no single change clearly raises the score."
        for condition, (label, effect) in firsts.items()
    ]
    predicted = _overall(scores)
    tests = ["Condition", "Variance foretold", "Board entries", "Rank correlation with them", "Mean miss in score"]
    return {
        "method": "Five ingredients make 216 algorithms. Each condition runs a balanced 144 of them once, each on a "
        "seed of its own. An effect is the mean change from replacing GRPO's choice with another, over all choices of "
        "the other ingredients, by least squares with HC3 intervals at 95%. Turning score centering on also removes "
        "GRPO's ratio to the old policy. An interaction of two ingredients is kept if it passes an F-test with Holm's "
        "correction, and predictions use those that are kept. The design and the analysis were fixed before any run.",
        "conclusion": " ".join(told),
        "panels": [_panel(condition, each) for condition, each in scores.items()],
        "tables": [
            _effects_table("Effects on the score", scores),
            _effects_table("Effects on growth, where lower is better", growths),
            Table(
                caption="Interactions in the score",
                header=["Condition", "Ingredients", "Share of the variance"],
                rows=[
                    [condition, term.replace(":", " and "), f"{share:.0%}"]
                    for condition, each in scores.items()
                    for term, share in each.interactions.items()
                ],
            ),
            Table(
                caption="Predicting each fifth of the runs from the rest, and the board's entries from all of them",
                header=tests,
                rows=[
                    [condition, f"{each.variance_foretold():.0%}", *_against_board(setting, condition, each)]
                    for condition, each in scores.items()
                ],
            ),
            Table(
                caption="Large runs that differ in one ingredient",
                header=["Condition", "Lasted there", "Fell there", "Predicted difference", "Here", "Source"],
                rows=list(_against_large_runs(setting, scores)),
            ),
            Table(
                caption=f"Recipes, by their predicted overall score. GRPO's is {predicted[GRPO]:.2f}",
                header=["Recipe", "Changes to GRPO", "Predicted", "Spec"],
                rows=[
                    [name, "; ".join(each.changes_from(GRPO)), f"{predicted[each]:.2f}", each.spec]
                    for name, each in picks(predicted).items()
                ],
            ),
        ],
    }


STUDY = Study("ingredients", "question", "Which ingredient keeps a run stable?", _conclude, _batches)

if __name__ == "__main__":
    STUDY.main()
