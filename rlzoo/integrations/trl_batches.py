"""Log-probs and measurements of TRL's batches, which are dicts of [seq, tok] tensors."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from trl import GRPOTrainer
from trl.models.utils import disable_gradient_checkpointing

Inputs = dict[str, Any]
OLD, SAMPLER = "old_per_token_logps", "sampling_per_token_logps"
_FORWARDED = tuple(inspect.signature(GRPOTrainer._get_per_token_logps_and_entropies).parameters)


def loss_mask(inputs: Inputs) -> Tensor:
    return (inputs["completion_mask"] * inputs.get("tool_mask", 1)).bool()


def forward(trainer: GRPOTrainer, model: Any, inputs: Inputs, **options: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """Log-probs, entropies and the router's loss. Images and the like go along under TRL's own names."""
    return trainer._get_per_token_logps_and_entropies(
        model,
        torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], 1),
        torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], 1),
        inputs["completion_ids"].shape[1],
        compute_entropy=True,
        **{name: inputs[name] for name in _FORWARDED if name in inputs},
        **options,
    )


@torch.no_grad()
def score(trainer: GRPOTrainer, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """The learner's log-probs and entropies now, without gradient."""
    args = trainer.args
    rows = args.per_device_train_batch_size if trainer.model.training else args.per_device_eval_batch_size
    with disable_gradient_checkpointing(trainer.model, args.gradient_checkpointing_kwargs):
        return forward(trainer, trainer.model, inputs, batch_size=rows)[:2]


def gathered(trainer: GRPOTrainer, parts: Sequence[Tensor]) -> Tensor:
    """Every rank's parts, rank by rank, as one [seq, tok] tensor."""
    width = max(part.shape[1] for part in parts)
    local = torch.cat([widened(part, width) for part in parts]).float()
    return trainer.accelerator.gather(trainer.accelerator.pad_across_processes(local, dim=1))


def widened(tensor: Tensor, width: int) -> Tensor:
    return pad(tensor, (0, width - tensor.shape[1]))


def both_sides(trainer: GRPOTrainer, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """A new generation's old log-probs, the sampler's, and the mask, over all ranks."""
    old = inputs[OLD] if OLD in inputs else score(trainer, inputs)[0]
    old, rollout, mask = (gathered(trainer, [each]) for each in (old, inputs[SAMPLER], loss_mask(inputs)))
    return old, rollout, mask.bool()


def log(trainer: GRPOTrainer, metrics: Mapping[str, float | None], prefix: str = "rlzoo/") -> None:
    """TRL sends the means since its last line to every logger."""
    for name, value in metrics.items():
        if value is not None:
            trainer._metrics["train" if trainer.model.training else "eval"][prefix + name].append(value)


class SamplerRecord:
    """A logits processor that keeps the log-prob of each token that transformers' `generate` draws."""

    def __init__(self, temperature: float) -> None:
        self._temperature, self._drawn = temperature, list[Tensor]()
        self._latest: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        self._note(input_ids)
        # `generate` applies the temperature, top-p and top-k after this. The learner applies the first alone.
        self._latest = (scores.float() / self._temperature).log_softmax(-1)
        return scores

    def _note(self, ids: Tensor) -> None:
        if self._latest is not None:
            self._drawn.append(self._latest.gather(1, ids[:, -1:]))

    @contextmanager
    def attached(self, model: Any) -> Iterator[None]:
        generate, own = model.generate, vars(model).get("generate")

        def recording(**named: Any) -> Tensor:
            ids = generate(**named, logits_processor=[self])
            self._note(ids)
            return ids

        model.generate = recording
        try:
            yield
        finally:
            del model.generate
            if own:
                model.generate = own

    def logps(self, completions: Sequence[Sequence[int]]) -> list[list[float]] | None:
        if not self._drawn:
            return None
        return [row[: len(ids)] for row, ids in zip(torch.cat(self._drawn, 1).tolist(), completions, strict=True)]
