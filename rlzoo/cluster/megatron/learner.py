"""The driver's side of the Megatron learner: it deals out micro-batches, and puts the results together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlzoo.cluster.megatron.parcels import Parcel, RankLogProbs, deal
from rlzoo.cluster.remote import RemoteLearner
from rlzoo.engine.batches import rate_metric, whole_batch
from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.models.rollout import Rollout
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch

Hand = list[Tensor | None]


class MegatronLearner(RemoteLearner):
    def _spread(
        self, method: str, rollout: Rollout, replay: Tensor | None, batch: Batch | None, *arguments: Any
    ) -> list[tuple[Hand, Any]]:
        """Each rank's rows, with its answer."""
        self.sides.turn(sampling=False)
        layout, workers, whole = self.settings.megatron, self.sides.learners, Parcel(rollout, replay, batch)
        replicas = len(workers) // (layout.tensor_parallel * layout.pipeline_parallel)
        hands = deal(rollout, replicas, self.settings.engine.micro_batch_tokens)
        shortest = (rollout.prompt_lengths + rollout.lengths).argmin()[None]
        stages = layout.stages(0 if replay is None else replay.shape[2])
        parcels: list[Any] = []
        # Megatron numbers its ranks by tensor part first, then replica, then stage.
        for (stage, layers), hand in product(enumerate(stages, 1), hands):
            last = stage == len(stages)
            filler = Parcel(rollout).for_stage(shortest, layers, last)
            own = [filler if rows is None else whole.for_stage(rows, layers, last) for rows in hand]
            parcels += [workers.stored_once(own)] * layout.tensor_parallel
        answers = workers.each(method, [(each, *arguments) for each in parcels])
        return [(hands[rank // layout.tensor_parallel % replicas], answer) for rank, answer in enumerate(answers)]

    def _logprobs(self, method: str, rollout: Rollout, replay: Tensor | None, with_routes: bool) -> LogProbs:
        plain = replace(rollout, top_ids=None, top_logp=None)
        answers: list[tuple[Hand, RankLogProbs]] = self._spread(method, plain, replay, None, with_routes)
        logp, entropy = torch.zeros_like(rollout.logp), torch.zeros_like(rollout.logp)
        for hand, scored in answers:
            for rows, values in zip(hand, scored.tokens, strict=False):
                if rows is not None:
                    row, column = rollout.mask[rows].nonzero(as_tuple=True)
                    logp[rows[row], column], entropy[rows[row], column] = values
        return LogProbs(logp, entropy, self._routes(rollout, answers) if answers[0][1].routes else None)

    def _routes(self, rollout: Rollout, answers: list[tuple[Hand, RankLogProbs]]) -> Tensor:
        example, width = answers[0][1].routes[0][1], rollout.ids.shape[1]
        layers = max(scored.first_layer + scored.routes[0][1].shape[2] for _, scored in answers)
        routes = example.new_zeros(len(rollout), width, layers, example.shape[3])
        for hand, scored in answers:
            for rows, (start, padded) in zip(hand, scored.routes, strict=True):
                if rows is not None:
                    part, first = padded[:, : max(0, width - start)], scored.first_layer
                    routes[rows, start : start + part.shape[1], first : first + part.shape[2]] = part
        return routes

    def passes(self, rollout: Rollout, mini_batches: Sequence[Tensor], live: Tensor) -> list[Tensor]:
        return list(mini_batches)

    def logprobs(self, rollout: Rollout, replay: Tensor | None = None) -> LogProbs:
        # Routes are gigabytes at real sizes, so they travel only where something reads them.
        return self._logprobs(
            "logprobs", rollout, replay, rollout.routes is not None or self.settings.engine.replay != "off"
        )

    def base_logp(self, rollout: Rollout, replay: Tensor | None = None) -> Tensor:
        return self._logprobs("start_logprobs", rollout, replay, False).logp

    def backward(self, experience: Experience, algorithm: Algorithm, seed: int) -> dict[str, float]:
        rollout, replay, limit = experience.rollout, experience.replay, self.settings.rollout.max_tokens
        whole = whole_batch(
            experience, algorithm, seed, limit, lambda: self._logprobs("logprobs", rollout, replay, False)
        )
        totals: dict[str, float] = defaultdict(float)
        for _, share in self._spread("backward", rollout, replay, whole, algorithm):
            for name, value in share.items():
                totals[name] += value
        return dict(totals) | rate_metric(algorithm, whole)

    def update(self, experience: Experience, algorithm: Algorithm, seed: int) -> dict[str, float]:
        metrics = self.backward(experience, algorithm, seed)
        metrics["grad_norm"] = self.sides.learners.all("step", metrics.get("rate_scale", 1.0))[0]
        return metrics | (self.sides.learners.all("clip_metrics")[0] if self.settings.optimiser.max_grad_ratio else {})

    def export(self, folder: Path) -> None:
        self.sides.recall_learner()
        self.sides.learners.all("export", folder.resolve(), self.sides.buckets)
