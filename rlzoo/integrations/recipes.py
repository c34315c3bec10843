"""What `rlzoo advise` needs to know of the trainers and of each algorithm. Each package here is one trainer."""

import pkgutil
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.spec import algorithm as parse_spec

_OF_HOSTS = ("name", "version", "replay", "never_with_lag")


def _trainers() -> dict[str, ModuleType]:
    """The `recipe` module of each, which has its `HOST` and its `recipe`."""
    names = (each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.ispkg)
    return {name: import_module(f"{__package__}.{name}.recipe") for name in sorted(names, reverse=True)}


def _changes_to_grpo(algorithm: Algorithm) -> list[str]:
    """Nothing for one that has another objective, as for GRPO itself."""
    objective, *added = algorithm.parts
    if objective != "grpo":
        return []
    plain, own = parse_spec("grpo").settings, algorithm.objective.model_dump()
    changed = (f"{name}={str(value).lower()}" for name, value in own.items() if value != plain[name])
    return [*(f"add {name}" for name in added), *(f"set {setting}" for setting in changed)]


def recipes(algorithm: Algorithm) -> dict[str, Any]:
    made = {trainer: module.recipe(algorithm) for trainer, module in _trainers().items()}
    settings = algorithm.settings.items()
    return {
        "formulas": [part.formula for part in algorithm.parts.values() if part.formula],
        "thresholds": {name: value for name, value in settings if value and type(value) in (int, float)},
        "length_scaled": [name for part in algorithm.parts.values() for name in part.length_scaled],
        "changes_to_grpo": _changes_to_grpo(algorithm),
        "sums_tokens": algorithm.objective.aggregation == "seq-mean-token-sum",
        "trainers": {trainer: asdict(each) for trainer, each in made.items() if not isinstance(each, str)},
        # A refusal ends with a way round it, which would be another algorithm.
        "refused": {trainer: re.sub(r" \(.*\)$", "", each) for trainer, each in made.items() if isinstance(each, str)},
    }


def recipes_of(names: Iterable[str]) -> dict[str, Any]:
    """For those that are installed. A name is never taken for a path, which would run a file."""
    entries = {}
    for name in sorted(name for name in names if ".py" not in name):
        with suppress(UserError):
            entries[name] = recipes(parse_spec(name))
    trainers = {key: {name: getattr(each.HOST, name) for name in _OF_HOSTS} for key, each in _trainers().items()}
    return {"trainers": trainers, "entries": entries}
