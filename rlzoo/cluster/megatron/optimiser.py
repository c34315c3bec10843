"""Megatron's distributed optimiser, held to the embedded learner's conventions."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from torch import Tensor

from rlzoo.engine.clipping import GradientClip
from rlzoo.engine.settings import OptimiserSettings
from rlzoo.errors import UserError

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Optimiser:
    def __init__(self, body: Any, settings: OptimiserSettings) -> None:
        self._settings, self._updates, self._adam_steps, config = settings, 0, 0, body.config
        self.clip = GradientClip(settings)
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
        self._chain = get_megatron_optimizer(adam, [self.model], use_gloo_process_groups=False)
        self._buffers = [*self.model.buffers, *self.model.expert_parallel_buffers]
        self._replicas = {each: buffer.data_parallel_group for buffer in self._buffers for each in buffer.params}
        self._holders = {each: part for part in self._parts() for each in part.model_param_gbuf_map}
        for part in self._parts() if settings.kind == "sgd" else ():
            # Megatron builds its shards for Adam alone, but steps whatever optimiser holds them.
            sgd = torch.optim.SGD([torch.zeros(1)])
            sgd.param_groups = [group | sgd.defaults for group in part.optimizer.param_groups]
            part.optimizer = sgd

    def zero_grad(self) -> None:
        self.model.zero_grad_buffer()
        self._chain.zero_grad()

    def step(self, rate_scale: float = 1.0) -> float:
        """Returns the gradient's norm before clipping."""
        rate = self._settings.rate_after(self._updates) * rate_scale
        for group in self._chain.param_groups:
            # Megatron would spare the norms from weight decay.
            group.update(lr=rate, weight_decay=self._settings.weight_decay)
        self._updates += 1
        self._adam_steps += self._settings.kind == "adamw"
        for part in self._parts():
            part.config.clip_grad = self.clip.limit
        self.clip.saw(norm := float(self._chain.step()[1]))
        return norm

    def _parts(self) -> list[Any]:
        return [each for each in self._chain.chained_optimizers if each.optimizer is not None]

    def _shards(self) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
        for number, part in enumerate(self._parts()):
            shards = (shard for group in part.optimizer.param_groups for shard in group["params"])
            yield from (
                (f"{number}/{index}/", shard, part.optimizer.state[shard]) for index, shard in enumerate(shards)
            )

    def on_device(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights with the optimiser's state, and the gradients."""
        state = [value for name, value in self.state_dict().items() if name.endswith(("weights", *_MOMENTS))]
        return state + [each.param_data for each in self._buffers], [each.grad_data for each in self._buffers]

    def kinds(self) -> tuple[str, ...]:
        """What it holds for each weight."""
        return ("weights", *_MOMENTS) if self._adam_steps else ("weights",)

    def counts(self) -> dict[str, Tensor]:
        counts = {"updates": torch.tensor(self._updates), "adam_steps": torch.tensor(self._adam_steps)}
        return counts | self.clip.state_dict()

    def replicas(self, parameter: Tensor) -> Any:
        """The group of ranks that hold this parameter, and share its state out among them."""
        return self._replicas[parameter]

    def has_share(self, parameter: Tensor) -> bool:
        return parameter in self._holders

    def _share(self, parameter: Tensor, kind: str) -> tuple[Tensor, slice]:
        """This rank's values, and their place in the flattened parameter."""
        part = self._holders[parameter]
        group, index = part.model_param_group_index_map[parameter]
        shard = part.optimizer.param_groups[group]["params"][index]
        span = part._get_model_param_range_map(parameter)["param"]
        return shard if kind == "weights" else part.optimizer.state[shard][kind], slice(span.start, span.end)

    @torch.no_grad()
    def gathered(self, parameter: Tensor, kind: str) -> Tensor:
        whole = torch.zeros_like(parameter, dtype=torch.float32)
        if self.has_share(parameter):
            values, span = self._share(parameter, kind)
            whole.view(-1)[span] = values
        dist.all_reduce(whole, group=self.replicas(parameter))
        return whole

    @torch.no_grad()
    def take_share(self, parameter: Tensor, kind: str, whole: Tensor) -> None:
        values, span = self._share(parameter, kind)
        values.copy_(whole.view(-1)[span])

    def restart(self, counts: Mapping[str, Tensor]) -> None:
        """Take these counts, with empty moments. A fork may have changed between SGD and AdamW."""
        self._updates = int(counts["updates"])
        self.clip.load_state_dict(counts)
        self._adam_steps = int(counts["adam_steps"]) if self._settings.kind == "adamw" else 0
        fused = [part for part in self._parts() if not isinstance(part.optimizer, torch.optim.AdamW)]
        for _, shard, moments in self._shards():
            moments.clear()
            if self._adam_steps:
                moments |= {name: torch.zeros_like(shard) for name in _MOMENTS}
                moments |= {} if fused else {"step": torch.tensor(float(self._adam_steps))}
        for group in (group for part in fused for group in part.optimizer.param_groups):
            group["step"] = self._adam_steps  # where the fused Adams count their steps

    @torch.no_grad()
    def publish(self) -> None:
        """From the ranks' fp32 shares to the model's own weights."""
        for part in self._parts():
            part._copy_main_params_to_model_params()
        self.model.start_param_sync(force_sync=True)

    def state_dict(self) -> dict[str, Tensor]:
        """This rank's share of the fp32 weights and of Adam's moments, which only the same layout can take."""
        return self.counts() | {
            key + name: value
            for key, shard, moments in self._shards()
            for name, value in {"weights": shard, **moments}.items()
        }

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        stored = {name: value.shape for name, value in state.items() if name.endswith("/weights")}
        if stored != {key + "weights": shard.shape for key, shard, _ in self._shards()}:
            raise UserError(
                "This checkpoint has a file for each rank, and so needs the parallel layout that wrote it. "
                "Resume with that layout. The next checkpoint will suit any."
            )
        self.restart({"adam_steps": state["updates"], **state})
        for key, shard, moments in self._shards():
            for kind in self.kinds():
                (shard if kind == "weights" else moments[kind]).copy_(state[key + kind])
        self.publish()
