"""Least squares for an outcome of runs on their recipes' ingredients."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.formula.api import ols
from statsmodels.stats.multitest import multipletests
from statsmodels.tools.sm_exceptions import SingularMatrixWarning

from experiments.recipes import CHOICES, Recipe
from rlzoo.board.intervals import ALPHA, Estimate
from rlzoo.runs.history import Floats

FOLDS = 5
CHANGES = [(name, choice) for name, choices in CHOICES.items() for choice in choices[1:]]
"""Every way to change one ingredient of GRPO."""


def _frame(recipes: Sequence[Recipe]) -> pd.DataFrame:
    return pd.DataFrame(recipes).astype({name: pd.CategoricalDtype(choices) for name, choices in CHOICES.items()})


@dataclass(frozen=True)
class Effects:
    recipes: Sequence[Recipe]
    outcomes: Floats

    def _fit(self, interactions: Sequence[str] = (), **how: Any) -> Any:
        data = _frame(self.recipes).assign(outcome=self.outcomes)
        # No recipe has both score centering and a response's weight, so their interaction lacks one cell.
        with warnings.catch_warnings(action="ignore", category=SingularMatrixWarning):
            return ols(f"outcome ~ {' + '.join([*CHOICES, *interactions])}", data).fit(**how)

    @cached_property
    def of_changes(self) -> list[Estimate]:
        """In the order of `CHANGES`. The intervals allow for some recipes scattering more than others."""
        fit = self._fit(cov_type="HC3", use_t=True)
        terms, ends = [f"{name}[T.{choice}]" for name, choice in CHANGES], fit.conf_int(ALPHA)
        return [Estimate(float(fit.params[term]), *map(float, ends.loc[term])) for term in terms]

    @cached_property
    def interactions(self) -> dict[str, float]:
        """Those that pass an F-test with Holm's correction, each with the share of the variance that it adds."""
        alone = self._fit()
        fits = {term: self._fit([term]) for term in map(":".join, combinations(CHOICES, 2))}
        passes, *_ = multipletests([fit.compare_f_test(alone)[1] for fit in fits.values()], ALPHA, "holm")
        return {
            term: fit.rsquared - alone.rsquared for (term, fit), kept in zip(fits.items(), passes, strict=True) if kept
        }

    def predict(self, recipes: Sequence[Recipe]) -> Floats:
        return self._fit(list(self.interactions)).predict(_frame(recipes)).to_numpy()

    def _misses(self) -> Iterator[Floats]:
        recipes, folds = pd.Series(self.recipes), np.arange(len(self.recipes)) % FOLDS
        for fold in range(FOLDS):
            seen = folds != fold
            yield self.outcomes[~seen] - Effects(list(recipes[seen]), self.outcomes[seen]).predict(list(recipes[~seen]))

    def variance_foretold(self) -> float:
        """The share of it, when each fifth of the runs is predicted from the rest. Interactions are chosen anew."""
        return float(1 - np.mean(np.concatenate([*self._misses()]) ** 2) / self.outcomes.var())
