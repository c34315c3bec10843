from pydantic import Field

from rlzoo import Batch, ClippedObjective, Term


class GRPO(ClippedObjective):
    """PPO's token-level clip, on advantages normalised within each group.

    This is Eq. 2 of arXiv 2602.01103, with a mean over each response. verl and TRL default to `token-mean`.
    verl always has a dual clip of 3, and TRL adds a sequence mask at 3 when it samples with vLLM.
    """

    paper = "arXiv 2402.03300"
    formula = "u = min(r A, clip(r, 1 - eps_low, 1 + eps_high) A)"
    zero_advantage_is_inert = True

    dual_clip: float | None = Field(default=None, gt=1)
    """Where A < 0, a ratio over this gives no gradient (arXiv 1912.09729; TRL calls it `delta`)."""

    def surrogate(self, batch: Batch) -> Term:
        ratio = self.ratio(batch)
        term = self.clip(ratio, batch)
        if self.dual_clip is None:
            return term
        capped = (batch.advantage < 0) & (ratio > self.dual_clip)
        value = term.value.where(~capped, self.dual_clip * batch.advantage)
        return Term(value, **term.metrics, dual_clip_fraction=capped)
