"""Scores the early warning on published runs that it was not developed on. Nothing is fitted here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from rlzoo.diagnosis.early_warning import Alarm, replay
from rlzoo.errors import UserError
from rlzoo.runs.stored import StoredRun
from rlzoo.studies.findings import Table
from rlzoo.studies.study import Setting, Study

DEVELOPED_ON = frozenset(("grpo", track) for track in ("engine", "exact", "fresh"))
CAUGHT, FALSE_ALARMS = 0.8, 0.1


@dataclass(frozen=True)
class Case:
    track: str
    collapse: float | None
    held: bool
    alarm: Alarm | None
    """The first warning, unless it came only with the collapse or after it."""


def _cases(setting: Setting) -> Iterator[Case]:
    for track, board in setting.published.boards.items():
        for row in board.rows:
            if (row.record.algorithm.name, track) in DEVELOPED_ON:
                continue
            for history, scores in zip(row.histories, row.scores, strict=True):
                collapse = scores.collapse.step if scores.collapse else None
                in_time = (each for each in replay(history).alarms if collapse is None or each.step < collapse)
                yield Case(track, collapse, scores.holds(row.record.suite.scoring), next(in_time, None))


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


def _conclude(setting: Setting, _: list[StoredRun]) -> dict[str, Any]:
    cases = list(_cases(setting))
    whole = Tally.of(cases)
    caught, false_alarms = whole.caught, whole.false_alarms
    if not (caught.total and false_alarms.total):
        raise UserError(
            f"The warning is scored on runs that collapsed and on runs that held. {setting.board} has {caught.total} "
            f"and {false_alarms.total} of them, without GRPO's on engine, exact and fresh."
        )
    lead = "" if whole.median_lead is None else f", a median of {whole.median_lead:g} steps ahead"
    by_track = {track: [each for each in cases if each.track == track] for track in setting.published.boards}
    rows = [[name, *Tally.of(own).cells()] for name, own in ({"all": cases} | by_track).items() if own]
    warned = [(each.alarm.cause, each.collapse is not None) for each in cases if each.alarm]
    causes = [[name, str(Share.of([came for cause, came in warned if cause == name]))] for name in sorted(dict(warned))]
    header = [
        "Condition",
        "Collapses caught",
        "Alarms in runs that held",
        "False warnings",
        "Median lead (steps)",
    ]
    return {
        "method": "The rule was fixed beforehand. It was made in view of public logs, the ladder and the pilot, "
        "and of GRPO's runs on engine, exact and fresh, which are left out here. Only a run's first warning counts. A "
        "collapse is caught if that came before its step. A warning is false if the run never collapsed, even if it "
        "fell and recovered, or did not hold. Published runs keep one mean for each 20 updates, so a warning that is "
        "ahead by less than that may count as late.",
        "conclusion": f"The warning caught {caught} collapses{lead}. It gave a false alarm in {false_alarms} runs that "
        f"held, and {whole.false_warnings} warnings were false. The target is to catch {CAUGHT:.0%}, with false alarms "
        f"in at most {FALSE_ALARMS:.0%}.",
        "met": caught.count / caught.total >= CAUGHT and false_alarms.count / false_alarms.total <= FALSE_ALARMS,
        "runs": len(cases),
        "tables": [
            Table(caption="Warnings", header=header, rows=rows),
            Table(caption="By the cause of the first warning", header=["Cause", "A collapse followed"], rows=causes),
        ],
    }


_QUESTION = "How many collapses can be foretold, at how many false alarms?"
STUDIES = [Study("early-warning", "question", _QUESTION, _conclude, suite="standard")]
