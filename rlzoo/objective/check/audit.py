"""How far an algorithm's expected gradient is from what it should be, as mismatch and staleness rise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from torch import Tensor

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.check.expectation import Estimator, Expectation
from rlzoo.objective.check.toy import LONGEST, World
from rlzoo.objective.parts import Objective
from rlzoo.objective.spec import build, widened

SWEEPS = {
    "mismatch": [World(mismatch, 0.0) for mismatch in (0.0, 0.1, 0.2, 0.4, 0.8)],
    "staleness": [World(0.2, staleness) for staleness in (0.0, 0.005, 0.01, 0.02, 0.05)],
}
REFERENCES = {"own": "itself without mismatch", "base": "its base objective", "true": "the true gradient"}
_LENGTH_FACTOR = math.sqrt(8192 / LONGEST)
_ZERO = 1e-12


@dataclass(frozen=True)
class Bias:
    norm: float
    relative_norm: float | None
    """The norm over the reference's, where that is not zero."""
    angle_degrees: float | None
    standard_error: float | None
    """Of the relative norm, and the size that noise alone would give it. 0 where the expectation is exact."""


@dataclass(frozen=True)
class Point:
    sweep: str
    mismatch: float
    staleness: float
    bias: dict[str, Bias]
    variance: float
    base_variance: float


def _bias(blocks: Tensor, reference: Tensor) -> Bias:
    gaps, ours, theirs = blocks - reference, blocks.mean(0), reference.mean(0)
    norm, scale = float(gaps.mean(0).norm()), float(theirs.norm())
    if scale < _ZERO:
        return Bias(norm, None, None, None)
    error = math.sqrt(gaps.var(0).sum() / len(gaps)) if len(gaps) > 1 else 0.0
    # From the chord between the two directions, since acos loses small angles.
    chord = float((ours / ours.norm() - theirs / scale).norm())
    angle = math.degrees(2 * math.asin(min(1, chord / 2))) if ours.norm() > _ZERO else None
    return Bias(norm, norm / scale, angle, error / scale)


def _objective_alone(algorithm: Algorithm) -> Algorithm:
    described, own = algorithm.description, type(algorithm.objective).model_fields
    settings = {name: value for name, value in described.settings.items() if name in own}
    return build(replace(described, name=described.parts[0].name, parts=described.parts[:1], settings=settings))


def blind_spots(algorithm: Algorithm) -> list[str]:
    """What this algorithm does that the audit's figures do not show."""
    rescales = type(algorithm.objective).rescale_advantages is not Objective.rescale_advantages
    notes = {
        "Its learning rate is not in the audit, which measures only the gradient.": algorithm.scales_rate,
        "It is audited in its initial state, at step 1.": algorithm.remembers,
        "It rescales advantages over a step, and a step of the audit is one group of four.": rescales,
    }
    return [note for note, holds in notes.items() if holds]


def audit(algorithm: Algorithm, sweeps: Mapping[str, Sequence[World]] = SWEEPS) -> list[Point]:
    algorithm = widened(algorithm, _LENGTH_FACTOR)
    base = _objective_alone(algorithm) if algorithm.corrections else algorithm
    ours, theirs = Estimator(algorithm), Estimator(base)

    @cache
    def of_base(world: World) -> Expectation:
        return theirs.sampled(world) if base.prepares else theirs.exact(world)

    @cache
    def of_algorithm(world: World) -> Expectation:
        if not algorithm.corrections:
            return of_base(world)
        if not algorithm.prepares:
            return ours.exact(world)
        # The base on the same draws is a control variate: only the difference is left to chance.
        drawn, control, known = ours.sampled(world), theirs.sampled(world), of_base(world)
        variance = drawn.variance - control.variance + known.variance
        return Expectation(drawn.blocks - control.blocks + known.blocks, variance)

    def point(sweep: str, world: World) -> Point:
        found = of_algorithm(world)
        references = {
            "own": of_algorithm(World(0.0, world.staleness)).blocks,
            "base": of_base(world).blocks,
            "true": world.true_gradient[None],
        }
        bias = {name: _bias(found.blocks, reference) for name, reference in references.items()}
        return Point(sweep, world.mismatch, world.staleness, bias, found.variance, of_base(world).variance)

    return [point(sweep, world) for sweep, worlds in sweeps.items() for world in worlds]
