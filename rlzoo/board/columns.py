"""The figures of the board. Every table, download, plot and comparison takes its columns from this list."""

import math
from typing import NamedTuple


class Column(NamedTuple):
    key: str
    """An attribute of a run's `RunScores` or `Row`."""
    heading: str
    form: str = ".2f"
    limits: tuple[float, float] = (0, 1)
    lower_is_better: bool = False
    optional: bool = False
    """Only some runs have it. It is a mean over those, is shown only where there are any, and decides nothing."""


COLUMNS = (
    Column("score", "Score"),
    Column("accuracy", "Accuracy"),
    Column("second_accuracy", "Second accuracy", optional=True),
    Column("growth", "Growth", "z.2f", (-math.inf, math.inf), lower_is_better=True),
    Column("entropy_stability", "Entropy stability"),
    Column("sampling", "Tokens sampled", ".1f", (1, math.inf), lower_is_better=True, optional=True),
)
COLUMN = {column.key: column for column in COLUMNS}
SCORES = tuple(column.key for column in COLUMNS if not column.optional)
