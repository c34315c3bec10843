"""What a model is asked to generate, and the responses that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rlzoo.objective.placeholders import impossible
from rlzoo.seeding import Seeds


@dataclass(frozen=True)
class Request:
    prompts: Sequence[Sequence[int]]
    group_size: int
    seeds: Seeds
    """One for each response, a prompt's group in a row."""
    max_tokens: int
    stop_ids: Sequence[int]
    temperature: float = 1.0
    top_logprobs: int = 0
    """How many of each position's likeliest tokens to report. Sampling is never truncated to them."""
    top_k: int = 0
    """Sample from only this many of the likeliest tokens, and report which. 0 samples from all."""
    top_p: float = 1.0
    """With `top_k`, from only the fewest of those that hold this share of their probability."""
    route_jitter: float = 0.0
    """Noise on the choice of experts, as `Track` defines it."""


@dataclass(frozen=True)
class Rollout:
    """Responses, a row each. `pos` runs over prompt and response, and `tok` over the response alone."""

    ids: Tensor  # [seq, pos], padded on the right
    prompt_lengths: Tensor  # [seq]
    lengths: Tensor  # [seq], counting the stop token
    truncated: Tensor  # [seq], true where the limit cut the response off
    logp: Tensor  # [seq, tok], the sampler's, at the sampling temperature
    routes: Tensor | None = None  # [seq, pos, layer, k], the experts that each input token used
    top_ids: Tensor | None = None  # [seq, tok, k]
    top_logp: Tensor | None = None  # [seq, tok, k]
    kept_ids: Tensor | None = None  # [seq, tok, any], the tokens that truncation left to sample from; then -1

    def __post_init__(self) -> None:
        if len(self) and int(self.lengths.max()) > self.logp.shape[1]:
            raise ValueError("A response has more tokens than log-probs. Train on the sampled ids themselves.")

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of(cls, prompts: Sequence[Sequence[int]], responses: Sequence[Sequence[int]]) -> Self:
        """Given responses, to be scored or imitated."""
        lengths = torch.tensor([len(response) for response in responses])
        return cls(
            ids=pad_right([[*prompt, *response] for prompt, response in zip(prompts, responses, strict=True)]),
            prompt_lengths=torch.tensor([len(prompt) for prompt in prompts]),
            lengths=lengths,
            truncated=torch.zeros(len(prompts), dtype=torch.bool),
            logp=torch.zeros(len(prompts), int(lengths.max())),
        )

    @cached_property
    def mask(self) -> Tensor:
        # From lengths, never from ids: the pad id may equal the stop id.
        return torch.arange(self.logp.shape[1], device=self.ids.device) < self.lengths[:, None]

    @cached_property
    def scored(self) -> Tensor:
        """The mask, less any token without a real log-prob. Our samplers fill in no zeros, so a 0 is real."""
        return self.mask & ~impossible(self.logp)

    @cached_property
    def predictors(self) -> Tensor:
        """[seq, tok]: the position whose output predicts each response token."""
        offsets = torch.arange(self.logp.shape[1], device=self.ids.device)
        return (self.prompt_lengths[:, None] - 1 + offsets).clamp(max=self.ids.shape[1] - 2)

    @cached_property
    def tokens(self) -> Tensor:
        return self.ids.gather(1, self.predictors + 1)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name in self.__dataclass_fields__ if (value := getattr(self, name)) is not None}

    def __getitem__(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return replace(self, **{name: value[rows] for name, value in self.tensors().items()})

    def to(self, device: torch.device | str) -> Self:
        if self.ids.device == torch.device(device):
            return self
        return replace(self, **{name: value.to(device) for name, value in self.tensors().items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        tensors = [part.tensors() for part in parts]
        return cls(**{name: _stack_rows([each[name] for each in tensors]) for name in tensors[0]})


def pad_right(rows: Sequence[Sequence[int]], extra: int = 0) -> Tensor:
    lengths = np.array([len(row) for row in rows])
    padded = np.zeros((len(rows), lengths.max() + extra), dtype=np.int64)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = list(chain.from_iterable(rows))
    return torch.from_numpy(padded)


def _stack_rows(parts: list[Tensor]) -> Tensor:
    if parts[0].dim() == 1:
        return torch.cat(parts)
    width = max(part.shape[1] for part in parts)
    padding = [(0, 0) * (part.dim() - 2) + (0, width - part.shape[1]) for part in parts]
    return torch.cat([torch.nn.functional.pad(part, pad) for part, pad in zip(parts, padding, strict=True)])
