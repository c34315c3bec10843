"""A track's table in a suite file: how it differs, what it stands for, and whose set-up it resembles."""

from typing import Any

from pydantic import Field, JsonValue, model_validator

from rlzoo.engine.settings import Track
from rlzoo.settings import Settings


class About(Settings):
    """What the board says of a track. None of it changes a run."""

    title: str = ""
    """Its heading on the site. By default, its name."""
    description: str = ""
    """What it stands for, in words that can follow "under", such as "an fp8 or int8 sampler"."""
    scored: bool = True
    """Whether it is a condition, which counts in the overall score. Other tracks run only when they are named."""


class Matches(Settings):
    """A set-up matches if any of these holds."""

    sampler: tuple[str, ...] = ()
    lag: int | None = None
    updates: int | None = None


class SuiteTrack(About, Track):
    optimiser: dict[str, JsonValue] = Field(default_factory=dict)
    """Settings of the optimiser that differ on this track."""
    rollout: dict[str, JsonValue] = Field(default_factory=dict)
    """Likewise, those of the rollout."""
    vllm: dict[str, JsonValue] = Field(default_factory=dict)
    """Likewise, those of vLLM."""
    step_share: float = Field(default=1.0, gt=0, le=1)
    """The share of the suite's steps that a run on it makes. Evaluations come that much closer together."""
    matches: Matches = Matches()
    """For `rlzoo advise`: the `sampler` formats, and the least `lag` or `updates`, of the set-ups it stands for."""
    opening: dict[str, float] = Field(default_factory=dict)
    """Its mismatch before any training, by measure. `advise` matches a log with it, and `preflight` checks its k3."""
    copies: str | None = None
    """The set-up of `rlzoo large-runs` whose protocol it follows. `rlzoo bench` prints that outcome beside its own."""

    @model_validator(mode="before")
    @classmethod
    def _from_plain_track(cls, values: Any) -> Any:
        return values.model_dump() if isinstance(values, Track) else values

    @property
    def about(self) -> About:
        return About(**self.model_dump(include=set(About.model_fields)))

    @property
    def sampler(self) -> Track:
        return Track(**self.model_dump(include=set(Track.model_fields)))
