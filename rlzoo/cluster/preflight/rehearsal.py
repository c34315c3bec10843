"""The checks of `rlzoo preflight` that take the model: a small step, timed, on any back end."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from rlzoo.cluster.agreement import check_responses, require_repeatable, require_small_gap
from rlzoo.cluster.preflight.findings import Checklist
from rlzoo.engine.experience import Experience
from rlzoo.engine.groups import sample_groups
from rlzoo.engine.measure import router_flips, sampler_discrepancy
from rlzoo.engine.models.rollout import Rollout
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RunSettings
from rlzoo.errors import RunError
from rlzoo.files.tensors import CHECKPOINT, load_tensors, save_tensors
from rlzoo.objective.spec import algorithm
from rlzoo.tasks.task import Task

_SAMPLER_MEMORY = "If memory ran out, lower vllm.memory_share or engine.decode_tokens."
_LEARNER_MEMORY = "If memory ran out, lower engine.micro_batch_tokens, or split the model further."
_NEAR = 3
_MOST_FLIPS = 0.9  # unrelated routes differ almost everywhere; 16-bit arithmetic changes far fewer


class Rehearsal:
    def __init__(self, backend: Backend, task: Task, settings: RunSettings, folder: Path, findings: Checklist) -> None:
        self._backend, self._task, self._settings = backend, task, settings
        self._folder, self._findings, self._learner = folder, findings, backend.learner

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._findings.seconds[phase] = time.perf_counter() - began

    def run(self, prompts: int, opening_k3: float | None = None) -> None:
        findings = self._findings
        with findings.trying("generation", _SAMPLER_MEMORY):
            few = check_responses(self._backend, self._task, self._settings)
        with findings.trying("repeated pass"):
            require_repeatable(self._learner, few, self._settings)
        findings.add("repeated pass", "passed", "The learner scores the same responses alike twice.")
        with findings.trying("generation"):
            gap, routes = require_small_gap(self._learner, few, self._settings), self._routes(few)
        with findings.trying("generation", _SAMPLER_MEMORY), self._timed("sampling"):
            asked = self._task.training_prompts(0, 0, prompts)
            rollout = sample_groups(self._backend.sampler, self._task, asked, self._settings.rollout, (0,)).rollout
        sizes = f"{len(rollout)} responses of {float(rollout.lengths.float().mean()):.0f} tokens on average."
        findings.add("generation", "passed", f"{sizes} The sides' log-probs differ by {gap:.2g}. {routes}")
        with findings.trying("update", _LEARNER_MEMORY):
            before, batch = self._sampled(), self._update(rollout)
        if opening_k3:
            self._opening(sampler_discrepancy(batch.old_logp, rollout)["k3_kl"] or 0, opening_k3)
        with findings.trying("weight sync"):
            self._sync(before)
        with findings.trying("checkpoint", "Check the file system of --out, and its quota."):
            self._checkpoint(batch[:8])

    def _opening(self, k3: float, meant: float) -> None:
        told = f"k3 opens at {k3:.2g}, and this track is meant to open at {meant:.2g}."
        if 1 / _NEAR <= k3 / meant <= _NEAR:
            self._findings.add("opening", "passed", told)
        else:
            self._findings.add("opening", "warning", f"{told} So its runs test an error of another size.")

    def _routes(self, rollout: Rollout) -> str:
        if (flips := router_flips(rollout, self._learner.logprobs(rollout).routes)) is None:
            return "This suite's sampler reports no routes."
        if flips > _MOST_FLIPS:
            raise RunError(
                f"The sampler's routes differ from the learner's at {flips:.0%} of tokens and layers, so they are "
                "misread. Set vllm.routed_experts=false and engine.replay=off, and report it."
            )
        return f"Their routes differ at {flips:.1%} of tokens and layers."

    def _update(self, rollout: Rollout) -> Experience:
        replay = self._settings.engine.replay
        with self._timed("scoring"):
            old = self._learner.logprobs(rollout, rollout.routes if replay == "r3" else None)
        # Real advantages may all be zero, and the gradient with them.
        advantages = torch.linspace(1, -0.9, len(rollout))
        routes = None if replay == "off" else old.routes
        batch = Experience(replace(rollout, routes=None), rollout.mask, advantages, old.logp, None, routes)
        with self._timed("updating"):
            norm = self._learner.update(batch, algorithm("grpo"), 0)["grad_norm"]
        if not (math.isfinite(norm) and norm > 0):
            raise RunError(f"The gradient's norm is {norm}. Check the model's weights, or try megatron.precision=fp32.")
        self._findings.add(
            "update", "passed", f"One update on all of those responses; the gradient's norm is {norm:.3g}."
        )
        return batch

    def _sampled(self) -> Rollout:
        return check_responses(replace(self._backend, evaluator=self._backend.sampler), self._task, self._settings)

    def _sync(self, before: Rollout) -> None:
        """A small step leaves even stale weights within the allowed gap, so `before` must not come out again."""
        backend, settings = self._backend, self._settings
        with self._timed("syncing"):
            backend.sampler.sync(self._learner.weights(), 1)
        if settings.sampler.lag == 0 and settings.sampler.sync_every == 1 and self._sampled().logp.equal(before.logp):
            raise RunError("After an update and a sync, the sampler's log-probs are as before: no weights reached it.")
        if settings.engine.on_cluster:
            gap = require_small_gap(self._learner, check_responses(backend, self._task, settings), settings)
            self._findings.add("weight sync", "passed", f"After the update, the log-probs differ by {gap:.2g}.")

    def _checkpoint(self, batch: Experience) -> None:
        learner, path = self._learner, self._folder / CHECKPOINT
        saved = learner.logprobs(batch.rollout).logp
        with self._timed("checkpoint"):
            save_tensors(path, learner.state_dict())
        learner.update(replace(batch, old_logp=saved, replay=None), algorithm("grpo"), 0)
        moved = float((learner.logprobs(batch.rollout).logp - saved).abs().max())
        learner.load_state_dict(load_tensors(path))
        if not (left := float((learner.logprobs(batch.rollout).logp - saved).abs().max())) < moved / 10:
            raise RunError(
                f"A further update moved the log-probs by {moved:.3g}, and reading the checkpoint back left {left:.3g}."
            )
        self._findings.add("checkpoint", "passed", "Read back after a further update, it restores the log-probs.")


def run_hours(seconds: dict[str, float], settings: RunSettings, prompts: int, tests: int) -> tuple[float, float]:
    """A run's time if more responses at once cost sampling nothing, and if they cost in proportion."""
    evaluation, scale = settings.evaluation, settings.rollout.prompts / prompts
    passes = 1 + 1 / evaluation.base_every + (settings.engine.replay == "r3")
    learning = scale * (seconds["scoring"] * passes + seconds["updating"] * settings.optimiser.epochs)
    evaluations = 1 + math.ceil(settings.steps / evaluation.every) if evaluation.every else 0
    tested = tests * evaluation.samples / (prompts * settings.rollout.group_size)

    def total(sampled: float, evaluated: float) -> float:
        working = settings.steps * (seconds["sampling"] * sampled + learning + seconds["syncing"])
        working += evaluations * seconds["sampling"] * evaluated
        due = min(settings.steps, 1 + working // max(settings.engine.checkpoint_seconds, 1e-9))
        return (seconds["starting"] + working + due * seconds["checkpoint"]) / 3600

    return total(1, min(1, tested)), total(scale, max(1, tested))
