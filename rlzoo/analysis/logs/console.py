"""Console logs and JSON Lines: verl's `step:1 - key:value`, and the dicts that TRL, slime and others print."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from rlzoo.analysis.logs.collector import Collector
from rlzoo.analysis.logs.keys import Keys
from rlzoo.files.text import lines

_WRAPPER = r"""(?:(?:np|numpy)\.\w+\(|tensor\()?['"]?"""
_NUMBER = _WRAPPER + r"""([-+]?(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?))"""
_VERL_START = re.compile(r"(?<![\w/])step: ?(\d+) - ", re.IGNORECASE)
_VERL_VALUE = re.compile(_NUMBER + r"\)?", re.IGNORECASE)
# The delimiter that must follow a value drops one that was cut short.
_DICT_VALUE = re.compile(r"\s*" + _NUMBER + r"""['"]?\s*[,})]""", re.IGNORECASE)
_DICT_KEY = re.compile(r"""['"]([^'"]{1,200})['"]\s*:""")
_STEP_BEFORE_DICT = re.compile(r"\b(?:step|rollout) (\d+): *$", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PROGRESS = re.compile(r"\| *(\d+)/(\d+) \[")
_CAPTURE_LIMIT = 4096  # W&B cuts the console lines that it captures here


def read_console(path: Path, name: str, keys: Keys) -> Collector:
    collector, progress, verl = Collector(name, keys), _Progress(), _VerlLines(keys)
    for raw in lines(path):
        line = _COLOUR.sub("", raw) if "\x1b" in raw else raw
        if "/" in line and (bar := _PROGRESS.search(line)):
            progress.see(int(bar[1]), int(bar[2]))
        if " - " in line and (start := _VERL_START.search(line)):
            whole = raw.endswith("\n") and len(raw.rstrip("\n")) != _CAPTURE_LIMIT
            collector.add(verl.parse(line[start.end() :], int(start[1]), whole), int(start[1]))
        elif (brace := line.find("{")) >= 0:
            values = (
                (key[1], _DICT_VALUE.match(line, key.end()))
                for key in _DICT_KEY.finditer(line, brace)
                if keys.is_wanted(key[1])
            )
            record = {key: float(value[1].replace(",", ".")) for key, value in values if value}
            before = _STEP_BEFORE_DICT.search(line, max(0, brace - 40), brace)
            collector.add(record, int(before[1]) if before else None)
    for step, key, value in verl.vindicated():
        collector.add({key: value}, step)
    collector.steps_per_record = progress.steps_per_record(collector.records)
    return collector


class _VerlLines:
    """Nothing closes a verl line, so its last value is trusted only if lines usually end with that key."""

    _USUAL = 3

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._inner: set[str] = set()
        self._endings: dict[str, list[tuple[int, str, float]]] = {}

    def parse(self, text: str, step: int, whole: bool) -> dict[str, float]:
        record, pairs = {}, text.split(" - ")
        for index, pair in enumerate(pairs, 1):
            key, _, written = pair.rpartition(":")
            if not self._keys.is_wanted(key) or not (found := _VERL_VALUE.fullmatch(written.strip())):
                continue
            value = float(found[1].replace(",", "."))
            if index < len(pairs):
                self._inner.add(key)
            elif not whole:
                continue
            elif len(self._endings.setdefault(key, [])) < self._USUAL:
                self._endings[key].append((step, key, value))
                continue
            record[key] = value
        return record

    def vindicated(self) -> list[tuple[int, str, float]]:
        usual = (held for key, held in self._endings.items() if key not in self._inner or len(held) == self._USUAL)
        return [each for held in usual for each in held]


class _Progress:
    """Records arrive in bursts, so the bar beside one gives the wrong step. Its redraws give the interval."""

    def __init__(self) -> None:
        self._total = self._step = 0
        self._redrawn: list[int] = []

    def see(self, step: int, total: int) -> None:
        if total > self._total:
            self._total, self._step, self._redrawn = total, 0, []
        if total == self._total:
            if step == self._step and step not in self._redrawn[-1:] and len(self._redrawn) < 1000:
                self._redrawn.append(step)
            self._step = step

    def steps_per_record(self, records: int) -> int:
        gaps = Counter(later - earlier for earlier, later in pairwise(self._redrawn) if later > earlier)
        for gap, count in gaps.most_common(1):
            if count >= 3 and gap * records <= self._total + gap:
                return gap
        return max(1, round(self._step / max(records, 1)))
