"""What `rlzoo advise` would print for each entry of `standard`, if it led the board."""

import rlzoo
from rlzoo.integrations.recipes import recipes
from rlzoo.runs.suite import load_suite

# Beside the entries, forms that reach the settings which no entry has. Narrow bounds act on a small batch.
_OTHERS = (
    "gspo+tis:eps_low=0.05,eps_high=0.1,is_high=1.3",
    "gspo+mis:eps_low=0.05,eps_high=0.1",
    "icepop:is_low=0.7,is_high=1.5,aggregation=token-mean",
    "tis:is_level=sequence,advantage=centered,dual_clip=1.2",
    "tis:is_low=0.8",
    "cispo+tis:w_high=1.1",
)
# The usual band of geo-mis would mask this whole batch.
_ENTRIES = (spec + ":geo_low=0.9,geo_high=1.1" * ("geo-mis" in spec) for spec in load_suite("standard").algorithms)
_ALGORITHMS = map(rlzoo.algorithm, (*_ENTRIES, *_OTHERS))
_KNOWN = {each.name: recipes(each) for each in _ALGORITHMS if not each.is_control}


def advised(trainer, native):
    found = {spec: known["trainers"].get(trainer) for spec, known in _KNOWN.items()}
    return {spec: recipe for spec, recipe in found.items() if recipe and recipe["native"] == native}
