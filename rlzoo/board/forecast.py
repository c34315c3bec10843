"""Where an entry is likely to rank, from the seeds that it has run so far."""

import math
from statistics import fmean

import numpy as np

from rlzoo.board.cells import held_cell
from rlzoo.board.results import Results
from rlzoo.board.standings import Standing

_LIKELY = 1.28
"""Standard deviations that hold four cases in five."""


def forecast(entry: Standing, board: Results) -> str:
    """The rivals' runs show how lucky those seeds are, and how far an entry's own luck may take it."""
    held = ", ".join(f"{held_cell(entry.on(track).runs).text} on {track}" for track in entry.tracks)
    told, own = f"So far {entry.algorithm} held in {held}.", entry.by_seed()
    rivals = [each.by_seed() for each in board.overall.values() if each.place and each.algorithm != entry.algorithm]
    rivals = [each for each in rivals if each.keys() > own.keys()]
    if not own or len(rivals) < 2 or set(entry.tracks) != set(board.conditions):
        return f"{told} The board has too few entries with these settings to say where it may rank."
    whole = np.array([fmean(each.values()) for each in rivals])
    still_to_come = whole - [fmean(each[seed] for seed in own) for each in rivals]
    expected = fmean(own.values()) + still_to_come.mean()
    margin = _LIKELY * still_to_come.std(ddof=1) * math.sqrt(1 + 1 / len(rivals))
    best, likeliest, worst = (1 + int((whole > expected + shift).sum()) for shift in (margin, 0, -margin))
    return (
        f"{told} Its score is likely to end near {expected:.2f}, which would be number {likeliest} of "
        f"{len(rivals) + 1}, and probably from {best} to {worst}."
    )
