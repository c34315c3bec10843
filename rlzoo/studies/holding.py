"""Whether the same entries hold `engine` at another learning rate, and under a lasting error of another shape."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rlzoo.config.suite import Suite
from rlzoo.errors import UserError
from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.leaderboard import Row
from rlzoo.studies.findings import Table
from rlzoo.studies.study import Batch, Setting, Study, ladder_of, seeds_held

MISSION = ("grpo", "dapo", "gspo", "gmpo", "tis", "icepop", "mis")
TRACK, SEEDS, LEADERS, TARGET = "engine", (1, 2, 3), 3, 0.8


def _entries(setting: Setting) -> dict[str, Row]:
    """The mission's seven, and the best others: overall where they are ranked, and otherwise on `engine`."""
    standings = [entry for entry in setting.published.standings() if TRACK in entry.rows and not entry.control]
    rows = {entry.label: entry.rows[TRACK] for entry in standings}
    others = [label for label in rows if label not in MISSION][:LEADERS]
    if missing := [label for label in MISSION if label not in rows]:
        raise UserError(f"This needs {', '.join(missing)} on {TRACK} in {setting.board}.")
    return {label: rows[label] for label in (*MISSION, *others)}


@dataclass(frozen=True)
class _Variant:
    words: str
    changes: Callable[[Suite], list[str]]

    def batches(self, setting: Setting) -> Iterator[Batch]:
        yield setting.batch(list(_entries(setting)), [TRACK], SEEDS, self.changes(setting.suite()))

    def conclude(self, setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
        again = {row.label: row for row in ladder_of(runs, *self.changes(setting.suite())).boards[TRACK].rows}
        pairs = {label: (row, again[label]) for label, row in _entries(setting).items()}
        changed = [label for label, (before, after) in pairs.items() if before.holds != after.holds]
        same = len(pairs) - len(changed)
        rows = [[label, *map(seeds_held, both)] for label, both in pairs.items()]
        return {
            "method": f"The seven entries of the mission and the board's best others, up to three, run {TRACK} again, "
            f"{self.words}. An entry holds if most of its seeds do.",
            "conclusion": f"{same} of {len(pairs)} entries hold or fail as on the board, against a target of "
            f"{TARGET * len(pairs):.0f}." + (f" These do not: {', '.join(changed)}." if changed else ""),
            "met": same >= TARGET * len(pairs),
            "tables": [Table(caption="Seeds that held", header=["Entry", "On the board", "Here"], rows=rows)],
        }


def _slower(suite: Suite) -> list[str]:
    return [f"optimiser.learning_rate={suite.optimiser.learning_rate / 2}", f"steps={2 * suite.steps}"]


def rounded(suite: Suite) -> list[str]:
    return [f"tracks.{TRACK}.weight_offset=0", f"tracks.{TRACK}.rounded=int5"]


_VARIANTS = {
    "slower": _Variant("at half the learning rate for twice as long", _slower),
    "rounded": _Variant("when the lasting error is that of rounding the start weights to 5 bits", rounded),
}
STUDIES = [
    Study(name, "test", f"Do the same entries hold {each.words}?", each.conclude, each.batches, "standard")
    for name, each in _VARIANTS.items()
]
