"""Every study by name."""

from rlzoo.studies import (
    accounts,
    base_rate,
    bias,
    dense_growth,
    foretelling,
    holding,
    lasting,
    openings,
    order,
    own_objective,
    pairs,
    phenomenon,
    real_mismatch,
    rescue,
    separation,
)
from rlzoo.studies.claims import study as claims

_OF_STANDARD = (openings, phenomenon, pairs, holding, lasting, accounts, rescue, foretelling, own_objective)
_OF_LADDER = (claims, base_rate, separation, order, dense_growth, real_mismatch, bias)
STUDIES = {study.name: study for module in (*_OF_STANDARD, *_OF_LADDER) for study in module.STUDIES}
