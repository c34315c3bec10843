from typing import Literal

from pydantic import Field
from rlzoo.algorithms.dppo_tv import DPPOTV
from rlzoo.algorithms.grpo import GRPO
from rlzoo.algorithms.gspo import GSPO
from rlzoo.algorithms.sc_kl_mask import ScoreCenteringKLMask

from rlzoo import Batch, Correction, Objective, Term

_LENDERS: dict[str, tuple[Objective, tuple[str, ...]]] = {
    "ppo": (GRPO(), ("eps_low", "eps_high")),
    "ppo-sampler": (GRPO(anchor="rollout"), ("eps_low", "eps_high")),
    "gspo": (GSPO(), ("eps_low", "eps_high")),
    "dppo": (DPPOTV(), ("delta_low", "delta_high")),
    "kl": (ScoreCenteringKLMask(), ("max_kl",)),
}


class TrustRegion(Correction):
    """Drops the tokens that another algorithm's trust region would, so that any objective can borrow that region.

    It lends only the mask, and neither a ratio nor a weight. An objective keeps its own clip as well, unless you
    remove that: `grpo+tis+trust:eps_low=none,eps_high=none` is TIS with DPPO's region in place of PPO's.
    Dropped tokens stay in the divisor.
    """

    paper = "Each region is that of an algorithm of the zoo"
    formula = "w = 0 where the region's own algorithm gives no gradient, else 1"
    length_scaled = ("region_scale",)

    region: Literal["ppo", "ppo-sampler", "gspo", "dppo", "kl"] = "dppo"
    """That of `grpo`, `grpo:anchor=rollout`, `gspo`, `dppo-tv` or `sc-kl-mask`."""
    region_scale: float = Field(default=1.0, gt=0)
    """Multiplies that algorithm's default bounds."""

    def widened(self, name: str, factor: float) -> float:
        return super().widened(name, factor if _LENDERS[self.region][0].length_scaled else 1)

    def needs_top_logprobs(self) -> int:
        return _LENDERS[self.region][0].needs_top_logprobs()

    def weights(self, batch: Batch) -> Term:
        lender, bounds = _LENDERS[self.region]
        lender = lender.model_copy(update={name: getattr(lender, name) * self.region_scale for name in bounds})
        outside = Term.of(lender.surrogate(batch)).metrics["clip_fraction"]
        return Term((~outside).to(batch.logp.dtype), outside_region_fraction=outside)
