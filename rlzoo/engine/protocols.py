"""What a back end provides. The loop knows nothing else of models or devices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch import Tensor

from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.faults import NamedTensors
from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.objective.algorithm import Algorithm


class Generator(Protocol):
    def generate(self, request: Request) -> Rollout: ...


class Sampler(Generator, Protocol):
    def logprobs(self, rollout: Rollout, temperature: float) -> Tensor:
        """Log-probs of given responses, in the sampler's arithmetic and with its newest weights."""

    def sync(self, weights: NamedTensors, step: int | None = None) -> None:
        """Take the learner's weights after this step: by default the next, and 0 to start afresh."""

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None: ...


class Learner(Protocol):
    def logprobs(self, rollout: Rollout, replay: Tensor | None = None) -> LogProbs:
        """One pass without gradient, at the sampling temperature."""

    def passes(self, rollout: Rollout, mini_batches: Sequence[Tensor], live: Tensor) -> list[Tensor]:
        """The rows that these updates will take through the model together, of which only `live` ones need a gradient.

        Empty if a response gets the same bits whatever its neighbours are.
        """

    def base_logp(self, rollout: Rollout, replay: Tensor | None = None) -> Tensor:
        """Log-probs under the start weights."""

    def update(self, experience: Experience, algorithm: Algorithm, seed: int) -> dict[str, float]:
        """One optimiser step. Returns `loss`, `grad_norm`, any `rate_scale` and the algorithm's metrics."""

    def weights(self) -> NamedTensors:
        """The trainable weights, under their names in transformers. On a cluster, a handle that its sampler takes."""

    def export(self, folder: Path) -> None:
        """Write the model in Hugging Face format."""

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None: ...


@dataclass(frozen=True)
class Backend:
    sampler: Sampler
    learner: Learner
    evaluator: Generator
    """Samples from the learner's weights as they stand, unrounded, to measure held-out accuracy."""
    implementation: str
    """What ran the model, for the run's record."""
    peak_memory: Callable[[str], float | None] | None = None
    """In GB, of the fullest device in the phase that has just ended."""
    sample_ahead: Callable[[Request], None] | None = None
    """Told the next step's request, which a sampler with devices of its own may begin. It changes no figure."""
