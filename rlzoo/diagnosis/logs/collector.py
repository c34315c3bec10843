"""Gathers one source's records, in memory that does not grow with the log, and chooses the keys to judge it by."""

import math
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rlzoo.diagnosis.logs import timeline
from rlzoo.diagnosis.logs.keys import OTHER_SERIES, VERL_MOMENTS, Keys, canonical
from rlzoo.diagnosis.logs.signals import LoggedHistory, logged_history
from rlzoo.diagnosis.logs.timeline import Points
from rlzoo.errors import UserError
from rlzoo.runs.collapse import find_collapse
from rlzoo.runs.history import SIGNALS, History

MAX_POINTS = 20_000
MAX_COLUMNS = 200
_Point = tuple[float, float, float, float, float]
_MOST_PARTS = 16


class _Column:
    """Once full, it holds the means of pairs of points, then of fours, and so on."""

    def __init__(self, rank: float | None) -> None:
        self.rank, self.counter = rank, ""
        self.count, self.stride = 0, 1
        self._flat = array("d")
        self._in_last, self._finite_in_last = 1, 0
        self._non_finite_end: list[_Point] = []

    def add(self, position: int, step: float, epoch: float, value: float) -> None:
        self.count += 1
        flat, is_finite = self._flat, math.isfinite(value)
        point = (position, self.count, step, epoch, value if is_finite else math.nan)
        if is_finite:
            self._non_finite_end.clear()
        elif len(self._non_finite_end) < 10:
            self._non_finite_end.append(point)
        if self._in_last < self.stride:
            self._in_last += 1
            if is_finite:
                self._finite_in_last += 1
                mean = value if self._finite_in_last == 1 else flat[-1] + (value - flat[-1]) / self._finite_in_last
                flat[-5:] = array("d", (*point[:4], mean))
            return
        if len(flat) >= 5 * MAX_POINTS and len(flat) % 10 == 0:
            pairs = np.reshape(flat, (-1, 2, 5))
            kept = np.where(np.isnan(pairs[:, 1, 4:]), pairs[:, 0], pairs[:, 1])
            means = pairs[:, :, 4].mean(1)
            kept[:, 4] = np.where(np.isnan(means), kept[:, 4], means)
            self._flat, self.stride = array("d", kept.tobytes()), 2 * self.stride
        self._flat.extend(point)
        self._in_last, self._finite_in_last = 1, is_finite

    @property
    def is_ever_nonzero(self) -> bool:
        return any(self._flat[4::5])

    def points(self) -> Points:
        rows = np.array(self._flat).reshape(-1, 5)
        if self.stride > 1 and self._non_finite_end:  # a mean must not hide where the numbers stopped
            rows = np.vstack([rows, self._non_finite_end])
            rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        return Points(rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3], rows[:, 4], self.counter)


