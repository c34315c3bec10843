"""What `rlzoo advise` needs to know of an algorithm. It is published, so that advice needs no torch."""

import re
from dataclasses import asdict
from typing import Any

from rlzoo.hosts import skyrl, slime, trl, verl
from rlzoo.objective.algorithm import Algorithm

_RECIPES = {"verl": verl.recipe, "trl": trl.recipe, "slime": slime.recipe, "skyrl": skyrl.recipe}


def recipes(algorithm: Algorithm) -> dict[str, Any]:
    made = {trainer: make(algorithm) for trainer, make in _RECIPES.items()}
    settings = algorithm.settings.items()
    return {
        "formulas": [part.formula for part in algorithm.parts.values() if part.formula],
        "thresholds": {name: value for name, value in settings if value and type(value) in (int, float)},
        "length_scaled": [name for part in algorithm.parts.values() for name in part.length_scaled],
        "developed_on": algorithm.developed_on,
        "trainers": {trainer: asdict(each) for trainer, each in made.items() if not isinstance(each, str)},
        # A refusal ends with a way round it, which would be another algorithm.
        "refused": {trainer: re.sub(r" \(.*\)$", "", each) for trainer, each in made.items() if isinstance(each, str)},
    }
