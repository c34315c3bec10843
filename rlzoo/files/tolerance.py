"""Comparing stored figures with ones computed now."""

from collections.abc import Sequence

import numpy as np


def same_behaviour(stored: Sequence[float | None], now: Sequence[float | None]) -> bool:
    """Allowing for another CPU's rounding."""
    before, after = np.array(stored, dtype=float), np.array(now, dtype=float)
    return len(before) == len(after) and bool(np.allclose(before, after, rtol=2e-4, atol=1e-7, equal_nan=True))
