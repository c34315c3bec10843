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

_TESTS = (openings, phenomenon, pairs, holding, lasting)
_QUESTIONS = (claims, dense_growth, accounts, rescue, foretelling, own_objective)
_OF_LADDER = (base_rate, separation, order, real_mismatch, bias)
STUDIES = {study.name: study for module in (*_TESTS, *_QUESTIONS, *_OF_LADDER) for study in module.STUDIES}
