"""The embedded learner: fp32 weights, and micro-batches cut by a token budget."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from torch import Tensor

from rlzoo.engine.batches import (
    embedded_passes,
    micro_batches,
    needing_gradient,
    over_kept,
    rate_metric,
    wanted_ids,
    whole_batch,
    with_logp,
)
from rlzoo.engine.embedded.optimiser import FlatOptimiser
from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.models.load_model import Loaded
from rlzoo.engine.models.logprobs import token_logprobs
from rlzoo.engine.models.model import Weights
from rlzoo.engine.models.native import NativeQwen3Moe
from rlzoo.engine.models.rollout import Rollout
from rlzoo.engine.protocols import NamedTensors
from rlzoo.engine.settings import OptimiserSettings, RolloutSettings
from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch


def trainable_names(weights: Weights, patterns: tuple[str, ...]) -> list[str]:
    for pattern in patterns or ("",):
        if not any(fnmatchcase(name, pattern) for name in weights):
            examples = ", ".join(list(weights)[-4:])
            raise UserError(f"model.trainable: {pattern!r} matches no weight. Names look like: {examples}.")
    return [name for name in weights if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _compact(weights: Tensor) -> Tensor:
    """A copy in host memory, at half the size if that loses nothing, as for a checkpoint in bf16."""
    halved = weights.bfloat16()
    is_exact = all(map(torch.equal, weights.split(2**24), (piece.float() for piece in halved.split(2**24))))
    return halved.cpu() if is_exact else weights.to("cpu", copy=True)


class EmbeddedLearner:
    def __init__(
        self,
        loaded: Loaded,
        optimiser: OptimiserSettings,
        rollout: RolloutSettings,
        trainable: tuple[str, ...] = ("*",),
        micro_batch_tokens: int = 8192,
        skip_zero_advantage: bool = True,
    ) -> None:
        self._model, self._device = loaded.model, loaded.device
        self._settings, self._sampling = optimiser, rollout
        self._budget, self._skip = micro_batch_tokens, skip_zero_advantage
        self._shapes = {name: loaded.weights[name].shape for name in trainable_names(loaded.weights, trainable)}
        # Weights and gradients are views of one tensor each, so clipping and AdamW are single operations.
        self._flat = torch.cat([loaded.weights[name].flatten() for name in self._shapes])
        self._start = _compact(self._flat)
        self.gradient = torch.zeros_like(self._flat)
        self._trainable = {name: view.data.requires_grad_() for name, view in self._views(self._flat).items()}
        for name, view in self._views(self.gradient).items():
            self._trainable[name].grad = view
        self.current: dict[str, Tensor] = loaded.weights | self._trainable
        self._optimiser = FlatOptimiser(self._flat, self.gradient, optimiser)

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        pieces = flat.split([shape.numel() for shape in self._shapes.values()])
        return {name: piece.view(shape) for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)}

    def logprobs(self, rollout: Rollout, replay: Tensor | None = None) -> LogProbs:
        return self._logprobs(self.current, rollout, replay, entropy=True)

    def passes(self, rollout: Rollout, mini_batches: Sequence[Tensor], live: Tensor) -> list[Tensor]:
        is_kernel = isinstance(self._model, NativeQwen3Moe)
        return [] if is_kernel else embedded_passes(rollout, mini_batches, live, self._budget)

    def base_logp(self, rollout: Rollout, replay: Tensor | None = None) -> Tensor:
        """The start weights take the gradient's memory, which is idle between updates."""
        start = self._views(self.gradient.copy_(self._start))
        return self._logprobs(self.current | start, rollout, replay, entropy=False).logp

    @torch.no_grad()
    def _logprobs(self, weights: Weights, rollout: Rollout, replay: Tensor | None, entropy: bool) -> LogProbs:
        home, rollout = rollout.ids.device, rollout.to(self._device)
        logp, entropies = (torch.zeros_like(rollout.logp) for _ in range(2))
        routes = []
        for rows in micro_batches(rollout, self._budget):
            part = rollout[rows]
            hidden, used = self._model.forward(weights, part, None if replay is None else replay[rows].to(self._device))
            wanted, temperature = wanted_ids(part, likeliest=False), self._sampling.temperature
            read = over_kept(part, token_logprobs(self._model, weights, hidden, wanted, temperature, entropy))
            logp[rows].masked_scatter_(part.mask, read.logp)
            entropies[rows].masked_scatter_(part.mask, read.entropy)
            routes += [] if used is None else [used.to(home)]
        return LogProbs(logp.to(home), entropies.to(home), torch.cat(routes) if routes else None)

    def update(self, experience: Experience, algorithm: Algorithm, seed: int) -> dict[str, float]:
        metrics = self.backward(experience, algorithm, seed)
        norm = self._optimiser.step(metrics.get("rate_scale", 1.0))
        return metrics | {"grad_norm": norm} | self._optimiser.clip.metrics

    def backward(self, experience: Experience, algorithm: Algorithm, seed: int) -> dict[str, float]:
        """Leave the mini-batch's gradient in `gradient`."""
        experience = experience.to(self._device)
        rollout, replay = experience.rollout, experience.replay
        whole = whole_batch(
            experience,
            algorithm,
            seed,
            self._sampling.max_tokens,
            lambda: self._logprobs(self.current, rollout, replay, algorithm.needs_entropy),
        )
        live = needing_gradient(algorithm, experience.mask, experience.advantages)
        live = live if self._skip else experience.mask.any(1)

        self.gradient.zero_()
        totals: dict[str, float] = defaultdict(float)
        for rows in micro_batches(rollout, self._budget):
            batch, computed = whole[rows], live[rows].nonzero()[:, 0]
            if len(computed):
                picked = rows if len(computed) == len(batch.mask) else computed + rows.start
                batch = self._with_gradient(
                    batch, computed, rollout[picked], None if replay is None else replay[picked]
                )
            out = algorithm.loss(batch)
            if out.loss.requires_grad:
                out.loss.backward()
            for name, value in (out.metrics | {"loss": out.loss.item()}).items():
                totals[name] += value
        return dict(totals) | rate_metric(algorithm, whole)

    def _with_gradient(self, batch: Batch, rows: Tensor, part: Rollout, replay: Tensor | None) -> Batch:
        """Put current log-probs into `rows`. The others keep stand-ins, and still count in divisors and metrics."""
        hidden = self._model.forward(self.current, part, replay).hidden
        row, column = part.mask.nonzero(as_tuple=True)
        temperature, entropy = self._sampling.temperature, batch.entropy is not None
        read = token_logprobs(self._model, self.current, hidden, wanted_ids(part), temperature, entropy)
        return with_logp(batch, (rows[row], column), *over_kept(part, read))

    def weights(self) -> NamedTensors:
        return ((name, weight.detach()) for name, weight in self._trainable.items())

    def export(self, folder: Path) -> None:
        self._model.save(self.current, folder)

    def state_dict(self) -> dict[str, Tensor]:
        return {"weights": self._flat, **self._optimiser.state_dict()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._flat.copy_(state["weights"])
        self._optimiser.load_state_dict(state)
