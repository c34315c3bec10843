"""Groups of responses to prompts, with their rewards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.protocols import Generator
from rlzoo.engine.settings import RolloutSettings
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.task import Prompt, Task

Sample = dict[str, Any]
_SAMPLED_PROMPTS = 4


@dataclass(frozen=True)
class Groups:
    rollout: Rollout
    rewards: Tensor  # [prompts, group]
    timeouts: int = 0
    prompts: Sequence[Prompt] = ()
    no_answer: float | None = None
    """The share of responses in which the grader found no answer. None for a task that has no such notion."""

    def samples(self, task: Task, step: int, split: str) -> list[Sample]:
        """The first response to each of the first few prompts, as text."""
        size, tokens, lengths = self.rewards.shape[1], self.rollout.tokens, self.rollout.lengths
        return [
            {
                "step": step,
                "split": split,
                "prompt": task.describe(prompt),
                "response": task.decode(tokens[index * size, : lengths[index * size]].tolist()),
                "answer": prompt.answer,
                "reward": float(self.rewards[index, 0]),
                "truncated": bool(self.rollout.truncated[index * size]),
            }
            for index, prompt in enumerate(self.prompts[:_SAMPLED_PROMPTS])
        ]


def request_for(
    task: Task, prompts: Sequence[Prompt], settings: RolloutSettings, key: tuple[int | str, ...], top_logprobs: int = 0
) -> Request:
    ids, size = [prompt.ids for prompt in prompts], settings.group_size
    seeds = sequence_seeds(len(prompts) * size, *key)
    drawing = (settings.temperature, top_logprobs, settings.most_kept, settings.top_p)
    return Request(ids, size, seeds, settings.max_tokens, task.stop_ids, *drawing)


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
    rollout = sampler.generate(request_for(task, prompts, settings, key, top_logprobs))
    asked = [prompt for prompt in prompts for _ in range(size)]
    rewards = task.reward(asked, rollout.tokens.numpy(), rollout.lengths.numpy(), testing)
    values = torch.from_numpy(rewards.values).view(-1, size)
    return Groups(rollout, values, rewards.timeouts, prompts, rewards.no_answer)
