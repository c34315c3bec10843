"""RLVR algorithms behind one interface. Names load on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlzoo.errors import UserError as UserError

if TYPE_CHECKING:
    from rlzoo.api.benchmark import run_benchmark as run_benchmark
    from rlzoo.api.loading import load_results as load_results
    from rlzoo.api.sweeping import sweep as sweep
    from rlzoo.api.training import Run as Run
    from rlzoo.api.training import train as train
    from rlzoo.board.large_runs import large_runs as large_runs
    from rlzoo.board.published import published as published
    from rlzoo.board.results import Results as Results
    from rlzoo.diagnosis.logs.diagnosing import diagnose as diagnose
    from rlzoo.objective.advantages import Advantage as Advantage
    from rlzoo.objective.aggregation import Aggregation as Aggregation
    from rlzoo.objective.algorithm import Algorithm as Algorithm
    from rlzoo.objective.algorithm import Loss as Loss
    from rlzoo.objective.batch import Batch as Batch
    from rlzoo.objective.batch import Totals as Totals
    from rlzoo.objective.batch import bounded_exp as bounded_exp
    from rlzoo.objective.discrepancy import discrepancy as discrepancy
    from rlzoo.objective.importance import ImportanceWeight as ImportanceWeight
    from rlzoo.objective.parts import Correction as Correction
    from rlzoo.objective.parts import Objective as Objective
    from rlzoo.objective.parts import RateRule as RateRule
    from rlzoo.objective.parts import State as State
    from rlzoo.objective.parts import Term as Term
    from rlzoo.objective.ratios import ClippedObjective as ClippedObjective
    from rlzoo.objective.ratios import RatioObjective as RatioObjective
    from rlzoo.objective.spec import algorithm as algorithm
    from rlzoo.tasks.grading.grader import grade as grade

__version__ = "0.3.0"

_EXPORTS = {
    "diagnosis.logs.diagnosing": ["diagnose"],
    "api.benchmark": ["run_benchmark"],
    "api.loading": ["load_results"],
    "api.sweeping": ["sweep"],
    "api.training": ["Run", "train"],
    "objective.advantages": ["Advantage"],
    "objective.aggregation": ["Aggregation"],
    "objective.algorithm": ["Algorithm", "Loss"],
    "objective.batch": ["Batch", "Totals", "bounded_exp"],
    "objective.discrepancy": ["discrepancy"],
    "objective.importance": ["ImportanceWeight"],
    "objective.parts": ["Correction", "Objective", "RateRule", "State", "Term"],
    "objective.ratios": ["ClippedObjective", "RatioObjective"],
    "objective.spec": ["algorithm"],
    "tasks.grading.grader": ["grade"],
    "board.large_runs": ["large_runs"],
    "board.results": ["Results"],
    "board.published": ["published"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = ["UserError"]
__all__ += _HOME


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'rlzoo' has no attribute {name!r}")
    return getattr(import_module(f"rlzoo.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
