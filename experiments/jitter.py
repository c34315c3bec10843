"""The rule that sets the noise of `routing`. The suite has the smallest size that was to be tried."""

from collections.abc import Iterator
from typing import Any

from experiments.falls import accuracy_panel, k3_rise
from experiments.study import Batch, Setting, Study, made_with
from rlzoo.board.findings import Table
from rlzoo.runs.stored import StoredRun

TRACK, SEEDS, LEAST_SHARE = "routing", range(100, 110), 0.7


def _batches(setting: Setting) -> Iterator[Batch]:
    yield setting.batch(["grpo"], [TRACK], SEEDS)


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    rows = made_with(runs, TRACK)
    collapsed = len(rows.values("collapse"))
    by_seed = [
        [
            str(row.seed),
            f"{row.scores.best_accuracy:.2f}",
            f"{k3_rise(row.history):.0f}",
            f"{row.scores.collapse.step:.0f}" if row.scores.collapse else "never",
        ]
        for row in rows
    ]
    return {
        "method": "The noise is to be the smallest of 0.3, 0.35 and 0.4 at which GRPO collapses in 7 of 10 seeds that "
        "the board never uses. We tried them from the smallest up, and stopped at the first that met this.",
        "conclusion": f"At {setting.suite().tracks[TRACK].route_jitter}, GRPO collapses in {collapsed} of {len(rows)} "
        f"runs, and holds in {rows.held}.",
        "met": collapsed >= LEAST_SHARE * len(rows),
        "tables": [
            Table(caption="Each run", header=["Seed", "Best accuracy", "k3 rose by", "Collapsed at step"], rows=by_seed)
        ],
        "panels": [accuracy_panel(TRACK, list(rows))],
    }


STUDY = Study("jitter", "test", "Is the noise on the choice of experts enough to bring GRPO down?", _conclude, _batches)

if __name__ == "__main__":
    STUDY.main()
