"""A user's Gymnasium environment as a task: each response is one episode, from `reset` to one `step`."""

import random
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from gymnasium import spaces

from rlzoo.errors import UserError
from rlzoo.files.user_code import digest
from rlzoo.seeding import derive
from rlzoo.tasks.chat import Chat, WordyChat
from rlzoo.tasks.columns import QUESTION_KEYS
from rlzoo.tasks.make_environment import make_environment
from rlzoo.tasks.task import Prompt, Rewards, Task, Tokens
from rlzoo.tasks.user_files import excerpt

_HASHED_PROMPTS = 16


@dataclass(frozen=True)
class Episode(Prompt):
    seed: int = 0
    posed: Prompt | None = None
    """From a `Task` that lists its own prompts."""
    takes_text: bool = True


class EnvironmentTask(Task):
    def __init__(self, source: str, chat: Chat | WordyChat, max_prompt_tokens: int) -> None:
        super().__init__(chat.vocabulary)
        self._chat, self._longest = chat, max_prompt_tokens
        with _own_randomness():
            _seed_globals(0)
            self._environment, self._files = make_environment(source, chat.vocabulary)
        inner = self._environment.unwrapped
        self._task = inner if isinstance(inner, Task) else None
        self.stop_ids = tuple(getattr(self._task, "stop_ids", chat.stop_ids))
        self.test_name = f"mean reward on test episodes of {type(inner).__name__}"
        # The first prompts stand for any data that the environment reads.
        sample = [*self.training_prompts(0, 0, _HASHED_PROMPTS), *self.test_prompts(_HASHED_PROMPTS)]
        arguments = re.sub(r" at 0x\w+", "", repr(getattr(inner.spec, "kwargs", None) or {}))
        chosen = (type(inner).__name__, arguments, repr([each.ids for each in sample]))
        self.fingerprint = digest(self._files.digest, *chosen)
        self._opening = "<think>" if chat.opens_reasoning(sample[0].ids) else ""
        self.notes = (*chat.notes, f"The first problem of {source}, as the model sees it:\n{self.describe(sample[0])}")

    def training_prompts(self, seed: int, start: int, count: int) -> list[Prompt]:
        with self._files.calling(lambda: "That happened in training_prompts()."):
            posed = self._task.training_prompts(seed, start, count) if self._task else []
        # Even seeds train and odd ones test. They fit 31 bits, which every library's seeding takes.
        return self._episodes([2 * (derive(seed, "episode", start + i) % 2**30) for i in range(count)], posed)

    def test_prompts(self, limit: int) -> list[Prompt]:
        with self._files.calling(lambda: "That happened in test_prompts()."):
            posed = self._task.test_prompts(limit)[:limit] if self._task else []
        return self._episodes([2 * index + 1 for index in range(len(posed) or limit)], posed)

    def reward(self, prompts: Sequence[Prompt], tokens: Tokens, lengths: Tokens, testing: bool = False) -> Rewards:
        with _own_randomness():
            values = [self._play(each, row[:n]) for each, row, n in zip(prompts, tokens, lengths, strict=True)]
        return Rewards(np.array(values, dtype=np.float32))

    def describe(self, prompt: Prompt) -> str:
        return self._chat.show(prompt.ids)

    def decode(self, ids: Sequence[int]) -> str:
        return self._opening + self._chat.decode(ids)

    def _episodes(self, seeds: list[int], posed: Sequence[Prompt]) -> list[Prompt]:
        with _own_randomness():
            return [self._begin(seed, prompt) for seed, prompt in zip_longest(seeds, posed[: len(seeds)])]

    def _begin(self, seed: int, posed: Prompt | None) -> Episode:
        _seed_globals(seed)
        if self._task:
            self._task.next_prompt = posed
        with self._files.calling(lambda: f"That happened in reset(seed={seed})."):
            result: Any = self._environment.reset(seed=seed)
            with_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)
            ids, is_text = self._encode(result[0] if with_info else result)
        space = getattr(self._environment, "action_space", None)
        # A Task has token spaces whether or not its author wants them.
        wants_ids = not self._task and isinstance(space, spaces.Sequence | spaces.MultiDiscrete | spaces.Box)
        return Episode(ids, "", {}, seed, posed, isinstance(space, spaces.Text) or (is_text and not wants_ids))

    def _encode(self, observation: Any) -> tuple[tuple[int, ...], bool]:
        """The prompt's ids, and whether it came as text."""
        given = observation
        if isinstance(given, Mapping):
            given = [given] if "content" in given else next((given[k] for k in QUESTION_KEYS if k in given), None)
        given = [{"content": given}] if isinstance(given, str) else given
        items = given.tolist() if hasattr(given, "tolist") else given
        items = items if isinstance(items, list | tuple) else []
        if items and all(isinstance(each, Mapping) and isinstance(each.get("content"), str) for each in items):
            ids, is_text = self._chat.encode_turns([{"role": "user", **each} for each in items]), True
        elif items and all(isinstance(each, int | np.integer) and 0 <= each < self.vocabulary for each in items):
            ids, is_text = tuple(map(int, items)), False
        else:
            raise UserError(
                f"{self._files.name}: the observation must be text, chat messages, or token ids under "
                f"{self.vocabulary}, not {reprlib.repr(observation)}."
            )
        if len(ids) > self._longest:
            raise UserError(
                f"{self._files.name}: the observation has {len(ids)} tokens. Shorten it, or raise "
                f"task.max_prompt_tokens from {self._longest}."
            )
        return ids, is_text

    def _play(self, episode: Prompt, response: Tokens) -> float:
        assert isinstance(episode, Episode)
        name, text = self._files.name, self.decode(response.tolist())
        if (again := self._begin(episode.seed, episode.posed)).ids != episode.ids:
            raise UserError(
                f"{name}: reset(seed={episode.seed}) gave {excerpt(self.describe(episode))} and then "
                f"{excerpt(self.describe(again))}. The responses of a group share a problem, so the seed alone must "
                "fix it: call super().reset(seed=seed), and draw from self.np_random."
            )

        def context() -> str:
            problem = f"{excerpt(self.describe(episode))}, from reset(seed={episode.seed})"
            return f"It was given the problem {problem}, and the response {excerpt(text)}."

        with self._files.calling(context):
            result: Any = self._environment.step(text if episode.takes_text else np.array(response, dtype=np.int64))
            if not isinstance(result, tuple | list) or len(result) not in (4, 5):
                raise UserError(
                    f"{name}: step must return (observation, reward, terminated, truncated, info), "
                    f"not {reprlib.repr(result)}."
                )
            if not any(result[2:-1]):
                raise UserError(
                    f"{name}: the episode went on after one step. rlzoo trains on single-step episodes, of one "
                    "prompt and one whole response, so step must return terminated=True."
                )
            return self._files.as_reward(result[1])


def _seed_globals(seed: int) -> None:
    """Many environments draw from these two, and not from their own generator."""
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def _own_randomness() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
