"""What the loop measures away from the training prompts: accuracy, and the discrepancy on fixed sequences."""

from dataclasses import replace

from rlzoo.engine.groups import Groups, Sample, sample_groups
from rlzoo.engine.measure import Metrics, probe_gap
from rlzoo.engine.models.rollout import Rollout
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RolloutSettings, RunSettings
from rlzoo.tasks.task import Prompt, Task

EVALUATED = ("accuracy", "second_accuracy", "probe_gap")


class HeldOut:
    def __init__(self, task: Task, backend: Backend, settings: RunSettings) -> None:
        self._task, self._backend, self._settings = task, backend, settings
        self._test = task.test_prompts(settings.evaluation.problems) if settings.evaluation.every else []
        self._second_test = list(task.second_test[: settings.evaluation.problems])
        self.fixed_sequences: Rollout | None = None
        self.tokens = 0
        """How many it has sampled."""

    def evaluate(self, step: int) -> tuple[Metrics, list[Sample]]:
        evaluation, key = self._settings.evaluation, (self._settings.seed, "evaluation", step)
        sampling = self._settings.evaluation_sampling
        tested = self._sample(self._test, sampling, key)
        metrics: Metrics = {"accuracy": float(tested.rewards.mean())}
        if self._second_test:
            second = self._sample(self._second_test, sampling, (*key, 2))
            metrics["second_accuracy"] = float(second.rewards.mean())
        if step == 0 and evaluation.probes:
            # The start policy's own responses, the same for every seed and algorithm.
            untruncated = self._settings.rollout.model_copy(update={"group_size": 1, "top_p": 1.0, "top_k": None})
            fixed = self._sample(self._test[: evaluation.probes], untruncated, ("probes",)).rollout
            self.fixed_sequences = replace(fixed, routes=None)
        if (sequences := self.fixed_sequences) is not None:
            sampler_logp = self._backend.sampler.logprobs(sequences, self._settings.rollout.temperature)
            learner_logp = self._backend.learner.logprobs(sequences).logp
            metrics["probe_gap"] = probe_gap(learner_logp, sampler_logp, sequences.mask)
        return metrics, tested.samples(self._task, step, "test")

    def _sample(self, prompts: list[Prompt], sampling: RolloutSettings, key: tuple[int | str, ...]) -> Groups:
        groups = sample_groups(self._backend.evaluator, self._task, prompts, sampling, key, testing=True)
        self.tokens += int(groups.rollout.lengths.sum())
        return groups
