"""Megatron's distributed AdamW, held to the embedded learner's conventions."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from torch import Tensor

from rlzoo.config.run import OptimiserSettings


class Optimiser:
    def __init__(self, body: Any, settings: OptimiserSettings) -> None:
        self._settings, self._updates, config = settings, 0, body.config
        sharing = DistributedDataParallelConfig(grad_reduce_in_fp32=True, use_distributed_optimizer=True)
        self.model = DistributedDataParallel(config, sharing, body)
        # Without a token count, Megatron leaves the summed gradient undivided.
        config.finalize_model_grads_func = lambda model, _, **rest: finalize_model_grads(model, None, **rest)
        adam = OptimizerConfig(
            lr=settings.learning_rate,
            adam_beta1=settings.betas[0],
            adam_beta2=settings.betas[1],
            clip_grad=settings.max_grad_norm,
            bf16=config.bf16,
            params_dtype=config.params_dtype,
            use_distributed_optimizer=True,
        )
        self._adam = get_megatron_optimizer(adam, [self.model])

    def zero_grad(self) -> None:
        self.model.zero_grad_buffer()
        self._adam.zero_grad()

    def step(self) -> float:
        """Returns the gradient's norm before clipping."""
        for group in self._adam.param_groups:
            # Megatron would spare the norms from weight decay.
            group.update(lr=self._settings.rate_after(self._updates), weight_decay=self._settings.weight_decay)
        self._updates += 1
        return float(self._adam.step()[1])

    def _parts(self) -> list[Any]:
        return [each for each in self._adam.chained_optimizers if each.optimizer is not None]

    def _shards(self) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
        for number, part in enumerate(self._parts()):
            shards = (shard for group in part.optimizer.param_groups for shard in group["params"])
            yield from (
                (f"{number}/{index}/", shard, part.optimizer.state[shard]) for index, shard in enumerate(shards)
            )

    def state_dict(self) -> dict[str, Tensor]:
        """This rank's share of the fp32 weights and of Adam's moments."""
        return {"updates": torch.tensor(self._updates)} | {
            key + name: value
            for key, shard, moments in self._shards()
            for name, value in {"weights": shard, **moments}.items()
        }

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._updates = int(state["updates"])
        for key, shard, moments in self._shards():
            shard.copy_(state[key + "weights"])
            moments.clear()
            moments |= {
                name: state[key + name].to(shard.device) for name in ("exp_avg", "exp_avg_sq") if key + name in state
            }
            moments |= {"step": state[key + "step"]} if key + "step" in state else {}
        for part in self._parts():
            for group in () if isinstance(part.optimizer, torch.optim.AdamW) else part.optimizer.param_groups:
                group["step"] = self._updates  # where the fused Adams count their steps
            part._copy_main_params_to_model_params()
        self.model.start_param_sync(force_sync=True)
