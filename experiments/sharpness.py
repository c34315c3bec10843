"""How well the board tells its entries apart."""

from collections.abc import Collection
from statistics import fmean
from typing import Any

from experiments.study import Setting, Study
from rlzoo.board.cells import seeds_in_words
from rlzoo.board.findings import Table
from rlzoo.board.intervals import over_seeds
from rlzoo.board.standings import Standing
from rlzoo.runs.stored import StoredRun

MOST_TIED, LEAST_APART = 4, 0.7
LEADERS = 12
"""So many run the suite's `more_seeds` too."""


def sharpness(entries: Collection[Standing]) -> tuple[int, int, float]:
    """How many are ranked, how many tie for first, counting the first, and the share of pairs that are told apart."""
    places = [entry.place for entry in entries if entry.place]
    ties, pairs = sum(len(place.tied_with) for place in places), len(places) * (len(places) - 1)
    return len(places), 1 + len(places[0].tied_with), 1 - ties / max(pairs, 1)


def _waiting(setting: Setting) -> str:
    """What the rules still ask of the board."""
    suite, entries = setting.suite(), setting.published.overall
    if lacking := sum(name not in entries or bool(entries[name].missing) for name in suite.algorithms):
        return f"{lacking} of the suite's {len(suite.algorithms)} entries have yet to run every condition"
    seeds = len(suite.seeds) + len(suite.more_seeds)
    # Those that ran more seeds were the best at the time, and may have fallen back since.
    if (lacking := LEADERS - sum(entry.seeds >= seeds for entry in entries.values())) > 0:
        return f"{lacking} of the best {LEADERS} have yet to run all {seeds} seeds"
    return ""


def _on_further_seeds(setting: Setting) -> tuple[str, list[Table]]:
    """The first seeds chose the leaders, so only the further ones measure them without that luck."""
    suite = setting.suite()
    halves, scores = (suite.seeds, suite.more_seeds), {n: e.by_seed() for n, e in setting.published.overall.items()}
    leaders = {
        name: [[own[seed] for seed in half] for half in halves]
        for name, own in scores.items()
        if suite.more_seeds and own.keys() >= {*suite.seeds, *suite.more_seeds}
    }
    if not leaders:
        return "", []
    first, further = map(seeds_in_words, halves)
    before, after = (fmean(map(fmean, half)) for half in zip(*leaders.values(), strict=True))
    told = (
        f" The leaders that ran more seeds have a mean score of {before:.2f} on {first}, which chose them, and of "
        f"{after:.2f} on {further}. Their ranks rest on both, and those of the other entries on {first} alone."
    )
    rows = [[name, *(over_seeds(half).text(".2f") for half in own)] for name, own in leaders.items()]
    header = ["Algorithm", first.capitalize(), further.capitalize()]
    return told, [Table(caption="The leaders' overall scores", header=header, rows=rows)]


def _conclude(setting: Setting, _: list[StoredRun]) -> dict[str, Any]:
    board = setting.published
    found = {"overall": board.overall} | {track: board.on(track) for track in board.conditions}
    figures = {name: sharpness(entries.values()) for name, entries in found.items()}
    ranked, tied, apart = figures["overall"]
    partial = f" This is provisional, since {waiting}." if (waiting := _waiting(setting)) else ""
    rows = [[name, str(count), str(first), f"{share:.0%}"] for name, (count, first, share) in figures.items()]
    further, further_tables = _on_further_seeds(setting)
    return {
        "method": "Two entries are told apart if the 95% interval of their difference in score leaves out 0.",
        "conclusion": f"Of {ranked} ranked entries, {tied} tie for first, against a target of at most {MOST_TIED}. "
        f"{apart:.0%} of pairs are told apart, against a target of {LEAST_APART:.0%}.{further}{partial}",
        "met": tied <= MOST_TIED and apart >= LEAST_APART,
        "runs": sum(len(entry.runs) for entry in board.overall.values()),
        "tables": [
            Table(caption="Each table", header=["Table", "Ranked", "Tie for first", "Pairs told apart"], rows=rows),
            *further_tables,
        ],
    }


STUDY = Study("sharpness", "test", "Does the board decide?", _conclude)

if __name__ == "__main__":
    STUDY.main()
