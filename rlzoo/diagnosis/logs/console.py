"""Logs that are lines of text, JSON included: gives each record that the scanner finds its step."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rlzoo.diagnosis.logs.progress import Progress
from rlzoo.diagnosis.logs.scanner import Record, Scanner
from rlzoo.diagnosis.logs.source import Source
from rlzoo.files.text import MAX_LINE_CHARACTERS, lines, open_text

# A model's own "Step 2: add the two sides" is no heading of the trainer's.
_PROSE = re.compile(r"\W*step \d+(?:\*\*|[:.)]\W*[a-z]+ [a-z]+|:\*\*)", re.IGNORECASE)
_BLOCK = 2**20


class TextReader:
    def __init__(self, source: Source) -> None:
        self._source, self._keys = source, source.keys
        self._scanner, self._progress = Scanner(source.keys), Progress()
        source.found = self._scanner.found
        self._heading: tuple[float, str] | None = None
        """The last step that a line announced, and its key."""
        self._under_heading: set[str] = set()
        self._epoch: dict[str, float] = {}
        self._interval: int | None = None

    def feed(self, text: Iterable[str]) -> None:
        for line in text:
            bar_step = self._progress.see(line)
            for record in self._scanner.scan(line):
                self._place(record, line, bar_step)
        spacing = self._progress.spacing() or (self._interval and (self._interval, self._interval)) or None
        for collector in self._source.collectors():
            collector.spacing = spacing

    def finish(self) -> None:
        if self._scanner.is_inside_a_record:
            self._source.notes.append("The last record seems cut short, and its cut part is left out.")

    def _place(self, record: Record, line: str, bar_step: int | None) -> None:
        values, roles = record.values, self._keys.roles(tuple(record.values))
        measured = [key for key in values if self._keys.is_measured(key)]
        if "interval" in roles and 1 <= values[roles["interval"]] < 1e9:
            self._interval = int(values[roles["interval"]])
        if not record.quoted:
            if "epoch" in roles:
                self._epoch = {roles["epoch"]: values[roles["epoch"]]}
            if "step" in roles and (measured or not _PROSE.match(line)):
                self._heading, self._under_heading = (values[roles["step"]], roles["step"]), set(measured)
        if not measured:
            return
        if "epoch" not in roles:
            values |= self._epoch
        if "step" in roles:
            self._source.add(values, record.names, loose=self._scanner.has_rewards and not record.quoted)
            return
        step, counter = None, "step"
        if bar_step is not None and not record.quoted:
            step, counter = float(bar_step), "the progress bar"
        elif self._heading and self._under_heading.isdisjoint(measured) and len(self._under_heading) < 1000:
            step, counter = self._heading
            self._under_heading.update(measured)
        if record.quoted and any(not self._keys.places(key).keys().isdisjoint(("loss", "reward")) for key in measured):
            self._progress.see_record()
        self._source.add(values, record.names, step, counter, loose=not record.quoted)


def text_of(path: Path) -> Iterator[str]:
    """A file's lines. JSON may be one line of any length, so there a long line is parted between records."""
    if path.suffix.lower() != ".json":
        yield from lines(path, errors="replace")
        return
    with open_text(path) as file:
        pending = ""
        while block := file.readline(_BLOCK):
            pending += block
            is_whole = block.endswith("\n") or len(pending) > MAX_LINE_CHARACTERS
            if end := len(pending) if is_whole else pending.rfind("},") + 1:
                yield pending[:end]
                pending = pending[end:]
        yield pending
