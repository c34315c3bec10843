from pydantic import Field

from rlzoo import Batch, Correction, Term


class GeometricMIS(Correction):
    """Drop a response whose geometric mean of rho leaves a narrow band.

    Survivors have weight 1. `geo-mis+tis` gives them a truncated token weight, as one of verl's presets does,
    and `geo-mis+tis:is_high=none` the raw rho, as NeMo-RL and OpenRLHF do.
    """

    paper = "Liu et al. 2025, When Speed Kills Stability"
    url = "https://richardli.xyz/rl-collapse"
    formula = "w = 1 if geo_low <= exp(mean log rho) <= geo_high, else 0"
    length_scaled = ("geo_low", "geo_high")

    geo_low: float | None = Field(default=0.999, gt=0, le=1)
    """The lower end of the band. None is no bound."""
    geo_high: float | None = Field(default=1.001, ge=1)
    """Its upper end. None is no bound."""

    def widened(self, name: str, factor: float) -> float:
        return float(getattr(self, name) ** factor)

    def weights(self, batch: Batch) -> Term:
        mean = batch.response_mean(batch.log_rho).exp()
        outside = mean.clamp(self.geo_low or 0.0, self.geo_high) != mean
        return Term((~outside).to(mean.dtype), geo_masked_fraction=outside)
