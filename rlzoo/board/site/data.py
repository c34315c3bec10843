"""The data script, from which the site draws curves and sets two entries side by side. Entries go by position."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from rlzoo.board.columns import COLUMN, SCORES
from rlzoo.board.figures.curve_points import mean_curve, stretches
from rlzoo.board.intervals import Differences
from rlzoo.board.site.content import Content, slug
from rlzoo.board.site.entries import Entry
from rlzoo.board.standings import Standing
from rlzoo.board.table import Table
from rlzoo.board.templates import MARK
from rlzoo.files.text import printable

_POINTS = {"accuracy": 31, "k3_kl": 40, "entropy": 40}


def _row(entry: Standing) -> dict[str, Any]:
    """Its figures are text, so that a browser cannot round them differently from the tables."""
    ends = {key: vars(entry.estimate(key)).values() for key in SCORES}
    figures = {key: [f"{value:{COLUMN[key].form}}" for value in ends[key] if value is not None] for key in SCORES}
    return figures | {"rank": entry.rank, "held": [entry.runs.held, len(entry.runs)]}


def _gap(gap: Differences) -> list[int] | None:
    """The difference in thousandths; with an interval, then its margin, and whether it leaves out 0."""
    if math.isnan(gap.value):
        return None
    return [round(1000 * gap.value), *([] if math.isnan(gap.margin) else [round(1000 * gap.margin), int(gap.is_clear)])]


def _scope(name: str, entries: Mapping[str, Standing], labels: Sequence[str]) -> dict[str, Any]:
    gaps = Differences.of([entries[label].by_seed() if label in entries else {} for label in labels])
    return {
        "name": printable(name),
        "rows": [_row(entries[label]) if label in entries else None for label in labels],
        "gaps": [[_gap(gaps.pair(one, other)) for other in range(one)] for one in range(len(labels))],
    }


def _curves(track: str, runs: Table, labels: Sequence[str]) -> dict[str, Any]:
    parts = {signal: stretches([each[signal] for each in runs.histories], most) for signal, most in _POINTS.items()}

    def curve(own: Table, signal: str) -> list[list[float]] | None:
        found = mean_curve([history[signal] for history in own.histories], parts[signal], geometric=signal == "k3_kl")
        if found is None or (signal == "k3_kl" and found.is_negligible):
            return None
        lines = (found.mean, found.low, found.high) if len(own) > 1 else (found.mean,)
        return [[float(f"{value:.3g}") for value in line] for line in lines]

    entries = map(runs.by_algorithm.get, labels)
    return {
        "id": slug(track),
        "name": printable(track),
        "steps": {signal: [(part[0] + part[-1]) / 2 for part in each] for signal, each in parts.items()},
        "last": runs[0].record.settings.steps,
        "rows": [own and {"curves": {signal: curve(own, signal) for signal in _POINTS}} for own in entries],
    }


def _caveat(entry: Entry) -> str:
    """What the board's tags say, for wherever else the entry is shown."""
    if entry.control:
        return printable(f"{entry.label} is a control, which is never ranked or meant for training.")
    if entry.widened:
        return printable(f"The bounds of {entry.label} are widened {entry.length_factor:.1f} times.")
    return ""


def data_script(content: Content, entries: Mapping[str, Entry]) -> str:
    labels = list(dict.fromkeys([*content.overall, *content.table.by_algorithm]))
    on_tracks = (_scope(content.title(track), content.results.on(track), labels) for track in content.tracks)
    data = {
        "entries": [
            {"name": printable(each), "id": slug(each), "caveat": _caveat(entries[each])}
            | {"summary": printable(entries[each].summary.replace("`", ""))}
            for each in labels
        ],
        "parts": {key: COLUMN[key].heading for key in SCORES[1:]},
        "scopes": [_scope("Overall", content.overall, labels), *on_tracks],
        "tracks": [_curves(track, runs, labels) for track, runs in content.tracks.items()],
    }
    return f"/* {MARK} */\nconst RLZOO = {json.dumps(data, separators=(',', ':'))};\n"
