"""The training loop, for every algorithm and back end."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from rlzoo.config.run import RolloutSettings, RunSettings
from rlzoo.engine.experience import Experience, LogProbs
from rlzoo.engine.measure import Metrics, measure, probe_gap
from rlzoo.engine.protocols import Backend, Generator
from rlzoo.models.rollout import Request, Rollout
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.discrepancy import discrepancy
from rlzoo.seeding import derive, sequence_seeds
from rlzoo.tasks.task import Prompt, Task

_EVALUATED = ("accuracy", "second_accuracy", "probe_gap")


@dataclass(frozen=True)
class Groups:
    rollout: Rollout
    rewards: Tensor  # [prompts, group]
    timeouts: int = 0


def sample_groups(
    sampler: Generator,
    task: Task,
    prompts: Sequence[Prompt],
    settings: RolloutSettings,
    key: tuple[int | str, ...],
    top_logprobs: int = 0,
    testing: bool = False,
) -> Groups:
    size = settings.group_size
    seeds = sequence_seeds(len(prompts) * size, *key)
    ids = [prompt.ids for prompt in prompts]
    rollout = sampler.generate(
        Request(ids, size, seeds, settings.max_tokens, task.stop_ids, settings.temperature, top_logprobs)
    )
    asked = [prompt for prompt in prompts for _ in range(size)]
    rewards = task.reward(asked, rollout.tokens.numpy(), rollout.lengths.numpy(), testing)
    return Groups(rollout, torch.from_numpy(rewards.values).view(-1, size), rewards.timeouts)


class Trainer:
    def __init__(self, algorithm: Algorithm, task: Task, backend: Backend, settings: RunSettings) -> None:
        self.algorithm, self.task, self.backend, self.settings = algorithm, task, backend, settings
        self.steps_done = 0
        self.seconds: dict[str, float] = defaultdict(float)
        """Time spent in each phase. It stays out of the metrics, which a rerun must repeat exactly."""
        self.token_logps = (torch.zeros(0), torch.zeros(0))
        """The learner's and the sampler's log-probs of the latest step's tokens."""
        self._test = task.test_prompts(settings.evaluation.problems) if settings.evaluation.every else []
        self._second_test = task.second_test[: settings.evaluation.problems]
        self._probes: Rollout | None = None

    def step(self) -> Metrics:
        """Sample, grade, score, update and sync. `non_finite` in the result means that the run cannot go on."""
        step, every = self.steps_done + 1, self.settings.evaluation.every
        learner, replay_mode = self.backend.learner, self.settings.engine.replay
        start = {f"start_{name}": value for name, value in self._evaluate(0).items()} if every and step == 1 else {}

        with self._phase("sampling"):
            groups, kept, sampling = self._collect(step)
        with self._phase("scoring"):
            rollout = groups.rollout
            old = learner.logprobs(rollout, rollout.routes if replay_mode == "r3" else None)
            ref_logp = learner.base_logp(rollout)
            measured = self._measure(groups, old, ref_logp)
        with self._phase("updating"):
            updates = self._update(step, groups, kept, old, ref_logp)
            self.backend.sampler.sync(learner.weights())

        metrics = {"step": step, **measured, **sampling, **start}
        # An algorithm's metric never stands in for one of the engine's.
        reserved = {*metrics, *_EVALUATED, *(f"start_{name}" for name in _EVALUATED), "non_finite"}
        metrics |= {f"algorithm_{name}" if name in reserved else name: value for name, value in updates.items()}
        if not all(math.isfinite(value) for value in metrics.values() if value is not None):
            metrics["non_finite"] = 1
        elif every and (step % every == 0 or step == self.settings.steps):
            metrics |= self._evaluate(step)
        self.steps_done = step
        return metrics

    def _collect(self, step: int) -> tuple[Groups, Tensor, Metrics]:
        """The first round whole, then replacements for the groups that the algorithm drops; and which to train on."""
        settings, seed = self.settings.rollout, self.settings.seed
        rollouts, rewards, kept, timeouts = [], [], [], 0
        missing = settings.prompts
        for attempt in range(settings.max_rounds):
            # Replacements have a stream of their own, so that every algorithm's first round has the same prompts.
            stream = derive(seed, "replacements", attempt) if attempt else seed
            prompts = self.task.training_prompts(stream, (step - 1) * settings.prompts, settings.prompts)
            key = (seed, "rollout", step, attempt)
            drawn = sample_groups(
                self.backend.sampler, self.task, prompts, settings, key, self.algorithm.needs_top_logprobs
            )
            with self.algorithm.authors_errors():
                keep = self.algorithm.objective.keep_groups(drawn.rewards)
            keep = keep & (keep.cumsum(0) <= missing)
            taken = keep if attempt else torch.ones_like(keep)
            rollouts.append(drawn.rollout[taken.repeat_interleave(settings.group_size)] if attempt else drawn.rollout)
            rewards.append(drawn.rewards[taken])
            kept.append(keep[taken])
            timeouts += drawn.timeouts
            missing -= int(keep.sum())
            if not missing:
                break
        counts: Metrics = {
            "rounds": len(rollouts),
            "groups_trained": settings.prompts - missing,
            "grader_timeouts": timeouts,
        }
        return Groups(Rollout.join(rollouts), torch.cat(rewards)), torch.cat(kept), counts

    def _measure(self, groups: Groups, old: LogProbs, ref_logp: Tensor) -> Metrics:
        """On the first round alone, so that dropping groups cannot flatter an algorithm's figures."""
        prompts = self.settings.rollout.prompts
        rows = slice(0, prompts * self.settings.rollout.group_size)
        rollout = groups.rollout[rows]
        first = LogProbs(old.logp[rows], old.entropy[rows], None if old.routes is None else old.routes[rows])
        self.token_logps = (first.logp.masked_select(rollout.mask), rollout.logp.masked_select(rollout.mask))
        unforced: Metrics = {}
        if self.settings.engine.replay == "r3":
            free = self.backend.learner.logprobs(rollout)
            first = replace(first, routes=free.routes)
            unforced["mismatch_no_replay"] = discrepancy(free.logp, rollout.logp, rollout.mask)["mismatch"]
        return measure(rollout, groups.rewards[:prompts], first, ref_logp[rows]) | unforced

    def _update(self, step: int, groups: Groups, kept: Tensor, old: LogProbs, ref_logp: Tensor) -> Metrics:
        """One pass over the kept groups, in disjoint mini-batches. Each metric is a mean over the updates."""
        rollout, objective = groups.rollout, self.algorithm.objective
        rows = kept.repeat_interleave(self.settings.rollout.group_size).nonzero()[:, 0]
        if not len(rows):
            return {"updates": 0, "loss": None, "grad_norm": None, "clip_fraction": None}
        advantages = torch.zeros_like(groups.rewards)
        with self.algorithm.authors_errors():
            lengths = rollout.lengths.view_as(groups.rewards)[kept]
            shaped = objective.shape_rewards(groups.rewards[kept], lengths, self.settings.rollout.max_tokens)
            advantages[kept] = self.algorithm.advantages(shaped).to(advantages.dtype)
            mask = rollout.mask & objective.keep_responses(rollout.truncated)[:, None]
        replay = None if self.settings.engine.replay == "off" else old.routes
        experience = Experience(rollout, mask, advantages.flatten(), old.logp, ref_logp, replay)

        results: dict[str, list[float]] = defaultdict(list)
        mini_batches = rows.tensor_split(min(self.settings.optimiser.updates, len(rows)))
        for index, mini_batch in enumerate(mini_batches):
            seed = derive(self.settings.seed, "update", step, index)
            for name, value in self.backend.learner.update(experience[mini_batch], self.algorithm, seed).items():
                results[name].append(value)
        means = {name: fmean(values) if math.isfinite(sum(values)) else math.nan for name, values in results.items()}
        return {"updates": len(mini_batches), "clip_fraction": 0.0, **means}

    def _evaluate(self, step: int) -> Metrics:
        evaluation, sampling = self.settings.evaluation, self.settings.rollout
        with self._phase("evaluating"):
            repeated = sampling.model_copy(update={"group_size": evaluation.samples})
            key = (self.settings.seed, "evaluation", step)
            tested = sample_groups(self.backend.evaluator, self.task, self._test, repeated, key, testing=True)
            metrics: Metrics = {"accuracy": float(tested.rewards.mean())}
            if self._second_test:
                tested = sample_groups(
                    self.backend.evaluator, self.task, self._second_test, repeated, (*key, 2), testing=True
                )
                metrics["second_accuracy"] = float(tested.rewards.mean())
            if step == 0 and evaluation.probes:
                # The start policy's own responses, the same for every seed and algorithm.
                single = sampling.model_copy(update={"group_size": 1})
                prompts = self._test[: evaluation.probes]
                probes = sample_groups(
                    self.backend.evaluator, self.task, prompts, single, ("probes",), testing=True
                ).rollout
                self._probes = replace(probes, routes=None)
            if self._probes is not None:
                sampler_logp = self.backend.sampler.logprobs(self._probes, sampling.temperature)
                learner_logp = self.backend.learner.logprobs(self._probes).logp
                metrics["probe_gap"] = probe_gap(learner_logp, sampler_logp, self._probes.mask)
        return metrics

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - began

    def state_dict(self) -> dict[str, Tensor]:
        parts = {
            "trainer": {"steps_done": torch.tensor(self.steps_done)},
            "probes": {} if self._probes is None else self._probes.tensors(),
            "learner": self.backend.learner.state_dict(),
            "sampler": self.backend.sampler.state_dict(),
        }
        return {f"{part}/{name}": value for part, state in parts.items() for name, value in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            part, _, name = key.partition("/")
            parts[part][name] = value
        self.steps_done = int(parts["trainer"]["steps_done"])
        self._probes = Rollout(**parts["probes"]) if parts["probes"] else None
        self.backend.learner.load_state_dict(parts["learner"])
        self.backend.sampler.load_state_dict(parts["sampler"])
