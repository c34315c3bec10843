"""The live display of runs, with the early warning. It goes to standard error."""

import time
from collections.abc import Mapping
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from rlzoo.files.text import printable
from rlzoo.runs.early_warning import Detector

_LINE_SECONDS = 20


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
        self._active: dict[str, tuple[TaskID, Detector, list[int]]] = {}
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
        length = self._lengths.get(label, self._steps)
        if label not in self._active:
            self._active[label] = (
                self._bars.add_task(printable(label), total=length, status=""),
                Detector(lag),
                [0],
            )
        bar, detector, seen = self._active[label]
        step, now = int(metrics["step"] or 0), time.monotonic()
        if step <= seen[0]:
            return  # a run that lost a worker repeats its steps
        fresh_alarm = detector.add(step, metrics) and self._runs == 1
        self._done, seen[0] = self._done + self._steps / length, step
        # Stored steps are replayed in an instant, and must not count towards the pace.
        if not self._began or (step > 1 and now - self._began < 0.5):
            self._began, self._began_at = self._began or now, self._done
        figures = "  ".join(
            f"{name} {metrics[name]:.3f}" for name in ("reward", "mismatch", "entropy") if metrics.get(name) is not None
        )
        status = f"step {step}/{length}  {figures}" + (f"  WARNING: {detector.alarm}" if detector.alarm else "")
        self._bars.update(bar, completed=step, status=status)
        self._bars.update(self._total, completed=self._done, status=self._overall(now))
        if not self._console.is_terminal and (now - self._printed >= _LINE_SECONDS or fresh_alarm):
            self._printed = now
            self._console.print(f"{self._overall(now)} | {printable(label)}: {status}")

    def end(self, label: str) -> None:
        bar, _, seen = self._active.pop(label, (None, None, [0]))
        if bar is not None:
            self._bars.remove_task(bar)
        self._ended, self._done = (
            self._ended + 1,
            self._done + self._steps * (1 - seen[0] / self._lengths.get(label, self._steps)),
        )

    def _overall(self, now: float) -> str:
        paced = self._done - self._began_at
        left = (self._runs * self._steps - self._done) * (now - self._began) / paced if paced > 0 else None
        return f"{self._ended}/{self._runs} runs done" + (
            "" if left is None else f", about {timedelta(seconds=round(left))} left"
        )
