"""The training loop, for every algorithm and back end."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from rlzoo.engine.batches import logprobs_in_passes, needing_gradient
from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.groups import Groups, Sample, request_for, sample_groups
from rlzoo.engine.held_out import EVALUATED, HeldOut
from rlzoo.engine.measure import Metrics, measure, sampler_discrepancy
from rlzoo.engine.models.rollout import Rollout
from rlzoo.engine.phases import Phases
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RunSettings
from rlzoo.objective.algorithm import Algorithm
from rlzoo.seeding import derive
from rlzoo.settings import flatten
from rlzoo.tasks.task import Prompt, Task


class _Plan(NamedTuple):
    """What a step will train on."""

    mask: Tensor  # [seq, tok]
    advantages: Tensor  # [seq]
    mini_batches: list[Tensor]
    """The rows of each update, over all epochs."""


class Trainer:
    def __init__(self, algorithm: Algorithm, task: Task, backend: Backend, settings: RunSettings) -> None:
        self.algorithm, self.task, self.backend, self.settings = algorithm, task, backend, settings
        self.steps_done = 0
        self.state = algorithm.initial_state()
        self._phase = Phases(backend.peak_memory if settings.engine.timings else None)
        self.seconds = self._phase.seconds
        """Time spent in each phase."""
        self._tokens: dict[str, int] = {}
        self.logps = (torch.zeros(0, 0), torch.zeros(0, 0), torch.zeros(0, 0, dtype=torch.bool))
        """The learner's and the sampler's log-probs of the latest step's responses, and their mask."""
        self.samples: list[Sample] = []
        """A few responses as text, if the latest step was evaluated."""
        self._held_out = HeldOut(task, backend, settings)

    def step(self) -> Metrics:
        """Sample, reward, measure, update and sync. `non_finite` in the result means that the run cannot go on."""
        self._held_out.tokens = 0
        metrics = self._step()
        if not self.settings.engine.timings:
            return metrics
        # Last, so that an algorithm's state never depends on the clock.
        return metrics | self._phase.take(self._tokens | {"evaluating": self._held_out.tokens})

    def _step(self) -> Metrics:
        step, evaluation, learner = self.steps_done + 1, self.settings.evaluation, self.backend.learner
        self.samples = []
        start = self._evaluate(0) if evaluation.every and step == 1 else {}

        with self._phase("sampling"):
            groups, kept, counts = self._collect(step)
        if self.backend.sample_ahead and step < self.settings.steps:
            prompts, key = self._round(step + 1, 0)
            top = self.algorithm.needs_top_logprobs
            self.backend.sample_ahead(request_for(self.task, prompts, self.settings.rollout, key, top))
        with self._phase("scoring"):
            rollout = groups.rollout
            forced = rollout.routes if self.settings.engine.replay == "r3" else None
            plan = self._plan(step, groups, kept)
            old = self._old_logprobs(rollout, forced, plan)
            needs_base = self.algorithm.needs_ref_logp or step == 1 or step % evaluation.base_every == 0
            ref_logp = learner.base_logp(rollout, forced) if needs_base else None
            measured = self._measure(groups, old, ref_logp)
        with self._phase("updating"):
            updates = self._update(step, rollout, plan, old, ref_logp)
        with self._phase("syncing"):
            self.backend.sampler.sync(learner.weights(), step)

        metrics = {"step": step, **measured, **counts, **{f"start_{name}": value for name, value in start.items()}}
        metrics |= {key: float(value) for key, value in flatten(self.state, "state/", "/").items() if _is_number(value)}
        # An algorithm's metric never stands in for one of the engine's.
        reserved = {*metrics, *EVALUATED, "non_finite", "stopped"}
        metrics |= {f"algorithm_{name}" if name in reserved else name: value for name, value in updates.items()}
        self.steps_done = step
        if not all(math.isfinite(value) for value in metrics.values() if value is not None):
            return metrics | {"non_finite": 1}

        # What is measured on held-out problems never steers training.
        training = {name: value for name, value in metrics.items() if name.removeprefix("start_") not in EVALUATED}
        self.state = self.algorithm.next_state(self.state, training)
        if evaluation.every and (step % evaluation.every == 0 or step == self.settings.steps):
            metrics |= self._evaluate(step)
            self.samples += groups.samples(self.task, step, "train")
        return metrics

    def _collect(self, step: int) -> tuple[Groups, Tensor, Metrics]:
        """The first round whole, then replacements for the groups that the algorithm drops; and which to train on."""
        settings = self.settings.rollout
        rounds: list[Groups] = []
        rollouts, rewards, kept = [], [], []
        missing = settings.prompts
        for attempt in range(settings.max_rounds):
            prompts, key = self._round(step, attempt)
            drawn = sample_groups(
                self.backend.sampler, self.task, prompts, settings, key, self.algorithm.needs_top_logprobs
            )
            keep = self.algorithm.keep_groups(drawn.rewards)
            keep = keep & (keep.cumsum(0) <= missing)
            taken = keep if attempt else torch.ones_like(keep)
            rounds.append(drawn)
            rollouts.append(drawn.rollout[taken.repeat_interleave(settings.group_size)] if attempt else drawn.rollout)
            rewards.append(drawn.rewards[taken])
            kept.append(keep[taken])
            missing -= int(keep.sum())
            if not missing:
                break
        counts: Metrics = {
            "rounds": len(rounds),
            "tokens_sampled": (sampled := sum(int(each.rollout.lengths.sum()) for each in rounds)),
            "groups_trained": settings.prompts - missing,
            "grader_timeouts": sum(each.timeouts for each in rounds),
        }
        if rounds[0].no_answer is not None:
            counts["no_answer"] = rounds[0].no_answer
        joined, trained = Rollout.join(rollouts), torch.cat(kept)
        if self.settings.engine.timings:
            self._tokens = {
                "sampling": sampled,
                "scoring": int(joined.lengths.sum()),
                "updating": int(joined.lengths.view(len(trained), -1)[trained].sum()) * self.settings.optimiser.epochs,
            }
        return replace(rounds[0], rollout=joined, rewards=torch.cat(rewards)), trained, counts

    def _round(self, step: int, attempt: int) -> tuple[list[Prompt], tuple[int | str, ...]]:
        """Its prompts, and the key of its random draws."""
        seed, count = self.settings.seed, self.settings.rollout.prompts
        # Replacements have a stream of their own, so that every algorithm's first round has the same prompts.
        stream = derive(seed, "replacements", attempt) if attempt else seed
        return self.task.training_prompts(stream, (step - 1) * count, count), (seed, "rollout", step, attempt)

    def _measure(self, groups: Groups, old: LogProbs, ref_logp: Tensor | None) -> Metrics:
        """On the first round alone, so that dropping groups cannot flatter an algorithm's figures."""
        prompts = self.settings.rollout.prompts
        rows = slice(0, prompts * self.settings.rollout.group_size)
        rollout = groups.rollout[rows]
        first = LogProbs(old.logp[rows], old.entropy[rows], None if old.routes is None else old.routes[rows])
        self.logps = (first.logp, rollout.logp, rollout.scored)
        unforced: Metrics = {}
        if self.settings.engine.replay == "r3":
            free = self.backend.learner.logprobs(rollout)
            first = replace(first, routes=free.routes)
            unforced["mismatch_no_replay"] = sampler_discrepancy(free.logp, rollout)["mismatch"]
        return (
            measure(rollout, groups.rewards[:prompts], first, None if ref_logp is None else ref_logp[rows]) | unforced
        )

    def _plan(self, step: int, groups: Groups, kept: Tensor) -> _Plan:
        """Each epoch is one pass over the kept groups, in disjoint mini-batches."""
        rollout, algorithm, advantages = groups.rollout, self.algorithm, torch.zeros_like(groups.rewards)
        if not kept.any():
            return _Plan(rollout.mask, advantages.flatten(), [])
        lengths = rollout.lengths.view_as(groups.rewards)[kept]
        shaped = algorithm.shape_rewards(groups.rewards[kept], lengths, self.settings.rollout.max_tokens)
        advantages[kept] = algorithm.advantages(shaped, lengths).to(advantages.dtype)
        return _Plan(
            rollout.mask & algorithm.keep_responses(rollout.truncated)[:, None],
            advantages.flatten(),
            list(self._mini_batches(step, torch.arange(len(rollout)).view_as(groups.rewards)[kept])),
        )

    def _old_logprobs(self, rollout: Rollout, forced: Tensor | None, plan: _Plan) -> LogProbs:
        """In the first epoch's own passes. Other neighbours would round otherwise, and the ratio would start off 1."""
        learner, live = self.backend.learner, needing_gradient(self.algorithm, plan.mask, plan.advantages)
        first_epoch = plan.mini_batches[: len(plan.mini_batches) // self.settings.optimiser.epochs]
        return logprobs_in_passes(learner, rollout, forced, learner.passes(rollout, first_epoch, live))

    def _update(self, step: int, rollout: Rollout, plan: _Plan, old: LogProbs, ref_logp: Tensor | None) -> Metrics:
        """Metrics are means over the updates."""
        algorithm, mini_batches = self.algorithm, plan.mini_batches
        if not mini_batches:
            return {"updates": 0, "loss": None, "grad_norm": None, "clip_fraction": None}
        experience = Experience(
            rollout=replace(rollout, routes=None),
            mask=plan.mask,
            advantages=plan.advantages,
            old_logp=old.logp,
            ref_logp=ref_logp if algorithm.needs_ref_logp else None,
            replay=None if self.settings.engine.replay == "off" else old.routes,
            old_entropy=old.entropy if algorithm.needs_entropy else None,
            state=self.state,
            step=step,
        )
        results: dict[str, list[float]] = defaultdict(list)
        age = self.settings.sampler.steps_behind(step) * len(mini_batches)
        for index, rows in enumerate(mini_batches):
            seed, part = derive(self.settings.seed, "update", step, index), replace(experience[rows], age=age + index)
            for name, value in self.backend.learner.update(part, algorithm, seed).items():
                results[name].append(value)
        means = {name: fmean(values) if math.isfinite(sum(values)) else math.nan for name, values in results.items()}
        return {"updates": len(mini_batches), "clip_fraction": 0.0, **means}

    def _mini_batches(self, step: int, groups: Tensor) -> Iterator[Tensor]:
        """`groups` is [prompts, group] row numbers. Each further epoch takes the groups in a new order."""
        for epoch in range(self.settings.optimiser.epochs):
            if epoch:
                generator = torch.Generator().manual_seed(derive(self.settings.seed, "epoch", step, epoch))
                groups = groups[torch.randperm(len(groups), generator=generator)]
            yield from groups.flatten().tensor_split(min(self.settings.optimiser.updates, groups.numel()))

    def _evaluate(self, step: int) -> Metrics:
        with self._phase("evaluating"):
            metrics, samples = self._held_out.evaluate(step)
        self.samples += samples
        return metrics

    def state_dict(self) -> dict[str, Tensor]:
        fixed, remembered = self._held_out.fixed_sequences, bytearray(json.dumps(self.state).encode())
        parts = {
            "trainer": {"steps_done": torch.tensor(self.steps_done)},
            "algorithm": {"state": torch.frombuffer(remembered, dtype=torch.uint8)} if self.state else {},
            "probes": {} if fixed is None else fixed.tensors(),
            "learner": self.backend.learner.state_dict(),
            "sampler": self.backend.sampler.state_dict(),
        }
        return {f"{part}/{name}": value for part, state in parts.items() for name, value in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Where the algorithm's or the sampler's part is left out, that side starts afresh."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            part, _, name = key.partition("/")
            parts[part][name] = value
        self.steps_done = int(parts["trainer"]["steps_done"])
        remembered = parts["algorithm"].get("state")
        self.state = self.algorithm.initial_state() if remembered is None else json.loads(remembered.numpy().tobytes())
        self._held_out.fixed_sequences = Rollout(**parts["probes"]) if parts["probes"] else None
        self.backend.learner.load_state_dict(parts["learner"])
        if parts["sampler"]:
            self.backend.sampler.load_state_dict(parts["sampler"])
        else:
            self.backend.sampler.sync(self.backend.learner.weights(), 0)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)
