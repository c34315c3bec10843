"""Do the best ingredients together beat the board's leader? One trial, on seeds that chose neither."""

from collections.abc import Iterator
from typing import Any

from experiments import ingredients
from experiments.recipes import EVERY_RECIPE
from experiments.study import Batch, Setting, Study, seeds_held
from rlzoo.board.choice import MIXED
from rlzoo.board.findings import Table
from rlzoo.board.intervals import Estimate, difference
from rlzoo.board.standings import Standing, standings
from rlzoo.board.table import tabulate
from rlzoo.runs.stored import StoredRun

SEEDS = range(300, 310)
SHARE_HELD = 0.9


def _rival(setting: Setting, runs: list[StoredRun]) -> str:
    """The leader when the trial began, so that a later board cannot give it a second try."""
    recipes = {each.spec for each in EVERY_RECIPE}
    names = [*(run.record.algorithm.name for run in runs), *setting.published.overall]
    return next(name for name in names if name not in recipes)


def _batches(setting: Setting) -> Iterator[Batch]:
    specs = [_rival(setting, list(setting.stored)), *(each.spec for each in ingredients.best_recipes(setting))]
    for track in (*setting.suite().conditions, MIXED):
        for spec in specs:
            yield setting.batch([spec], [track], SEEDS)


def _shortfalls(entry: Standing, lead: Estimate) -> str:
    runs = {condition: entry.on(condition).runs for condition in entry.tracks}
    fell = [
        f"held in only {seeds_held(own)} seeds on {name}"
        for name, own in runs.items()
        if own.held < SHARE_HELD * len(own)
    ]
    return ", and ".join(["is not clearly ahead"] * ((lead.low or 0) <= 0) + fell)


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    table, conditions = tabulate(runs), setting.suite().conditions
    entries = standings(table, conditions)
    rival = entries[_rival(setting, runs)]
    leads = {
        name: difference(entry.by_seed(), rival.by_seed()).estimate()
        for name, entry in entries.items()
        if entry is not rival
    }
    short = {name: _shortfalls(entries[name], lead) for name, lead in leads.items()}
    told = (
        f"Against {rival.algorithm}, {name} scores {lead.text('+.2f')}. It {short[name] or 'meets the target'}."
        for name, lead in leads.items()
    )
    tracks = [*conditions, MIXED]
    rows = [
        [
            name,
            entry.estimate().text(".2f"),
            leads[name].text("+.2f") if name in leads else "",
            *(seeds_held(table.by_algorithm[name].by_track[track]) for track in tracks),
        ]
        for name, entry in entries.items()
    ]
    return {
        "method": "The study of ingredients predicts the score of every recipe. We take the best, and the best that "
        "needs only the sampled token's log-prob, and run each once beside the board's leader, on seeds "
        f"{SEEDS[0]} to {SEEDS[-1]}. Both recipes were developed on this benchmark, and the leader was not. The target "
        "is that each is ahead overall, with a paired 95% interval above 0, and holds in 9 of 10 seeds in every "
        f"condition. The track {MIXED} counts in neither. This was fixed before either study had a run.",
        "conclusion": " ".join(told),
        "met": not any(short.values()),
        "tables": [
            Table(
                caption="The recipes beside the leader",
                header=["Algorithm", "Score", "Less the leader's", *(f"Held {track}" for track in tracks)],
                rows=rows,
            )
        ],
    }


STUDY = Study("best-recipes", "question", "Do the best ingredients together beat the leader?", _conclude, _batches)

if __name__ == "__main__":
    STUDY.main()
