"""The lines that make one trainer run one algorithm."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.importance import ImportanceWeight
from rlzoo.objective.needs import has_plain_advantages
from rlzoo.objective.spec import algorithm as parse_spec

Config = dict[str, Any]
NO_BOUND = 1e9
"""For a trainer that has no way to switch a bound off. Trainers cap a ratio at exp(20), which is less."""
GROUP_SIZE = 8


@dataclass(frozen=True)
class Recipe:
    native: bool
    """Whether it needs no plug-in."""
    config: Config
    """By the trainer's own keys."""
    paste: str
    note: str
    """Where the lines go."""
    not_with_lag: str = ""
    """Why the trainer's asynchronous mode refuses them, if it does."""


class Plain(NamedTuple):
    """An algorithm of the shape that trainers have themselves: a loss, and at most one importance weight."""

    loss: str
    settings: Mapping[str, Any]
    weight: ImportanceWeight | None


def as_plain(algorithm: Algorithm) -> Plain | None:
    (loss, _), *others = algorithm.parts.items()
    settings, weight = algorithm.settings, others[0][1] if others else None
    if others[1:] or not isinstance(weight, ImportanceWeight | None) or algorithm.scales_rate:
        return None
    if algorithm.needs_ref_logp or settings.get("anchor", "old") != "old" or not has_group_advantages(algorithm):
        return None
    # Dr. GRPO is GRPO with other defaults, and those are among the settings.
    return Plain("grpo" if loss == "dr-grpo" else loss, settings, weight)


def has_group_advantages(algorithm: Algorithm) -> bool:
    """Whether a trainer's own estimator gives them."""
    kind = algorithm.objective.advantage
    return kind in ("grpo", "centered") and has_plain_advantages(algorithm, kind)


def with_setting(algorithm: Algorithm, setting: str) -> Algorithm:
    return parse_spec(f"{algorithm.name}{',' if ':' in algorithm.name else ':'}{setting}")


def shell_lines(lines: Iterable[Iterable[str]]) -> str:
    return " \\\n".join(map(shlex.join, lines))
