from pydantic import Field

from rlzoo import Batch, RateRule


class Slow(RateRule):
    """A tenth of the learning rate, to show how much stability comes from small steps alone."""

    formula = "rate times rate_factor"
    control = True
    prepare_reads_logp = False

    rate_factor: float = Field(default=0.1, gt=0, le=1)
    """The share of the learning rate."""

    def rate_scale(self, batch: Batch) -> float:
        return self.rate_factor
