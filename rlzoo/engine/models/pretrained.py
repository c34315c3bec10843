"""Any causal model of transformers, with hooks that round its activations and read or replay its routes."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlzoo.engine.models.decoding import decode
from rlzoo.engine.models.linear import for_decoding, linear
from rlzoo.engine.models.model import Forward, Weights, at_responses, route_dtype, used_inputs
from rlzoo.engine.models.packed_attention import attend_packed, attending_by, can_pack
from rlzoo.engine.models.packing import pack, unpacked
from rlzoo.engine.models.precision import round_to, wide
from rlzoo.engine.models.qwen3_files import copy_companions
from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.models.routers import has_experts, readable_routers, replayed
from rlzoo.errors import UserError, first_line, optional_import


class Pretrained:
    kind = "transformers"
    in_bf16 = False
    """Whether its layers compute in bf16. The output layer of a learner's pass never does."""
    recomputes = False
    """Whether a pass keeps only each layer's input for the backward pass."""

    def __init__(self, module: Any, source: Path | None = None) -> None:
        self._module, self._source, config = module.eval().requires_grad_(False), source, module.config
        names = {id(parameter): name for name, parameter in module.named_parameters()}
        self._body_names = {name: names[id(parameter)] for name, parameter in module.base_model.named_parameters()}
        head = module.get_output_embeddings()
        self._head, self._head_bias = names[id(head.weight)], names.get(id(head.bias))
        tables = (names[id(each.weight)] for each in module.modules() if isinstance(each, nn.Embedding))
        self.vocabulary_weights = frozenset({self._head, *tables})
        # A pass touches few of the table's rows. A GPU would add sparse gradients in no fixed order.
        module.get_input_embeddings().sparse = head.weight.is_cpu
        linears = [each for each in module.base_model.modules() if type(each) is nn.Linear and head.weight.is_cpu]
        for each in linears:
            each.forward = partial(_through, each)  # type: ignore[method-assign]
        self._logit_scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        self._logit_cap = getattr(config, "final_logit_softcapping", None)
        from transformers import GradientCheckpointingLayer

        self._layers = [each for each in module.modules() if isinstance(each, GradientCheckpointingLayer)]
        self._routers = readable_routers(module)
        if not self._routers and has_experts(module):
            self.kind = "transformers (MoE, routers not read)"
            logging.getLogger("rlzoo").warning(
                "%s is a mixture of experts whose routers rlzoo cannot read. It will train, but without routing "
                "replay, and router flips will not be measured. docs/gpu.md lists the families it reads.",
                config.model_type,
            )
        self.experts = len(self._routers[0].weight) if self._routers else 0
        self.vocabulary = len(head.weight)
        self.packs = can_pack(config)
        """Whether a pass leaves out the padding, and reads a group's prompt once."""
        # Other families may read a layer's weight themselves, which a reordered one does not allow.
        self._reorderable = [names[id(each.weight)] for each in linears if self.packs]
        # Newer releases of transformers have renamed it.
        renamed = "cache" in inspect.signature(module.base_model.forward).parameters
        self.cache_argument = "cache" if renamed else "past_key_values"

    def own_weights(self) -> dict[str, Tensor]:
        return {name: parameter.detach() for name, parameter in self._module.named_parameters()}

    def adopt(self, weights: Weights) -> None:
        for name, parameter in self._module.named_parameters():
            parameter.data = weights[name].detach()

    def forward(self, weights: Weights, rollout: Rollout, replay: Tensor | None) -> Forward:
        ids = used_inputs(rollout)
        if not self.packs:
            # Padding is on the right, where causal attention never looks.
            output, routes = self.run(weights, ids, replay, use_cache=False)
            return at_responses(rollout, output.last_hidden_state.float(), routes)
        width = ids.shape[1]
        replay = None if replay is None else replay[:, :width].expand(len(ids), -1, -1, -1)
        cells, tokens = packing = pack(ids, rollout.prompt_lengths + rollout.lengths - 1, replay)
        forced = None if replay is None else replay.flatten(0, 1)[None, cells]
        named = {"position_ids": cells[None] % width, "packing": packing, "use_cache": False}
        output, routes = self.run(weights, ids.flatten()[None, cells], forced, attend_packed, **named)
        return unpacked(rollout, tokens, output.last_hidden_state[0].float(), None if routes is None else routes[0])

    def logits(self, weights: Weights, hidden: Tensor) -> Tensor:
        logits = linear(hidden, weights[self._head], weights.get(self._head_bias or ""))
        logits = logits if self._logit_scale == 1 else logits * self._logit_scale
        return self._logit_cap * (logits / self._logit_cap).tanh() if self._logit_cap else logits

    def generate(self, weights: Weights, activations: str, request: Request, given: Rollout | None) -> Rollout:
        if self.in_bf16:
            weights = {name: weight.bfloat16() for name, weight in weights.items()}
        ready = partial(for_decoding, rows=len(request.seeds), tokens=request.max_tokens)
        head = {**weights, self._head: ready(weights[self._head])}  # apart, as it may be the embedding too
        body = {**weights, **{name: ready(weights[name]) for name in self._reorderable}}
        with self._rounding("exact" if self.in_bf16 and activations == "bf16" else activations):
            decoder = _CachedDecoder(self, body, head, activations)
            return decode(decoder, activations, request, given, weights[self._head].device)

    def decoding_bytes(self, tokens: int) -> int:
        """For one sequence of this length: its keys and values, and the several copies of one token's logits."""
        config = self._module.config.get_text_config()
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        # One layer more, since a layer's cache is copied when rows are dropped.
        values = 2 * (config.num_hidden_layers + 1) * heads * head_size * tokens
        return values * (2 if self.in_bf16 else 4) + 32 * self.vocabulary

    def run(
        self,
        weights: Weights,
        ids: Tensor,
        replay: Tensor | None,
        attend: Callable[..., Any] | None = None,
        **named: Any,
    ) -> tuple[Any, Tensor | None]:
        routes: dict[nn.Module, Tensor] = {}

        def route(router: nn.Module, _: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            if replay is not None:
                forced = replay[:, : ids.shape[1], self._routers.index(router)]
                output = replayed(router, output, forced.flatten(0, 1).long())
            chosen = next(member for member in output if not member.is_floating_point())
            routes[router] = chosen.view(*ids.shape, -1).to(route_dtype(self.experts))
            return output

        @contextmanager
        def arranged() -> Iterator[None]:
            with ExitStack() as stack:
                stack.enter_context(attending_by(attend, self._module.config) if attend else nullcontext())
                # A sampler's weights are bf16 already.
                mixed = self.in_bf16 and weights[self._head].dtype == torch.float32
                stack.enter_context(torch.autocast(ids.device.type, torch.bfloat16) if mixed else nullcontext())
                for router in self._routers:
                    stack.enter_context(router.register_forward_hook(route))
                yield

        with arranged(), ExitStack() as patches:
            for layer in self._layers if self.recomputes and torch.is_grad_enabled() else ():
                layer.forward = partial(_checkpointed, layer, arranged)
                patches.callback(vars(layer).pop, "forward", None)
            body = {name: weights[full_name] for name, full_name in self._body_names.items()}
            output = torch.func.functional_call(self._module.base_model, body, (), {"input_ids": ids, **named})
        return output, torch.stack(list(routes.values()), 2) if routes else None

    @contextmanager
    def _rounding(self, activations: str) -> Iterator[None]:
        def round_input(name: str, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return (round_to(inputs[0], name), *inputs[1:])

        with ExitStack() as hooks:
            for part in self._module.base_model.modules() if activations != "exact" else ():
                if part in self._routers:
                    hooks.enter_context(part.register_forward_pre_hook(partial(round_input, wide(activations))))
                elif isinstance(part, nn.Linear) or type(part).__name__.endswith(("Experts", "Conv1D")):
                    hooks.enter_context(part.register_forward_pre_hook(partial(round_input, activations)))
            yield

    def save(self, weights: Weights, folder: Path) -> None:
        # A checkpoint holds some buffers too, such as the bias with which DeepSeek-V3 and GLM choose their experts.
        stored = self._module.state_dict(keep_vars=True)
        buffers = {name: tensor for name, tensor in stored.items() if not isinstance(tensor, nn.Parameter)}
        state = {name: tensor.detach() for name, tensor in {**buffers, **weights}.items()}
        self._module.save_pretrained(folder, state_dict=state)
        if self._source:
            copy_companions(self._source, folder)


def _through(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return linear(inputs, layer.weight, layer.bias)


def _checkpointed(layer: nn.Module, arranged: Callable[[], Any], *arguments: Any, **named: Any) -> Any:
    """By the backward pass the module has its own weights and hooks back, so the layer is given this pass's again."""
    del layer.forward
    call = partial(torch.func.functional_call, layer, dict(layer.named_parameters()))
    return checkpoint(call, arguments, named, use_reentrant=False, context_fn=lambda: (nullcontext(), arranged()))


class _CachedDecoder:
    def __init__(self, model: Pretrained, body: Weights, head: Weights, activations: str) -> None:
        self._model, self._body, self._head, self._activations = model, body, head, activations
        self._cache: Any = None

    def feed(self, ids: Tensor, positions: Tensor, visible: Tensor) -> tuple[Tensor, Tensor | None]:
        from transformers import Cache

        from rlzoo.engine.models.cached_attention import RoomyLayer, attend_to_cache

        named: dict[str, Any] = {"attention_mask": visible}
        if self._model.packs and self._cache is None:
            self._cache = Cache(layer_class_to_replicate=RoomyLayer)
        elif self._model.packs:
            named = {"attend": attend_to_cache, "visible": visible}
        named[self._model.cache_argument] = self._cache
        output, routes = self._model.run(self._body, ids, None, position_ids=positions, use_cache=True, **named)
        self._cache = output[self._model.cache_argument]
        last = round_to(output.last_hidden_state[:, -1], wide(self._activations))
        return self._model.logits(self._head, last), routes

    def select(self, rows: Tensor) -> None:
        self._cache.reorder_cache(rows)


def load_pretrained(folder: Path, device: torch.device) -> tuple[Pretrained, dict[str, Tensor]]:
    transformers = optional_import("transformers", "hf", "This model")
    transformers.logging.disable_progress_bar()
    try:
        module, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        raise UserError(f"transformers cannot load {folder} as a causal model: {first_line(error)}") from None
    if report["missing_keys"]:
        raise UserError(f"{folder} has no weights for {min(report['missing_keys'])}, which would start at random.")
    model = Pretrained(module.to(device), folder)
    weights, ids = model.own_weights(), torch.arange(2, 5, device=device)[None]
    with torch.no_grad():
        ours = model.logits(weights, model.run(weights, ids, None, use_cache=False)[0].last_hidden_state)
        if not torch.allclose(ours, module(input_ids=ids).logits, rtol=1e-3, atol=1e-3):
            raise UserError(
                f"rlzoo cannot train {module.config.model_type} models: their output layer is of an unknown kind."
            )
    return model, weights
