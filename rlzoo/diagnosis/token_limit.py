"""Whether a run's responses were cut off by the token limit, and from when."""

from collections.abc import Sequence

import numpy as np

from rlzoo.runs.early_warning import Episode
from rlzoo.runs.history import Series

_MANY, _NEARLY_ALL = 0.3, 0.9


def token_limit(shares: Series, moves: Sequence[Episode]) -> str | None:
    """A sentence that says so, given the share of responses that are cut off at each step."""
    if not len(shares):
        return None
    opening, final = (np.median(each) for each in (shares.values[:3], shares.values[-min(shares.window, 20) :]))
    rises = [each.onset for each in moves if each.signal == "truncated"]
    if min(opening, final) >= _MANY:
        began = "from the start"
    elif rises:
        began = f"from about step {rises[-1]:.0f}"
    elif final >= _MANY:  # too slow or too late a rise to count as a move
        few = np.flatnonzero(shares.values[:-1] < _MANY / 2)
        began = f"from about step {shares.steps[few[-1] + 1]:.0f}" if len(few) else "from the start"
    else:
        return None
    share = f"nearly every response ({final:.0%}) is" if final >= _NEARLY_ALL else f"{final:.0%} of responses are"
    return f"Responses ran into the token limit {began}. At the end, {share} cut off."
