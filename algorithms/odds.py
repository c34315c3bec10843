from rlzoo import Advantage, Aggregation, Batch, Correction, Objective, Term, bounded_exp
from rlzoo.objective.ratios import weights_by_rho

# Added to 1 - p and 1 - q, which 32 bits cannot resolve far below it.
_FLOOR = 1e-5


class Odds(Objective):
    """Weights each token by the ratio of its odds under the learner and the sampler, capped at 1.

    A cap on p / q cuts the weight of a token that the sampler underrates, and leaves that of the other token alone.
    The two no longer cancel, so the gradient drifts. A cap on the odds cuts both alike. Where the choice is between
    two tokens, that leaves no drift, as score centering does, but from the sampled token's log-prob alone. Among
    many likely tokens some drift remains. There is no clip or mask, so nothing holds the policy near stale weights.
    """

    paper = "rlzoo itself"
    formula = "u = sg[min(1, p (1 - q) / (q (1 - p)))] A logp"
    developed_on = "standard"
    zero_advantage_is_inert = True

    advantage: Advantage = "centered"
    aggregation: Aggregation = "token-mean"

    def conflict(self, correction: Correction) -> str | None:
        return "the odds already hold rho, which would count twice" if weights_by_rho(type(correction)) else None

    def surrogate(self, batch: Batch) -> Term:
        logp, logq = batch.logp.detach(), batch.rollout_logp
        not_p, not_q = (1 - each.clamp(max=0).exp() + _FLOOR for each in (logp, logq))
        weight = (bounded_exp(logp - logq) * not_q / not_p).clamp(max=1)
        return Term(weight * batch.advantage * batch.logp, halved_fraction=weight < 0.5)
