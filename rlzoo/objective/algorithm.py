"""An objective and its corrections, as the one object that a trainer calls."""

import json
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.files.user_code import call_seconds, guarded
from rlzoo.objective.aggregation import aggregate
from rlzoo.objective.batch import Batch, bounded_exp
from rlzoo.objective.parts import Correction, NoTermError, Objective, Part, State, Term
from rlzoo.objective.sources import Source, texts_of

_OF_THE_UPDATE = {"loss", "rate_scale", "grad_norm", "grad_clipped", "updates"}
"""A learner reads or writes metrics of these names, so an algorithm's own are renamed."""


@dataclass(frozen=True)
class Loss:
    loss: Tensor
    """To be minimised."""
    metrics: dict[str, float]
    """Means over the update's tokens. Those of its micro-batches add up, as their losses do."""
    unscored: int = 0
    """How many of the batch's tokens had a placeholder for a log-prob."""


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
        self._preparing, self._scaling = self._overriding("prepare"), self._overriding("rate_scale")
        self._remembering = self._overriding("initial_state", "next_state")
        self.texts = texts_of(description.parts)
        self._seconds = call_seconds() if any(source.target is None for source in description.parts) else 0
        # Its own stream, so that a probe's draws leave the trainer's sampling as it was.
        self._generator = torch.Generator().manual_seed(torch.initial_seed())

    def _overriding(self, *hooks: str) -> list[Part]:
        parts = self.parts.values()
        return [part for part in parts if any(getattr(type(part), hook) is not getattr(Part, hook) for hook in hooks)]

    def __repr__(self) -> str:
        return f"Algorithm({self.name!r}, {self.settings})"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, the defaults included."""
        return {name: value for part in self.parts.values() for name, value in part.model_dump().items()}

    @property
    def needs_ref_logp(self) -> bool:
        return self.objective.needs_ref_logp()

    @property
    def needs_top_logprobs(self) -> int:
        return max(part.needs_top_logprobs() for part in self.parts.values())

    @property
    def needs_entropy(self) -> bool:
        return any(part.needs_entropy for part in self.parts.values())

    @property
    def needs_age(self) -> bool:
        return any(part.needs_age for part in self.parts.values())

    @property
    def is_control(self) -> bool:
        return any(part.control for part in self.parts.values())

    @property
    def developed_on(self) -> str:
        return next((part.developed_on for part in self.parts.values() if part.developed_on), "")

    @property
    def remembers(self) -> bool:
        return bool(self._remembering)

    @property
    def scales_rate(self) -> bool:
        return bool(self._scaling)

    @property
    def prepares(self) -> bool:
        """Whether it draws or ranks over the whole mini-batch."""
        return bool(self._preparing)

    @property
    def prepare_reads_logp(self) -> bool:
        return any(part.prepare_reads_logp for part in self._preparing)

    @property
    def reads_whole_logp(self) -> bool:
        """Whether the learner must pass over the whole mini-batch before the update."""
        return any(part.prepare_reads_logp for part in (*self._preparing, *self._scaling))

    @property
    def may_skip_zero_advantage(self) -> bool:
        # Not inherited: a subclass may add a term of its own, such as an entropy bonus.
        promised = vars(type(self.objective)).get("zero_advantage_is_inert", False)
        return promised and not (self.needs_ref_logp or self.prepare_reads_logp or self.needs_entropy)

    @cached_property
    def reads_sampler(self) -> bool:
        from rlzoo.objective.needs import reads_sampler  # which tries the algorithm out, and so imports this module

        return reads_sampler(self)

    def authors_errors(self) -> AbstractContextManager[None]:
        """Turns an error, an exit or a hang in a contributor's file into a message that points at their line."""
        return guarded(self.texts, self._seconds)

    def advantages(self, rewards: Tensor, lengths: Tensor | None = None) -> Tensor:
        """[prompts, group] rewards to advantages of the same shape. Without `lengths`, responses are equally long."""
        advantages = self.group_advantages(rewards)
        lengths = torch.ones_like(advantages, dtype=torch.long) if lengths is None else lengths
        return self.rescale_advantages(advantages, lengths)

    def group_advantages(self, rewards: Tensor) -> Tensor:
        with self.authors_errors():
            return self._tensor(self.objective.advantages(rewards), "advantages")

    def rescale_advantages(self, advantages: Tensor, lengths: Tensor) -> Tensor:
        with self.authors_errors():
            return self._tensor(self.objective.rescale_advantages(advantages, lengths), "rescale_advantages")

    def shape_rewards(self, rewards: Tensor, lengths: Tensor, max_length: int) -> Tensor:
        with self.authors_errors():
            return self._tensor(self.objective.shape_rewards(rewards, lengths, max_length), "shape_rewards")

    def keep_groups(self, rewards: Tensor) -> Tensor:
        with self.authors_errors():
            return self._tensor(self.objective.keep_groups(rewards), "keep_groups")

    def keep_responses(self, truncated: Tensor) -> Tensor:
        with self.authors_errors():
            return self._tensor(self.objective.keep_responses(truncated), "keep_responses")

    def initial_state(self) -> State:
        state: State = {}
        for part in self._remembering:
            with self.authors_errors():
                own = self._as_stored(part.initial_state(), part, "initial_state")
            if shared := sorted(state.keys() & own.keys()):
                raise UserError(f"Two parts of {self.name} keep {shared[0]!r} in their state. Rename one.")
            state |= own
        return state

    def next_state(self, state: State, metrics: Mapping[str, Any]) -> State:
        """Each part sees the whole state, and the keys that it returns are replaced."""
        for part in self._remembering:
            with self.authors_errors():
                state = state | self._as_stored(part.next_state(deepcopy(state), dict(metrics)), part, "next_state")
        return state

    def _as_stored(self, state: object, part: Part, hook: str) -> State:
        """Through JSON, so that an unbroken run holds exactly what a resumed one reads back."""
        try:
            if not isinstance(state, Mapping):
                raise TypeError(f"it is {type(state).__name__}")
            return json.loads(json.dumps(dict(state), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.where(part, hook)}: {hook} must return a dict of JSON values: {error}.") from None

    def rate_scale(self, batch: Batch) -> float:
        """What multiplies the learning rate of the update on this whole mini-batch."""
        scale = 1.0
        for part in self._scaling:
            with torch.no_grad(), self.authors_errors():
                own = part.rate_scale(self._as_read(batch))
            is_number = own.numel() == 1 if isinstance(own, Tensor) else isinstance(own, Real)
            if not is_number or float(own) < 0:
                place = self.where(part, "rate_scale")
                raise UserError(f"{place}: rate_scale must return one number of at least 0, not {str(own)[:40]}.")
            scale *= float(own)
        return scale

    def _as_read(self, batch: Batch) -> Batch:
        if self._remembering:
            batch = replace(batch, state=self.initial_state() | deepcopy(dict(batch.state)))
        if not batch.screened and batch.unscored.any():
            batch = self._with_placeholders(batch)
        return batch.cleaned()

    def _with_placeholders(self, batch: Batch) -> Batch:
        unreported, rollout_logp = batch.unreported, batch.rollout_logp
        if unreported.any() and not self.reads_sampler:
            rollout_logp = batch.old_logp.where(unreported, rollout_logp)
        elif batch.unscored.equal(batch.mask.bool()):
            problem = f"{self.name} got no real log-prob from the sampler, only NaN, infinities or a fill such as 0"
            if batch.totals is None:
                raise UserError(f"{problem}. Ask the sampler for them, and pass them as rollout_logp.")
            warnings.warn(f"{problem}, in a whole micro-batch. It is left out.", stacklevel=2)
        return replace(batch, rollout_logp=rollout_logp, totals=batch.counts)

    def prepare(self, batch: Batch, seed: int | None = None) -> Batch:
        """Make the random draws and rankings of a whole mini-batch. Call it before slicing the batch."""
        if not self._preparing:
            return batch
        generator = self._generator if seed is None else torch.Generator().manual_seed(seed)
        with torch.no_grad(), self.authors_errors():
            clean = self._as_read(batch)
            made = [part.prepare(clean, generator) for part in self._preparing]
        for part, each in zip(self._preparing, made, strict=True):
            if not isinstance(each, Mapping):
                raise UserError(f"{self.where(part, 'prepare')}: prepare must return a dict of tensors, not {each!r}.")
        return replace(batch, extras={name: value for each in made for name, value in each.items()})

    def loss(self, batch: Batch) -> Loss:
        self._require_fields(batch)
        unscored = 0 if batch.screened else int(batch.unscored.sum())
        batch = self._as_read(batch if batch.extras else self.prepare(batch))
        objective = self.objective
        with self.authors_errors():
            with torch.no_grad():
                weights = [self._per_token(each.weights(batch), each, batch) for each in self.corrections]
            try:
                result = objective.corrected(batch, [each.value.detach() for each in weights], self.corrections)
            except NoTermError as error:
                raise UserError(f"{self.where(objective)}: {error}") from None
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
            f"algorithm_{name}" if name in _OF_THE_UPDATE or name.startswith("start_") else name: float(
                per_token.detach().where(batch.mask, 0).sum()
            )
            / tokens
            for each in (term, *weights)
            for name, per_token in each.metrics.items()
        }
        return Loss(loss, metrics, unscored)

    def _per_token(self, result: Tensor | Term, part: Part, batch: Batch) -> Term:
        try:
            term, (rows, width) = Term.of(result), batch.mask.shape
        except NoTermError as error:
            raise UserError(f"{self.where(part)}: {error}") from None
        for value in (term.value, *term.metrics.values()):
            # A [seq] tensor would broadcast along tokens whenever the batch happened to be square.
            if value.shape not in ((rows, width), (rows, 1)):
                raise UserError(
                    f"{self.where(part)} returned shape {tuple(value.shape)}, but must give [seq, tok] or [seq, 1]: "
                    f"here {(rows, width)} or {(rows, 1)}."
                )
        return term

    def _tensor(self, result: object, hook: str) -> Tensor:
        if not isinstance(result, Tensor):
            place = self.where(self.objective, hook)
            raise UserError(f"{place}: {hook} must return a tensor, not {type(result).__name__}.")
        return result

    def where(self, part: Part, hook: str | None = None) -> str:
        """The part's class, with the file and line of a hook: by default, its main one."""
        main = "weights" if isinstance(part, Correction) else "surrogate" if part is self.objective else "rate_scale"
        code = getattr(part, hook or main).__code__
        return f"{type(part).__name__} ({code.co_filename}:{code.co_firstlineno})"

    def _require_fields(self, batch: Batch) -> None:
        if self.needs_ref_logp and batch.ref_logp is None:
            raise UserError(f"{self.name} needs the base model's log-probs: pass Batch(ref_logp=...).")
        if self.needs_top_logprobs and (batch.top_logp is None or batch.rollout_top_logp is None):
            raise UserError(f"{self.name} needs top-k log-probs: pass Batch(top_logp=..., rollout_top_logp=...).")
        if self.needs_entropy and batch.entropy is None:
            raise UserError(f"{self.name} needs each token's entropy: pass Batch(entropy=...).")
        if self.prepare_reads_logp and not batch.extras and batch.is_part:
            raise UserError(
                f"{self.name} ranks across the whole mini-batch. Call algorithm.prepare(whole), then slice its result."
            )
