"""Which entries a plot shows when there are too many for all."""

from rlzoo.board.table import Table
from rlzoo.runs.suite import CORE_ALGORITHMS

_USUAL_PAIR = ("grpo", "tis")


def featured(runs: Table, most: int = len(CORE_ALGORITHMS)) -> list[str]:
    """Among many, the one that people start from and its usual remedy."""
    labels = sorted(runs.by_algorithm)
    return labels if len(labels) <= most else sorted(labels, key=lambda label: label not in _USUAL_PAIR)[:2]
