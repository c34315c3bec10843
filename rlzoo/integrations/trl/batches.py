"""Log-probs and measurements of TRL's batches, which are dicts of [seq, tok] tensors."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from trl import GRPOTrainer
from trl.models.utils import disable_gradient_checkpointing

Inputs = dict[str, Any]
OLD, SAMPLER = "old_per_token_logps", "sampling_per_token_logps"
TOP_IDS, TOP_LOGP = "sampling_top_ids", "sampling_top_logps"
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


class WithLikeliest:
    """Stands for the model in one `forward`, and has it score the sampler's likeliest tokens too."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        self._model, self._width = model, inputs["completion_ids"].shape[1]
        self._ids = pad(inputs[TOP_IDS][:, : self._width], (0, 0, inputs["prompt_ids"].shape[1], 0))
        self.top_logp = torch.empty(0)

    def __call__(self, **named: Any) -> Any:
        output = self._model(**named, score_ids=self._ids)
        self.top_logp = output.score_log_probs[:, -self._width :]
        return output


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
    """Pads or cuts the tokens' axis."""
    return pad(tensor, (*(0, 0) * (tensor.dim() - 2), 0, width - tensor.shape[1]))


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
