"""Scores the early warning on published runs that it was not developed on. Nothing is fitted here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from experiments.study import Setting, Study
from rlzoo.board.findings import Table
from rlzoo.board.table import Row, tabulate
from rlzoo.errors import UserError
from rlzoo.runs.collapse import find_collapse
from rlzoo.runs.early_warning import Alarm, replay
from rlzoo.runs.stored import StoredRun

DEVELOPED_ON = frozenset(("grpo", track) for track in ("engine", "exact", "fresh"))
CAUGHT, FALSE_ALARMS = 0.8, 0.1


@dataclass(frozen=True)
class Case:
    track: str
    collapse: float | None
    held: bool
    alarm: Alarm | None
    """The first warning, unless it came only with the collapse or after it."""


def _cases(rows: Iterable[Row]) -> Iterator[Case]:
    for row in (row for row in rows if (row.algorithm, row.record.track) not in DEVELOPED_ON):
        history = replace(row.run, metrics=list(row.run.each_step) or row.run.metrics).history()
        # A block is dated by its last step, which would flatter the lead.
        falls = (row.scores.collapse, find_collapse(history)) if row.scores.collapse else ()
        collapse = min((each.step for each in falls if each), default=None)
        in_time = (each for each in replay(history).alarms if collapse is None or each.step < collapse)
        yield Case(row.record.track, collapse, row.scores.held, next(in_time, None))


@dataclass(frozen=True)
class Share:
    count: int
    total: int

    @classmethod
    def of(cls, flags: Sequence[bool]) -> "Share":
        return cls(sum(flags), len(flags))

    def __str__(self) -> str:
        return f"{self.count} of {self.total}" + (f" ({self.count / self.total:.0%})" if self.total else "")


@dataclass(frozen=True)
class Tally:
    caught: Share
    false_alarms: Share
    false_warnings: Share
    median_lead: float | None

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Tally":
        leads = [each.collapse - each.alarm.step for each in cases if each.alarm and each.collapse is not None]
        return cls(
            Share.of([each.alarm is not None for each in cases if each.collapse is not None]),
            Share.of([each.alarm is not None for each in cases if each.held]),
            Share.of([each.collapse is None for each in cases if each.alarm]),
            median(leads) if leads else None,
        )

    def cells(self) -> list[str]:
        shares = map(str, (self.caught, self.false_alarms, self.false_warnings))
        return [*shares, "n/a" if self.median_lead is None else f"{self.median_lead:g}"]

    def __str__(self) -> str:
        lead = "" if self.median_lead is None else f", a median of {self.median_lead:g} steps ahead"
        return (
            f"caught {self.caught} collapses{lead}. It gave a false alarm in {self.false_alarms} runs that held, and "
            f"{self.false_warnings} warnings were false"
        )


def _by_cause(cases: Sequence[Case], caption: str) -> Table:
    warned = [(each.alarm.cause, each.collapse is not None) for each in cases if each.alarm]
    rows = [[name, str(Share.of([came for cause, came in warned if cause == name]))] for name in sorted(dict(warned))]
    return Table(caption=caption, header=["Cause", "A collapse followed"], rows=rows)


def _step_by_step(runs: Sequence[StoredRun]) -> tuple[str, list[Table]]:
    if not (cases := list(_cases(tabulate(run for run in runs if run.each_step)))):
        return "", []
    blocks = list(_cases(tabulate(replace(run, each_step=()) for run in runs if run.each_step)))
    rows = [["each step", *Tally.of(cases).cells()], ["means of 20 updates", *Tally.of(blocks).cells()]]
    return (
        f"Read a step at a time, as it runs live, on {len(cases)} runs of the paper's claims, it {Tally.of(cases)}.",
        [
            Table(caption="The runs of the paper's claims", header=["Read by", *_HEADER], rows=rows),
            _by_cause(cases, "Those runs, a step at a time, by the cause of the first warning"),
        ],
    )


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    cases = list(_cases(setting.published.table))
    whole = Tally.of(cases)
    caught, false_alarms = whole.caught, whole.false_alarms
    if not (caught.total and false_alarms.total):
        raise UserError(
            f"The warning is scored on runs that collapsed and on runs that held. {setting.board} has {caught.total} "
            f"and {false_alarms.total} of them, without GRPO's on engine, exact and fresh."
        )
    by_track = {track: [each for each in cases if each.track == track] for track in setting.published.table.by_track}
    rows = [[name, *Tally.of(own).cells()] for name, own in ({"all": cases} | by_track).items() if own]
    live, live_tables = _step_by_step(runs)
    return {
        "method": "The rule was fixed beforehand. It was made in view of public logs, of a shorter task under "
        "extreme stress, of a pilot and of GRPO's runs on engine, exact and fresh, "
        "which are left out here. Only a run's first warning counts. A "
        "collapse is caught if that came before its step. A warning is false if the run never collapsed, even if it "
        "fell and recovered, or did not hold. The target is judged on the board, whose runs keep one mean for each 20 "
        "updates, so a warning that is ahead by less than that may count as late. A lead is in its run's own steps, "
        "which on reuse hold eight times the updates. We added the runs of the paper's claims, which keep every step, "
        "later. We had by then looked at 27 of those on engine, and at none on routing. The rule is the same.",
        "conclusion": f"On the board, the warning {whole}. The target is to catch {CAUGHT:.0%}, with false alarms in "
        f"at most {FALSE_ALARMS:.0%}. {live}",
        "met": caught.count / caught.total >= CAUGHT and false_alarms.count / false_alarms.total <= FALSE_ALARMS,
        "runs": len(cases),
        "tables": [
            Table(caption="The board", header=["Track", *_HEADER], rows=rows),
            _by_cause(cases, "The board, by the cause of the first warning"),
            *live_tables,
        ],
    }


_HEADER = ("Collapses caught", "Alarms in runs that held", "False warnings", "Median lead (steps)")
_QUESTION = "How many collapses can be foretold, at how many false alarms?"
STUDY = Study("early-warning", "question", _QUESTION, _conclude, shares="claims")

if __name__ == "__main__":
    STUDY.main()
