from rlzoo import Batch, RateRule


class Frozen(RateRule):
    """A policy that never moves, to show what a benchmark gives for doing nothing."""

    formula = "rate times 0"
    control = True
    prepare_reads_logp = False

    def rate_scale(self, batch: Batch) -> float:
        return 0.0
