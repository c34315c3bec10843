"""The parts that algorithms are made of: an objective, corrections that weight its tokens, and rules for the rate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlzoo.objective.advantages import Advantage, group_advantages
from rlzoo.objective.aggregation import Aggregation
from rlzoo.objective.batch import Batch
from rlzoo.settings import Settings

State = dict[str, Any]


class NoTermError(TypeError):
    """A surrogate or a weight returned something else."""


class Term:
    """A value for each token, with any per-token metrics to log: `Term(value, clip_fraction=clipped)`."""

    def __init__(self, value: Tensor, **metrics: Tensor) -> None:
        self.value, self.metrics = value, metrics

    @classmethod
    def of(cls, result: "Tensor | Term") -> "Term":
        term = result if isinstance(result, Term) else cls(result)
        for value in (term.value, *term.metrics.values()):
            if not isinstance(value, Tensor):
                raise NoTermError(f"A surrogate or a weight must be a tensor or a Term, not {type(value).__name__}.")
        return term


class Part(Settings, ABC):
    """Fields are the settings. The docstring's first line is the summary, and the rest are notes."""

    paper: ClassVar[str] = ""
    url: ClassVar[str] = ""
    """Where to read `paper`, if that names no arXiv number."""
    formula: ClassVar[str] = ""
    length_scaled: ClassVar[tuple[str, ...]] = ()
    """Settings that bound a per-response mean, which a suite of short responses widens."""
    prepare_reads_logp: ClassVar[bool] = True
    """False spares the learner a pass before `prepare` and `rate_scale`, whose `logp` is then `old_logp`."""
    needs_entropy: ClassVar[bool] = False
    """True puts `batch.entropy` into the batch."""
    needs_age: ClassVar[bool] = False
    """True if it reads `batch.age`, so that a trainer which cannot give that refuses it."""
    control: ClassVar[bool] = False
    """True for what tests the benchmark and is not meant for use. It is shown, and never ranked."""
    developed_on: ClassVar[str] = ""
    """The suite whose results shaped it, which gives it an edge there. Its rows say so."""

    def initial_state(self) -> State:
        """What to remember between steps, as a dict of JSON values. It arrives in `batch.state`."""
        return {}

    def next_state(self, state: State, metrics: Mapping[str, Any]) -> State:
        """Called after each rollout step, with that step's metrics of training. No held-out result is among them."""
        return state

    def rate_scale(self, batch: Batch) -> float | Tensor:
        """Multiplies the learning rate of one update. It sees the whole mini-batch, without gradient."""
        return 1.0

    def prepare(self, batch: Batch, generator: torch.Generator) -> dict[str, Tensor]:
        """Draw or rank over the whole mini-batch, without gradient. The results arrive in `batch.extras`."""
        return {}

    def needs_top_logprobs(self) -> int:
        """How many of the sampler's likeliest tokens the batch must carry."""
        return 0

    def widened(self, name: str, factor: float) -> float:
        """The value of a `length_scaled` setting where the mean that it bounds spreads `factor` times wider."""
        return float(getattr(self, name) * factor)


class Correction(Part):
    """Weights each token of any objective. The weight never carries a gradient."""

    base: ClassVar[str] = "grpo"
    """The objective that it runs on when it stands alone."""

    @abstractmethod
    def weights(self, batch: Batch) -> Tensor | Term:
        """[seq, tok], or [seq, 1] for a whole response."""


class RateRule(Part):
    """Changes the learning rate of any objective, and leaves its loss alone."""

    base: ClassVar[str] = "grpo"
    """The objective that it runs on when it stands alone."""

    @abstractmethod
    def rate_scale(self, batch: Batch) -> float | Tensor:
        """Multiplies the learning rate of one update."""


class Objective(Part):
    """loss = -aggregate(weight * surrogate), plus the optional KL term."""

    advantage: Advantage = "grpo"
    """How a group's rewards become advantages."""
    aggregation: Aggregation = "seq-mean-token-mean"
    """How token terms are averaged."""
    norm_length: int | None = Field(default=None, ge=1)
    """The divisor of `seq-mean-token-sum-norm`; by default the generation limit."""
    kl_beta: float = Field(default=0.0, ge=0)
    """Weight of the k3 penalty towards the base model."""
    kl_ratio_weighted: bool = False
    """Multiply each KL term by the update ratio (arXiv 2512.02556)."""

    zero_advantage_is_inert: ClassVar[bool] = False
    """True promises that `logp` has no effect where A = 0, so that the learner may skip such responses."""

    @model_validator(mode="after")
    def _no_idle_settings(self) -> Self:
        if self.norm_length is not None and self.aggregation != "seq-mean-token-sum-norm":
            raise ValueError("norm_length has no effect unless aggregation is seq-mean-token-sum-norm")
        if self.kl_ratio_weighted and not self.kl_beta:
            raise ValueError("kl_ratio_weighted has no effect while kl_beta is 0")
        return self

    @abstractmethod
    def surrogate(self, batch: Batch) -> Tensor | Term:
        """What to maximise, as [seq, tok]."""

    def corrected(self, batch: Batch, weights: Sequence[Tensor], corrections: Sequence[Correction]) -> Term:
        """The surrogate under the corrections' weights. Override it where they do not simply multiply."""
        term = Term.of(self.surrogate(batch))
        return Term(math.prod(weights, start=term.value), **term.metrics)

    def conflict(self, correction: Correction) -> str | None:
        """Why this objective cannot take the correction, if it cannot."""
        return None

    def advantages(self, rewards: Tensor) -> Tensor:
        return group_advantages(rewards, self.advantage)

    def rescale_advantages(self, advantages: Tensor, lengths: Tensor) -> Tensor:
        """Change a whole step's [prompts, group] advantages, given each response's length."""
        return advantages

    def shape_rewards(self, rewards: Tensor, lengths: Tensor, max_length: int) -> Tensor:
        """Change [prompts, group] rewards before they become advantages."""
        return rewards

    def keep_groups(self, rewards: Tensor) -> Tensor:
        """Which groups to train on, from their unshaped rewards. The engine samples others for the rest."""
        return torch.ones(len(rewards), dtype=torch.bool, device=rewards.device)

    def keep_responses(self, truncated: Tensor) -> Tensor:
        """Which responses to score, given which ones the generation limit cut off."""
        return torch.ones_like(truncated)

    def needs_ref_logp(self) -> bool:
        return self.kl_beta > 0

    def log_ratio(self, batch: Batch) -> Tensor:
        """How far the policy has moved within the step, as log r."""
        return batch.logp - batch.old_logp
