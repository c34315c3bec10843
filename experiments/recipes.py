"""The algorithms that can be made of five ingredients, and which of them the study `ingredients` runs."""

import random
from itertools import product
from typing import NamedTuple

CHOICES = {
    "advantage": ("normalised", "centred"),
    "aggregation": ("by response", "by token"),
    "weight": ("none", "capped", "uncapped", "token mask", "response"),
    "centering": ("off", "on"),
    "region": ("ppo", "none", "ppo-sampler", "gspo", "dppo", "kl"),
}
"""GRPO's come first."""
FIRST_SEED = 100
_CORRECTIONS = {"none": "", "capped": "+tis", "uncapped": "+tis", "token mask": "+icepop", "response": "+mis"}


class Recipe(NamedTuple):
    """By default, GRPO."""

    advantage: str = "normalised"
    aggregation: str = "by response"
    weight: str = "none"
    centering: str = "off"
    region: str = "ppo"

    @property
    def spec(self) -> str:
        centres, borrows = self.centering == "on", self.region != "none"
        settings = [
            f"advantage={'grpo' if self.advantage == 'normalised' else 'centered'}",
            f"aggregation={'token-mean' if self.aggregation == 'by token' else 'seq-mean-token-mean'}",
            *["eps_low=none", "eps_high=none"] * (not centres),
            *["is_high=none"] * (self.weight == "uncapped"),
            *[f"region={self.region}"] * borrows,
        ]
        parts = ("score-centering" if centres else "grpo") + _CORRECTIONS[self.weight] + "+trust" * borrows
        return f"{parts}:{','.join(settings)}"

    def changes_from(self, other: "Recipe") -> list[str]:
        return [f"{name}: {own}" for name, own, theirs in zip(CHOICES, self, other, strict=True) if own != theirs]

    @property
    def needs_only_the_sampled_token(self) -> bool:
        return self.centering == "off" and self.region != "kl"


GRPO = Recipe()
_WEIGHTINGS = [each for each in product(CHOICES["centering"], CHOICES["weight"]) if each != ("on", "response")]
"""Score centering takes its expectation at each token, so a response's weight cannot go with it."""
EVERY_RECIPE = [
    Recipe(advantage, aggregation, weight, centering, region)
    for (centering, weight), advantage, aggregation, region in product(
        _WEIGHTINGS, CHOICES["advantage"], CHOICES["aggregation"], CHOICES["region"]
    )
]


def design(condition: int) -> dict[int, Recipe]:
    """Two thirds of the recipes, by seed. Each choice of the other four ingredients meets four regions of six."""

    def is_run(recipe: Recipe) -> bool:
        advantage, aggregation, _, _, region = (CHOICES[name].index(own) for name, own in recipe._asdict().items())
        weighting = _WEIGHTINGS.index((recipe.centering, recipe.weight))
        return (weighting + advantage + 2 * aggregation + region + condition) % 3 > 0

    chosen = list(filter(is_run, EVERY_RECIPE))
    random.Random(condition).shuffle(chosen)
    return dict(enumerate(chosen, FIRST_SEED))


_BY_TOKEN, _AS_SOURCES = Recipe("centred", "by token", region="none"), "advantage=centered,aggregation=token-mean"
NEAREST = {
    "grpo": GRPO,
    "tis": Recipe(weight="capped"),
    "icepop": Recipe(weight="token mask"),
    "mis": Recipe(weight="response"),
    "gspo": Recipe(region="gspo"),
    "gspo+tis": Recipe(weight="capped", region="gspo"),
    "grpo:anchor=rollout": Recipe(weight="uncapped", region="ppo-sampler"),
    "pg": Recipe(region="none"),
    "pg+tis:is_high=none": Recipe(weight="uncapped", region="none"),
    "minirl": _BY_TOKEN._replace(weight="capped", region="ppo"),
    "dppo-tv": _BY_TOKEN._replace(weight="capped", region="dppo"),
    "score-centering": _BY_TOKEN._replace(centering="on"),
    "score-centering+tis": _BY_TOKEN._replace(centering="on", weight="capped"),
    "score-centering+icepop": _BY_TOKEN._replace(centering="on", weight="token mask"),
    "sc-kl-mask": _BY_TOKEN._replace(centering="on", region="kl"),
    f"grpo:{_AS_SOURCES}": _BY_TOKEN._replace(region="ppo"),
    f"pg:{_AS_SOURCES}": _BY_TOKEN,
    f"pg+tis:{_AS_SOURCES}": _BY_TOKEN._replace(weight="capped"),
    f"pg+tis:{_AS_SOURCES},is_high=none": _BY_TOKEN._replace(weight="uncapped"),
    f"pg+icepop:{_AS_SOURCES}": _BY_TOKEN._replace(weight="token mask"),
    "dppo-tv:delta_low=0.2,delta_high=0.2,cap=1e9,aggregation=token-mean": _BY_TOKEN._replace(
        weight="uncapped", region="dppo"
    ),
}
"""The recipe closest to an entry of the board or a method of a large run. They may differ in a bound or a scale."""
