"""A suite's fixed reference points. With them, a new entry never changes an old score."""

from typing import Self

from pydantic import Field, model_validator

from rlzoo.settings import Settings


class References(Settings):
    rise_worst: float = Field(default=40.0, gt=1)
    """Growth scores 0 at the rate that would raise k3 by this factor over the whole run."""
    accuracy_worst: float = Field(default=0.0, ge=0)
    """The accuracy that is a gain of 0. If this is 0, it is each run's own start."""
    accuracy_best: float = Field(default=1.0, le=1)
    """The accuracy that is a gain of 1."""
    attainable_gain: float | None = Field(default=None, gt=0, le=1)
    """In place of those two: a run's own start is a gain of 0, and this much more is a gain of 1."""
    learning_margin: float = Field(default=0.05, ge=0)
    """How far above its start a run's best accuracy must be for it to score at all."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.accuracy_worst >= self.accuracy_best:
            raise ValueError("accuracy_worst must be under accuracy_best")
        return self

    def floor(self, start: float) -> float:
        """The accuracy that is a gain of 0, in a run that starts at `start`."""
        return start if self.attainable_gain else self.accuracy_worst or start

    def gain(self, accuracy: float, start: float) -> float:
        span = self.attainable_gain or self.accuracy_best - self.floor(start)
        return min(1.0, max(0.0, (accuracy - self.floor(start)) / span)) if span > 0 else 0.0
