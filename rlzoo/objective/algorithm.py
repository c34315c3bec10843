"""An objective and its corrections, as the one object that a trainer calls."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.objective.aggregation import aggregate
from rlzoo.objective.batch import Batch, Totals, bounded_exp
from rlzoo.objective.parts import Correction, Objective, Part, Term
from rlzoo.objective.sources import Source, blame


@dataclass(frozen=True)
class Loss:
    loss: Tensor
    """To be minimised."""
    metrics: dict[str, float]
    """Means over the update's tokens. Those of its micro-batches add up, as their losses do."""


@dataclass(frozen=True)
class Description:
    """Plain data from which another process builds the same algorithm."""

    name: str
    parts: tuple[Source, ...]
    settings: Mapping[str, Any]


class Algorithm:
    def __init__(self, description: Description, parts: Mapping[str, Part]) -> None:
        self.description, self.name, self.parts = description, description.name, dict(parts)
        (self.objective,) = (part for part in parts.values() if isinstance(part, Objective))
        self.corrections = [part for part in parts.values() if isinstance(part, Correction)]
        self._preparing = [part for part in parts.values() if type(part).prepare is not Part.prepare]
        # Its own stream, so that a probe's draws leave the trainer's sampling as it was.
        self._generator = torch.Generator().manual_seed(torch.initial_seed())

    def __repr__(self) -> str:
        return f"Algorithm({self.name!r}, {self.settings})"

    def __reduce__(self) -> tuple[Any, ...]:
        from rlzoo.objective.spec import build

        return build, (self.description,)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, the defaults included."""
        return {name: value for part in self.parts.values() for name, value in part.model_dump().items()}

    @property
    def needs_ref_logp(self) -> bool:
        return self.objective.needs_ref_logp()

    @property
    def needs_top_logprobs(self) -> int:
        return self.objective.needs_top_logprobs()

    @property
    def prepares(self) -> bool:
        """Whether it draws or ranks over the whole mini-batch."""
        return bool(self._preparing)

    @property
    def prepare_reads_logp(self) -> bool:
        return any(part.prepare_reads_logp for part in self._preparing)

    @property
    def may_skip_zero_advantage(self) -> bool:
        # Not inherited: a subclass may add a term of its own, such as an entropy bonus.
        promised = vars(type(self.objective)).get("zero_advantage_is_inert", False)
        return promised and not self.needs_ref_logp and not self.prepare_reads_logp

    @contextmanager
    def authors_errors(self) -> Iterator[None]:
        """Turns an error raised from a contributor's file into a message that points at their line."""
        try:
            yield
        except Exception as error:
            blame(error, self.description.parts)
            raise

    def advantages(self, rewards: Tensor) -> Tensor:
        """[prompts, group] rewards to advantages of the same shape."""
        with self.authors_errors():
            return self.objective.advantages(rewards)

    def prepare(self, batch: Batch, seed: int | None = None) -> Batch:
        """Make the random draws and rankings of a whole mini-batch. Call it before slicing the batch."""
        if not self._preparing:
            return batch
        generator = self._generator if seed is None else torch.Generator().manual_seed(seed)
        with torch.no_grad(), self.authors_errors():
            clean = batch.cleaned()
            made = [part.prepare(clean, generator) for part in self._preparing]
        return replace(batch, extras={name: value for each in made for name, value in each.items()})

    def loss(self, batch: Batch) -> Loss:
        self._require_fields(batch)
        batch = (batch if batch.extras else self.prepare(batch)).cleaned()
        objective = self.objective
        with self.authors_errors():
            with torch.no_grad():
                weights = [self._per_token(each.weights(batch), each, batch) for each in self.corrections]
            result = objective.corrected(batch, [each.value.detach() for each in weights], self.corrections)
            term = self._per_token(result, objective, batch)
        values = term.value
        if objective.kl_beta and batch.ref_logp is not None:
            towards_base = (batch.ref_logp - batch.logp).clamp(-20, 20)
            penalty = towards_base.expm1() - towards_base
            if objective.kl_ratio_weighted:
                penalty = penalty * bounded_exp(objective.log_ratio(batch))
            values = values - objective.kl_beta * penalty
        loss = -aggregate(values, batch, objective.aggregation, objective.norm_length)
        tokens = max(batch.counts.tokens, 1)
        metrics = {
            name: float(per_token.detach().where(batch.mask, 0).sum()) / tokens
            for each in (term, *weights)
            for name, per_token in each.metrics.items()
        }
        return Loss(loss, metrics)

    def _per_token(self, result: Tensor | Term, part: Part, batch: Batch) -> Term:
        term, (rows, width) = Term.of(result), batch.mask.shape
        for value in (term.value, *term.metrics.values()):
            # A [seq] tensor would broadcast along tokens whenever the batch happened to be square.
            if value.shape not in ((rows, width), (rows, 1)):
                raise UserError(
                    f"{self.where(part)} returned shape {tuple(value.shape)}, but must give [seq, tok] or [seq, 1]: "
                    f"here {(rows, width)} or {(rows, 1)}."
                )
        return term

    def where(self, part: Part) -> str:
        """The part's class, with the file and line of its main method."""
        method = part.weights if isinstance(part, Correction) else self.objective.surrogate
        return f"{type(part).__name__} ({method.__code__.co_filename}:{method.__code__.co_firstlineno})"

    def _require_fields(self, batch: Batch) -> None:
        if self.needs_ref_logp and batch.ref_logp is None:
            raise UserError(f"{self.name} needs the base model's log-probs: pass Batch(ref_logp=...).")
        if self.needs_top_logprobs and (batch.top_logp is None or batch.rollout_top_logp is None):
            raise UserError(f"{self.name} needs top-k log-probs: pass Batch(top_logp=..., rollout_top_logp=...).")
        if self.prepare_reads_logp and not batch.extras and batch.counts != Totals.of(batch.mask):
            raise UserError(
                f"{self.name} ranks across the whole mini-batch. Call algorithm.prepare(whole), then slice its result."
            )
