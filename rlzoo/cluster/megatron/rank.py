"""One rank of the Megatron learner."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state, tensor_parallel
from megatron.core.pipeline_parallel import get_forward_backward_func
from torch import Tensor

from rlzoo.cluster.architecture import Architecture, parameter_shapes
from rlzoo.cluster.host_memory import Keeper
from rlzoo.cluster.megatron import weights
from rlzoo.cluster.megatron.model import build
from rlzoo.cluster.megatron.optimiser import Optimiser
from rlzoo.cluster.megatron.parcels import Parcel, RankLogProbs
from rlzoo.cluster.megatron.routes import RouteTap
from rlzoo.cluster.megatron.state import COUNTS, RankState
from rlzoo.cluster.megatron.vocabulary import sharded_logprobs
from rlzoo.cluster.rendezvous import meet
from rlzoo.cluster.shards import Stateful
from rlzoo.cluster.transfer import Entries, Sender, laid_out, size_of
from rlzoo.engine.batches import over_kept, wanted_ids, with_logp
from rlzoo.engine.models.logprobs import TokenLogProbs
from rlzoo.engine.models.model import at_responses, route_dtype, used_inputs
from rlzoo.engine.settings import RunSettings
from rlzoo.objective.algorithm import Algorithm


class MegatronRank(Sender, Keeper, Stateful):
    def __init__(self, folder: Path, settings: RunSettings, store: Path | str, rank: int, ranks: int, gpu: int) -> None:
        super().__init__()
        self._folder, self._settings, self._model = folder, settings, Architecture.read(folder / "config.json")
        self.device = torch.device("cuda", gpu) if torch.cuda.is_available() else torch.device("cpu")
        self._join(store, rank, ranks)
        self.body = build(self._model, settings.megatron, self.device)
        self.dtype, self.shapes = self.body.config.params_dtype, parameter_shapes(folder)
        self.position = weights.Position(
            tensor_rank=parallel_state.get_tensor_model_parallel_rank(),
            first_layer=self.body.decoder.layers[0].layer_number - 1,
            first_expert=self.body.decoder.layers[0].mlp.local_expert_indices[0] if self._model.experts else 0,
            first_replica=parallel_state.get_data_parallel_rank() == 0,
            first_expert_replica=parallel_state.get_expert_data_parallel_rank() == 0,
        )
        self._require_cover()
        weights.load(self._pieces(), self.shapes, folder)
        self._start = [parameter.detach().to("cpu", copy=True) for parameter in self.body.parameters()]
        self.optimiser = Optimiser(self.body, settings.optimiser)
        self._state = RankState(self.optimiser, self._model, self.position, self.shapes)
        self._taps = [RouteTap() for _ in self.body.decoder.layers] if self._model.experts else []
        for layer, tap in zip(self.body.decoder.layers, self._taps, strict=False):
            layer.mlp.router.router_replay = tap

    def _join(self, store: Path | str, rank: int, ranks: int) -> None:
        layout, minutes = self._settings.megatron, self._settings.cluster.short_minutes
        torch.set_num_threads(self._settings.engine.thread_count)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        backend, timeout = "nccl" if self.device.type == "cuda" else "gloo", timedelta(minutes=minutes)
        dist.init_process_group(backend, None, timeout, ranks, rank, meet(store, ranks, timeout))
        parallel_state.initialize_model_parallel(
            tensor_model_parallel_size=layout.tensor_parallel,
            pipeline_model_parallel_size=layout.pipeline_parallel,
            expert_model_parallel_size=layout.expert_parallel,
            expert_tensor_parallel_size=1,
            distributed_timeout_minutes=minutes,
            create_gloo_process_groups=False,  # nothing uses them, and they often fail to link nodes
        )
        tensor_parallel.model_parallel_cuda_manual_seed(0)

    def parameters(self) -> dict[str, Tensor]:
        return dict(self.body.named_parameters())

    def _pieces(self, step: int | None = None) -> Iterator[weights.Piece]:
        return weights.pieces(self.weights_after(step).items(), self._model, self.position)

    def _require_cover(self) -> None:
        """The ranks' own pieces must make up each tensor exactly, or a sync would send zeros or sums."""
        owned = dict.fromkeys(self.shapes, 0)
        for piece in self._pieces():
            owned[piece.name] += piece.values.numel() * piece.owned
        counts = torch.tensor(list(owned.values()), device=self.device)
        dist.all_reduce(counts)
        for (name, shape), count in zip(self.shapes.items(), counts.tolist(), strict=True):
            if count != prod(shape):
                raise ValueError(f"Megatron's ranks hold {count} values of {name}, which has {prod(shape)}.")

    def _run(
        self, parcels: Sequence[Parcel], finish: Callable[..., Any], train: bool, routes: list[Any] | None
    ) -> None:
        """Pass every micro-batch through the pipeline. The last stage calls `finish(parcel, scores)`."""
        self.body.train(train)
        for tap in self._taps:
            tap.recomputing = train and self._settings.megatron.recompute

        def forward(stream: Iterator[Parcel], model: Any) -> tuple[Tensor, Callable[..., Any]]:
            parcel = next(stream).to(self.device)
            ids = used_inputs(parcel.rollout)
            ids = torch.nn.functional.pad(ids, (0, -ids.shape[1] % self._settings.megatron.tensor_parallel))
            share = ids.shape[1] // self._settings.megatron.tensor_parallel
            positions = slice(self.position.tensor_rank * share, (self.position.tensor_rank + 1) * share)
            self._force_routes(parcel, positions)
            hidden = model(ids, None, None)
            if routes is not None and self._taps:
                chosen = torch.stack([tap.chosen.view(share, len(ids), -1) for tap in self._taps], 2).transpose(0, 1)
                routes.append((positions.start, chosen.to("cpu", route_dtype(self._model.experts))))
            return hidden, lambda hidden, **_: finish(parcel, self._logprobs(parcel, hidden))

        with torch.set_grad_enabled(train):
            get_forward_backward_func()(
                forward_step_func=forward,
                data_iterator=iter(parcels),
                model=self.optimiser.model,
                num_microbatches=len(parcels),
                seq_length=1,  # the stages tell each other each micro-batch's shape
                micro_batch_size=1,
                forward_only=not train,
                collect_non_loss_data=not train,
            )

    def _force_routes(self, parcel: Parcel, positions: slice) -> None:
        inputs = parcel.rollout.prompt_lengths + parcel.rollout.lengths - 1
        wanted = torch.arange(positions.start, positions.stop, device=self.device)
        for layer, tap in enumerate(self._taps, self.position.first_layer - parcel.first_layer):
            tap.forced = None
            if parcel.replay is not None:
                given = parcel.replay[:, wanted.clamp(max=parcel.replay.shape[1] - 1), layer].long()
                # Megatron lists tokens by position first.
                tap.forced = given.where((wanted < inputs[:, None])[..., None], -1).transpose(0, 1).flatten(0, 1)

    def _logprobs(self, parcel: Parcel, hidden: Tensor) -> TokenLogProbs:
        rollout, with_entropy = parcel.rollout, parcel.batch is not None and parcel.batch.entropy is not None
        if self.body.config.sequence_parallel:
            hidden = tensor_parallel.gather_from_sequence_parallel_region(hidden)
        rows = at_responses(rollout, hidden.transpose(0, 1), None).hidden
        temperature = self._settings.rollout.temperature
        read = sharded_logprobs(self.body.head, rows, wanted_ids(rollout), temperature, with_entropy)
        return over_kept(rollout, read)

    def logprobs(self, parcels: Sequence[Parcel], with_routes: bool) -> RankLogProbs:
        scored = RankLogProbs([], [], self.position.first_layer)

        def keep(_: Parcel, read: TokenLogProbs) -> None:
            if self.position.tensor_rank == 0:
                scored.tokens.append((read.logp[:, 0].cpu(), read.entropy.cpu()))

        self._run(parcels, keep, train=False, routes=scored.routes if with_routes else None)
        return scored

    @torch.no_grad()
    def start_logprobs(self, parcels: Sequence[Parcel], with_routes: bool) -> RankLogProbs:
        """The start weights wait in host memory, and change places with the current ones."""
        current = [parameter.to("cpu", copy=True) for parameter in self.body.parameters()]
        self._place(self._start)
        scored = self.logprobs(parcels, with_routes)
        self._place(current)
        return scored

    def _place(self, values: list[Tensor]) -> None:
        for parameter, value in zip(self.body.parameters(), values, strict=True):
            parameter.copy_(value)

    def backward(self, parcels: Sequence[Parcel], algorithm: Algorithm) -> dict[str, float]:
        """Leave the gradient in Megatron's buffers. Returns this rank's share of the metrics."""
        totals: dict[str, float] = defaultdict(float)
        self.optimiser.zero_grad()
        self._run(parcels, partial(self._loss, algorithm, totals), train=True, routes=None)
        return dict(totals) if self.position.tensor_rank == 0 else {}

    def _loss(self, algorithm: Algorithm, totals: dict[str, float], parcel: Parcel, read: TokenLogProbs) -> Any:
        # A filler, or a loss without gradient, must still join the other ranks' backward pass.
        loss = 0 * read.logp.sum()
        if parcel.batch is not None:
            out = algorithm.loss(with_logp(parcel.batch, parcel.rollout.mask.nonzero(as_tuple=True), *read))
            loss = loss + out.loss
            for name, value in (out.metrics | {"loss": out.loss.item()}).items():
                totals[name] += value
        return loss, torch.zeros((), dtype=torch.int, device=self.device), {}

    def step(self, rate_scale: float = 1.0) -> float:
        return self.optimiser.step(rate_scale)

    def clip_metrics(self) -> dict[str, float]:
        return self.optimiser.clip.metrics

    def on_device(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.optimiser.on_device()

    def fill(self, tensors: dict[str, Tensor], bucket: Tensor, step: int | None = None) -> None:
        """Each value has one owner, so a sum over the ranks gathers every kind of split at once."""
        bucket.zero_()
        weights.write_owned(self._pieces(step), tensors)
        dist.all_reduce(bucket)

    def export(self, folder: Path, buckets: Sequence[Entries]) -> None:
        def gathered() -> Iterator[dict[str, Tensor]]:
            for entries in buckets:
                self.fill(laid_out(self.bucket, entries), self.bucket[: size_of(entries)])
                yield laid_out(self.bucket, entries)

        weights.export(gathered(), len(buckets), self._folder, folder) if dist.get_rank() == 0 else deque(gathered(), 0)

    def save_shard(self, path: Path) -> None:
        self._state.save(path.parent)

    def load_shard(self, path: Path) -> None:
        # Format 1 has a file for each rank.
        self._state.load(path.parent) if (path.parent / COUNTS).exists() else super().load_shard(path)

    def save_kept(self, path: Path) -> None:
        self._state.save_weights(self.kept, path.parent)

    def load_kept(self, path: Path, steps: Collection[int]) -> None:
        self.kept = self._state.load_weights(steps, path.parent)

    def state_dict(self) -> dict[str, Tensor]:
        return self.optimiser.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.optimiser.load_state_dict(state)
