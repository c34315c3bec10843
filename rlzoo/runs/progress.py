"""The live display of runs, with the early warning. It goes to standard error."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from rlzoo.files.text import printable
from rlzoo.runs.early_warning import Detector

_LINE_SECONDS = 20


@dataclass
class _ActiveRun:
    bar: TaskID
    detector: Detector
    length: int
    began: float
    step: int = 0

    def seconds_left(self, now: float) -> float:
        return (now - self.began) * (self.length - self.step) / max(self.step - 1, 1)


class RunDisplay:
    """Bars on a terminal; elsewhere a line every so often."""

    def __init__(self, runs: int, steps: int, lengths: Mapping[str, int] | None = None) -> None:
        """`lengths` gives the steps of each run that makes fewer. Every run weighs the same in the time left."""
        self._lengths = lengths or {}
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(16),
            TextColumn("{task.fields[status]}", markup=False),
        )
        self._bars = Progress(
            *columns, console=self._console, refresh_per_second=2, transient=True, disable=not self._console.is_terminal
        )
        self._total = self._bars.add_task("all runs", total=runs * steps, status="starting")
        self._runs, self._steps, self._ended, self._done = runs, steps, 0, 0.0
        self._active: dict[str, _ActiveRun] = {}
        self._began, self._began_at, self._printed = 0.0, 0.0, time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def step(self, label: str, metrics: Mapping[str, float | None], lag: int) -> None:
        length, step, now = self._lengths.get(label, self._steps), int(metrics["step"] or 0), time.monotonic()
        if label not in self._active:
            bar = self._bars.add_task(printable(label), total=length, status="")
            self._active[label] = _ActiveRun(bar, Detector(lag), length, now)
        run = self._active[label]
        if step <= run.step:
            return  # a run that lost a worker repeats its steps
        fresh_alarm = run.detector.add(step, metrics) and self._runs == 1
        self._done, run.step = self._done + self._steps / length, step
        # Stored steps are replayed in an instant, and must not count towards the pace.
        if not self._began or (step > 1 and now - self._began < 0.5):
            self._began, self._began_at = self._began or now, self._done
        figures = "  ".join(
            f"{name} {metrics[name]:.3f}" for name in ("reward", "mismatch", "entropy") if metrics.get(name) is not None
        )
        alarm = run.detector.alarm
        status = f"step {step}/{length}  {figures}" + (f"  WARNING: {alarm}" if alarm else "")
        self._bars.update(run.bar, completed=step, status=status)
        self._bars.update(self._total, completed=self._done, status=self._overall(now))
        if not self._console.is_terminal and (now - self._printed >= _LINE_SECONDS or fresh_alarm):
            self._printed = now
            self._console.print(f"{self._overall(now)} | {printable(label)}: {status}")

    def end(self, label: str) -> None:
        run = self._active.pop(label, None)
        if run:
            self._bars.remove_task(run.bar)
        self._ended += 1
        self._done += self._steps * (1 - run.step / run.length if run else 1)

    def _overall(self, now: float) -> str:
        ended, paced = f"{self._ended}/{self._runs} runs done", self._done - self._began_at
        if paced <= 0:
            return ended
        shared = (self._runs * self._steps - self._done) * (now - self._began) / paced
        # The last runs cannot share their steps with the cores that have fallen idle.
        left = max(shared, *(run.seconds_left(now) for run in self._active.values()))
        return f"{ended}, about {timedelta(seconds=round(left))} left"
