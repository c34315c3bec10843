"""Which logged key holds which quantity, by the table of names and the user's --column."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from rlzoo.diagnosis.logs.names import MEASURES, NAMES
from rlzoo.errors import UserError, unknown
from rlzoo.files.text import plain_name
from rlzoo.runs.history import SIGNALS

# Three keys of verl from which the standard deviation of rho follows exactly.
VERL_MOMENTS = ("rollout_corr/chi2_token", "rollout_corr/k3_kl", "rollout_corr/kl")
_MEASURE_OF = {key: measure for measure in MEASURES for row in NAMES.values() for key in row.get(measure, "").split()}
MISMATCH_MEASURES = {key: MEASURES[measure] for key, measure in _MEASURE_OF.items()}
OTHER_SERIES = ("loss", "staleness", "weight", "masked")
MEASURED = frozenset((*SIGNALS, *OTHER_SERIES, "chi2", "part"))
"""The quantities that make a series. The others say where a record belongs."""

_PATTERNS = [("mismatch", re.compile(re.escape(key))) for key in MISMATCH_MEASURES] + [
    (quantity, re.compile(pattern))
    for row in NAMES.values()
    for quantity, cell in row.items()
    if quantity not in MEASURES
    for pattern in cell.split()
]
_WRAPPERS = re.compile(r"^((train|data|metrics|logs?|stats|scalars|results|training_results|(actor/)?rlzoo)/)+")
# Words that make the name after them another quantity, as in "max reward" or "micro step".
_QUALIFIER = re.compile(
    r"(?<![a-z])(max|min|std|var|best|worst|total|num|per|time|timing|prompt|input|format|kl|ref|value|critic|lora|"
    r"micro|mini|inner|accumulation|warmup|every|from|sav\w+|checkpoint|eval\w*|val|valid\w+|test|config\w*|"
    r"optimization|target|the|a|of)(?![a-z])"
)


def canonical(key: str) -> str:
    name = _WRAPPERS.sub("", plain_name(key.replace(": ", "/").replace(". ", " ")))
    return re.sub(r"^(actor/)?rollout_corr(ection)?/", "rollout_corr/", name)


def _endings(key: str) -> list[str]:
    """A key that is a phrase may begin with words that are no part of the name, as in "Finished step"."""
    words = key.split()
    starts = (i for i in range(1, min(len(words), 12)) if not _QUALIFIER.search(" ".join(words[:i]).lower()))
    return [canonical(key), *(canonical(" ".join(words[start:])) for start in starts)]


def measure_of(key: str) -> str | None:
    """A key of MEASURES."""
    return next((_MEASURE_OF[name] for name in _endings(key) if name in _MEASURE_OF), None)


class Keys:
    def __init__(self, columns: Mapping[str, str] | None = None) -> None:
        """`columns` maps a signal to the user's own key for it."""
        self.columns = dict(columns or {})
        for signal in self.columns:
            if signal not in (known := ("step", "run", *SIGNALS)):
                raise UserError(f"--column takes SIGNAL=KEY. {unknown('signal', signal, known)}")
        self.places = lru_cache(maxsize=8192)(self._places)
        self.is_measured = lru_cache(maxsize=8192)(lambda key: not MEASURED.isdisjoint(self.places(key)))
        self.roles = lru_cache(maxsize=256)(self._roles)

    def _places(self, key: str) -> dict[str, int]:
        """The quantities that a key may hold, each with its place in the order of preference."""
        names, found = _endings(key), dict[str, int]()
        if named := [signal for signal, given in self.columns.items() if canonical(given) in names]:
            return {signal: names.index(canonical(self.columns[signal])) for signal in named}
        for dropped, name in enumerate(names):
            for place, (quantity, pattern) in enumerate(_PATTERNS):
                if quantity not in self.columns and pattern.fullmatch(name):
                    found.setdefault(quantity, place + len(_PATTERNS) * bool(dropped))
            if found:
                break
        return found

    def _roles(self, keys: tuple[str, ...]) -> dict[str, str]:
        """The keys that say where a record belongs."""
        return {role: key for role in ("step", "epoch", "rank", "interval") if (key := self.best(role, keys))}

    def is_wanted(self, key: str) -> bool:
        return bool(self.places(key))

    def names_a_run(self, key: str) -> bool:
        """Or the part of it, training or evaluation, that a record is about."""
        return not self.places(key).keys().isdisjoint(("run", "split"))

    def best(self, signal: str, keys: Iterable[str]) -> str | None:
        fitting = [key for key in keys if signal in self.places(key)]
        return min(fitting, key=lambda key: (self.places(key)[signal], canonical(key)), default=None)
