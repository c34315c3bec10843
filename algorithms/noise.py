import torch
from pydantic import Field
from torch import Tensor

from rlzoo import Batch, Correction


class Noise(Correction):
    """A probe that adds variance and no bias, by a Gaussian weight on each token.

    The paper does not say when the weights are drawn. Here each update draws afresh.
    """

    paper = "arXiv 2602.01103, Eq. 21"
    formula = "w = 1 + sigma z, z ~ N(0, 1)"
    base = "gspo"
    control = True
    prepare_reads_logp = False

    sigma: float = Field(default=0.2, ge=0)
    """The standard deviation of the weight."""

    def prepare(self, batch: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        # One draw for each scored token, so that padding does not shift the stream.
        draws = torch.randn(int(batch.mask.sum()), generator=generator).to(batch.old_logp)
        return {"noise": torch.zeros_like(batch.old_logp).masked_scatter(batch.mask, draws)}

    def weights(self, batch: Batch) -> Tensor:
        return 1 + self.sigma * batch.extras["noise"]