class Collector:
    def __init__(self, name: str, keys: Keys) -> None:
        self.name, self._keys = name, keys
        self.notes: list[str] = []
        self.columns: dict[str, _Column] = {}
        self.loose: dict[str, _Column] = {}
        """From lines of text with no step of their own, which a printed response or a reward function may imitate."""
        self.records = self.numbered = 0
        self.steps_per_record: int | None = None
        """The user's word, for a log whose records have no step."""
        self.spacing: tuple[int, int] | None = None
        """The log's own word on that: the first record's step, and the steps between records."""
        self.has_epochs = False
        self._other_ranks = False
        self._last: Mapping[str, float] = {}
        self._repeats, self._repeat_counts = 0, Counter[int]()

    def add(
        self, record: Mapping[str, float], step: float | None = None, counter: str = "step", loose: bool = False
    ) -> None:
        """`record` holds wanted keys only. A `step` that it lacks may be given, with the name of its `counter`."""
        roles = self._keys.roles(tuple(record))
        if "step" in roles and (step is None or "step" in self._keys.columns):
            step, counter = record[roles["step"]], roles["step"]
        measured = [key for key in record if self._keys.is_measured(key)]
        if not measured or (step is not None and not math.isfinite(step)):
            return
        self.records += 1
        self.numbered += step is not None
        self.has_epochs |= "epoch" in roles
        epoch = record[roles["epoch"]] if "epoch" in roles else math.nan
        rank = record[roles["rank"]] if "rank" in roles else None
        if step is None and not loose:
            self._count_repeats(record)
        columns = self.loose if loose else self.columns
        for key in measured:
            if (column := columns.get(key)) is None:
                if len(columns) == MAX_COLUMNS:
                    continue
                column = columns[key] = _Column(rank)
            if rank is not None and column.rank not in (None, rank):
                self._other_ranks = True
                continue
            column.rank = column.rank if rank is None else rank
            column.counter = column.counter if step is None else counter
            column.add(self.records, math.nan if step is None else step, epoch, record[key])

    def _count_repeats(self, record: Mapping[str, float]) -> None:
        if record != self._last:
            self._repeat_counts[min(self._repeats, 1025)] += 1
            self._last, self._repeats = record, 0
        self._repeats += 1

    def _copies(self) -> int:
        """How many times each record is printed, by ranks that do not name themselves."""
        for copies, count in self._repeat_counts.most_common(1):
            if count >= max(8, 0.7 * self._repeat_counts.total()):
                return copies
        return 1

    def _chosen(self) -> tuple[dict[str, str], dict[str, _Column]]:
        """Each quantity's key, and the columns of the keys in use."""
        most = max((column.count for column in self.columns.values()), default=0)
        usable = dict(self.columns)
        for key, column in self.loose.items():
            is_regular = column.points().distinct_steps >= most / 2
            is_named = key in self._keys.columns.values() or canonical(key).startswith(("val", "eval", "test"))
            is_only = most < 3 <= column.count or not most
            if (is_regular or is_named or is_only) and column.count > (3 * usable[key].count if key in usable else 0):
                usable[key] = column
        chosen = {}
        for quantity in (*SIGNALS, *OTHER_SERIES):
            counts = {key: column.count for key, column in usable.items() if quantity in self._keys.places(key)}
            # A key that comes once or twice, beside one that comes often, is a setting or a summary.
            enough = min(3, max(counts.values(), default=0))
            regular = [key for key, count in counts.items() if count >= enough]
            # Some trainers log a 0 for what they were not asked to compute.
            computed = [
                key for key in regular if quantity not in ("entropy", "mismatch") or usable[key].is_ever_nonzero
            ]
            if best := self._keys.best(quantity, computed or (regular if quantity == "mismatch" else ())):
                chosen[quantity] = best
        moments = [key for key in usable if canonical(key) in VERL_MOMENTS and "mismatch" not in self._keys.columns]
        parts = [key for key in usable if self._keys.places(key).keys() == {"part"} and "reward" in chosen]
        chosen |= {f"part {key}": key for key in parts[:_MOST_PARTS]}
        return chosen, {key: usable[key] for key in (*chosen.values(), *moments)}

    def histories(self, patience: int = 1) -> list[LoggedHistory]:
        """One for each time that the run was started afresh."""
        chosen, columns = self._chosen()
        if not chosen.keys() & {*SIGNALS, "loss"}:
            return []
        points = {key: column.points() for key, column in columns.items()}
        lead = max(chosen.values(), key=lambda key: columns[key].count)
        reward = chosen.get("reward", lead)
        if points[reward].is_numbered and columns[reward].count >= min(3, columns[lead].count):
            lead = reward
        for signal, key in self._keys.columns.items():
            if not {"step": points[lead].is_numbered, "run": True}.get(signal, signal in chosen):
                raise UserError(f"{self.name} has no numbers under {key!r}, which --column names as its {signal}.")
        notes, copies = list(self.notes), self._copies()
        first, gap = self._spacing(points, points[lead], copies)
        if not points[lead].is_numbered:
            rule = f"{gap if gap > 1 else ''}n{f' {first - gap:+}' if first != gap else ''}"
            notes.append(f"The records have no step. Steps are inferred: record n is step {rule}.")
        if self._other_ranks or (copies > 1 and not points[lead].is_numbered):
            notes.append("Several ranks print each step, and one of them is read.")
        if points[lead].is_numbered and (np.diff(points[lead].step) == 0).sum() > 0.4 * len(points[lead]):
            notes.append(
                "A step has several records, and their mean is read. If they are different runs, say which key names "
                "the run, as in --column run=KEY."
            )
        if (stride := max(column.stride for column in columns.values())) > 1:
            notes.append(f"The log is long, so each point is the mean of up to {stride} records.")
        runs, found = timeline.runs(points, lead, (first, gap), copies), []
        step_key = {"step": points[lead].counter} if points[lead].is_numbered else {}
        for number, run in enumerate(runs, 1):
            name = self.name if len(runs) == 1 else f"{self.name} (run {number} of {len(runs)})"
            history = logged_history(name, run.columns, chosen, patience)
            rollbacks = [_rollback(step, logged_history(name, before, chosen)) for step, before in run.abandoned]
            found.append(
                replace(
                    history,
                    notes=(*notes, *rollbacks, *history.notes),
                    keys=step_key | dict(history.keys),
                    superseded=number < len(runs),
                )
            )
        return found

    def history(self) -> History:
        """The latest run."""
        return found[-1] if (found := self.histories()) else History(self.name, {})

    def _spacing(self, points: Mapping[str, Points], lead: Points, copies: int) -> tuple[int, int]:
        if self.steps_per_record:
            return self.steps_per_record, self.steps_per_record
        # An evaluation that has a step says how many steps the records before it took.
        for each in points.values():
            numbered = each[np.isfinite(each.step) & (each.position > lead.position[0]) & (each.step > 0)]
            if len(numbered) and each.is_numbered and not lead.is_numbered:
                counts = lead.count[np.searchsorted(lead.position, numbered.position, side="right") - 1] / copies
                gaps = np.diff(np.r_[0, numbered.step]) / np.diff(np.r_[0, counts]).clip(min=1)
                gap = max(1, round(float(np.median(gaps))))
                return gap, gap
        return self.spacing or (1, 1)


def _rollback(step: float, before: History) -> str:
    last = max((series.steps[-1] for series in before.signals.values()), default=step)
    note = f"The log goes back from step {last:.0f} to step {step:.0f}, and the later records are the ones judged."
    if collapse := find_collapse(before):
        return f"{note} The abandoned steps had collapsed at step {collapse.step:.0f}: {collapse.reason}."
    return note
