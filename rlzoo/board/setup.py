"""How a user trains, and which of the benchmark's conditions that resembles. The suite's file has the rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rlzoo.runs.suite import STANDARD, Suite, shipped_suite
from rlzoo.runs.tracks import Matches

Sampler = Literal["bf16", "fp8", "int8", "int4"]
_NEAR, _FAR = 0.75, 2
"""A user's opening mismatch over a condition's, as a ratio of spreads."""


def standard() -> Suite:
    suite = shipped_suite(STANDARD)
    assert suite
    return suite


class Opening(NamedTuple):
    """The gap between sampler and learner, as a log's first steps or a dump show it."""

    measure: str
    """A key of `rlzoo.discrepancy`."""
    value: float
    named: str
    """What the user's file calls it."""

    @property
    def ours(self) -> dict[str, float]:
        return {name: each.opening[self.measure] for name, each in standard().tracks.items() if each.opening}

    def _over(self, condition: str) -> float:
        """As a ratio of spreads, for k3 grows as the square of the others."""
        return (max(self.value, 1e-12) / self.ours[condition]) ** (0.5 if self.measure == "k3_kl" else 1)

    def reaches(self, condition: str) -> bool:
        return condition in self.ours and self._over(condition) >= _NEAR

    @property
    def placed(self) -> str:
        sizes = {name: "like theirs, or worse" if self.reaches(name) else "milder" for name in self.ours}
        told = (
            f"Our runs on {name} open at {self.ours[name]:.2g}, so yours is {size}." for name, size in sizes.items()
        )
        return " ".join([f"Your {self.named} is {self.value:.2g}.", *told])

    @property
    def is_too_large(self) -> bool:
        """For a working engine."""
        return all(self._over(name) > _FAR for name in self.ours)

    def outside(self) -> Iterator[str]:
        if self.is_too_large:
            yield "Your mismatch is far larger than any that we tested. `rlzoo inspect` looks for a fault behind it."


@dataclass(frozen=True)
class Setup:
    """None is unknown."""

    sampler: Sampler | None = None
    lag: int | None = None
    """Steps by which the sampler's weights are behind."""
    updates: int | None = None
    """On each rollout."""
    tokens: int | None = None
    """In a response."""
    trainer: str | None = None
    opening: Opening | None = None
    doubts: tuple[str, ...] = ()
    """What the user's file shows that no choice of algorithm answers."""
    first: str = ""
    """What to see to before changing the algorithm, or instead."""
    moe: bool = False
    """Whether the model is known to be a mixture of experts."""
    keep_grpo: bool = False
    """Whether the user asks for the smallest change to GRPO, in place of the best entry."""

    @property
    def conditions(self) -> list[str]:
        """The first condition stands for whatever matches no other. A named sampler counts for more than a log."""
        first, *others = standard().conditions
        measured = [name for name in others if self.opening and not self.sampler and self.opening.reaches(name)]
        return [name for name in others if name in measured or self._fits(standard().tracks[name].matches)] or [first]

    def _fits(self, matches: Matches) -> bool:
        amounts = ((self.lag, matches.lag), (self.updates, matches.updates))
        return self.sampler in matches.sampler or any(own and least and own >= least for own, least in amounts)

    def outside(self) -> Iterator[str]:
        """How the run differs from everything that the suite tests."""
        yield from self.opening.outside() if self.opening else ()
        if self.sampler == "int4":
            yield "No condition has an error as large as a 4-bit sampler's. The nearest is that of fp8 and int8."
        tested = [standard().run_settings(name, 0) for name in standard().conditions]
        oldest = max((each.sampler.staleness + 1) * each.optimiser.updates - 1 for each in tested if each.sampler.lag)
        if (age := (self.lag or 0) * (self.updates or 1)) > oldest:
            yield f"Your sampler's weights are {age:,} updates old, and ours were at most {oldest}."
        if (self.updates or 1) > (most := max(each.optimiser.updates for each in tested)):
            yield f"You make {self.updates:,} updates on each rollout, and we made at most {most}."
        if (self.tokens or 0) > (limit := standard().rollout.max_tokens):
            yield (
                f"Our responses have at most {limit} tokens, and yours have {self.tokens:,}, "
                "which is harder on weights and masks of whole responses."
            )
        yield "Our model is tiny and its responses are short, so take this as the first thing to try."
