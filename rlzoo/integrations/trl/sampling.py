"""Keeps what TRL's samplers know and TRL drops: `generate`'s log-probs, and each position's likeliest tokens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Completions = Sequence[Sequence[int]]


@contextmanager
def _generating_with(sampler: Any, recording: Callable[..., Any]) -> Iterator[None]:
    own, sampler.generate = vars(sampler).get("generate"), recording
    try:
        yield
    finally:
        del sampler.generate
        if own:
            sampler.generate = own


class GenerateRecord:
    """A logits processor for transformers' `generate`."""

    def __init__(self, temperature: float, top: int) -> None:
        self._temperature, self._top = temperature, top
        self._drawn, self._likeliest = list[Tensor](), list[Any]()
        self._latest: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        self._note(input_ids)
        # `generate` applies the temperature, top-p and top-k after this. The learner applies the first alone.
        self._latest = (scores.float() / self._temperature).log_softmax(-1)
        if self._top:
            self._likeliest.append(self._latest.topk(min(self._top, scores.shape[1])))
        return scores

    def _note(self, ids: Tensor) -> None:
        if self._latest is not None:
            self._drawn.append(self._latest.gather(1, ids[:, -1:]))

    @contextmanager
    def attached(self, model: Any) -> Iterator[None]:
        generate = model.generate

        def recording(**named: Any) -> Tensor:
            ids = generate(**named, logits_processor=[self])
            self._note(ids)
            return ids

        with _generating_with(model, recording):
            yield

    def logps(self, completions: Completions) -> list[list[float]] | None:
        if not self._drawn:
            return None
        return [row[: len(ids)] for row, ids in zip(torch.cat(self._drawn, 1).tolist(), completions, strict=True)]

    def likeliest(self) -> tuple[Tensor, Tensor]:
        """Their ids and log-probs, as [seq, tok, k]."""
        values, ids = (torch.stack(each, 1) for each in zip(*self._likeliest, strict=True))
        return ids, values


class VllmRecord:
    """Asks vLLM for the likeliest tokens. It lists them by rank, followed by the sampled one if that is not there."""

    def __init__(self, top: int) -> None:
        self._top = top
        self._logps: list[list[list[float]]] = []
        self._ids: list[list[list[int]]] = []

    @contextmanager
    def attached(self, generation: Any) -> Iterator[None]:
        generate, generation.logprobs = generation.generate, self._top

        def recording(**named: Any) -> Any:
            generated = generate(**named)
            self._logps, self._ids = generated[2:4]
            return generated

        with _generating_with(generation, recording):
            yield

    def logps(self, completions: Completions) -> list[list[float]]:
        rows = zip(completions, self._ids, self._logps, strict=True)
        return [[logps[ids.index(token)] for token, ids, logps in zip(*row, strict=True)] for row in rows]

    def likeliest(self) -> tuple[Tensor, Tensor]:
        def padded(rows: Sequence[Sequence[Sequence[Any]]], dtype: type) -> Tensor:
            # NumPy reads None, which TRL puts for NaN, as NaN.
            cut = ([listed[: self._top] for listed in row] for row in rows)
            return pad_sequence([torch.from_numpy(np.array(row, dtype)) for row in cut], batch_first=True)

        return padded(self._ids, np.int64), padded(self._logps, np.float32)
