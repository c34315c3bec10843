from pydantic import Field

from rlzoo import Batch, Correction, Term


class OffPolicySequenceMask(Correction):
    """Drop a response with negative advantage once the policy has drifted away from it.

    There is no agreed bound: TRL suggests 0.5 and slime defaults to 1e-4. Drift is measured from the sampler,
    as in TRL; slime measures it from the old policy.
    """

    paper = "arXiv 2512.02556"
    formula = "w = 0 if A < 0 and mean(rollout_logp - logp) > opsm_delta, else 1"

    opsm_delta: float = Field(default=0.5, ge=0)
    """The largest mean drift, in nats for each token."""

    def weights(self, batch: Batch) -> Term:
        drift = batch.response_mean(batch.rollout_logp - batch.logp)
        dropped = (batch.advantage < 0) & (drift > self.opsm_delta)
        return Term((~dropped).to(drift.dtype), opsm_masked_fraction=dropped)
