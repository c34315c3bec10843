"""Problems in words, for a model with a tokenizer."""

import datetime
import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rlzoo.errors import UserError, first_line, optional_import
from rlzoo.seeding import derive
from rlzoo.tasks.grader import Grade, shared_grader
from rlzoo.tasks.problems import Problem, ProblemSet
from rlzoo.tasks.task import Graded, Prompt, Task, Tokens


class Chat:
    """A model's tokenizer, chat template and stop tokens."""

    def __init__(self, folder: Path) -> None:
        transformers = optional_import("transformers", "hf", "A problem set in words")
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot load a tokenizer from {folder}: {first_line(error)}") from None
        if self.tokenizer.chat_template:
            self.tokenizer.chat_template = _undated(self.tokenizer.get_chat_template())
        stops = [self.tokenizer.eos_token_id]
        for path in (folder / "generation_config.json", folder / "config.json"):
            listed = json.loads(path.read_text(encoding="utf-8")).get("eos_token_id") if path.is_file() else None
            stops += listed if isinstance(listed, list) else [listed]
        self.stop_ids = tuple(sorted({stop for stop in stops if stop is not None}))

    def encode(self, problem: Problem) -> tuple[int, ...]:
        if not self.tokenizer.chat_template:
            return tuple(self.tokenizer.encode("\n\n".join(turn["content"] for turn in problem.chat()) + "\n"))
        text = self.tokenizer.apply_chat_template(problem.chat(), add_generation_prompt=True, tokenize=False)
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def decode(self, ids: Sequence[int]) -> str:
        spoken = ids[:-1] if ids and ids[-1] in self.stop_ids else ids
        # Special tokens stay, since a reasoning block's markers may be among them.
        return str(self.tokenizer.decode(spoken, clean_up_tokenization_spaces=False))

    def opens_reasoning(self, prompt: Sequence[int]) -> bool:
        return self.decode(prompt[-4:]).rstrip().endswith("<think>")


def _undated(template: str) -> str:
    """Some templates print today's date, which would change the prompts of a run resumed tomorrow."""
    day = datetime.date(2025, 1, 1)
    return re.sub(r"""strftime_now\((['"])(.*?)\1\)""", lambda call: repr(day.strftime(call[2])), template)


@lru_cache(maxsize=32)
def _epoch_order(seed: int, epoch: int, size: int) -> Tokens:
    return np.random.default_rng(derive(seed, "order", epoch)).permutation(size)


class MathTask(Task):
    def __init__(
        self,
        chat: Chat,
        train: ProblemSet | None,
        test: ProblemSet | None,
        max_prompt_tokens: int,
        second: ProblemSet | None = None,
    ) -> None:
        """Without `test`, a tenth of `train` is held out. Without `train`, the task only evaluates."""
        super().__init__(len(chat.tokenizer))
        self.chat, self.stop_ids = chat, chat.stop_ids
        notes = [note for each in (train, test, second) if each for note in each.notes()]
        training = list(train.problems) if train else []
        if test:
            testing, self.test_name = list(test.problems), test.name
        else:
            assert train
            testing = sorted(training, key=lambda problem: derive("held out", problem.essence))[
                : len(training) // 10 or 1
            ]
            self.test_name = f"held-out tenth of {train.name}"
        extra = {"second test": list(second.problems)} if second else {}
        held_out = {problem.essence for problem in (*testing, *extra.get("second test", ()))}
        apart = [problem for problem in training if problem.essence not in held_out]
        if overlap := len(training) - len(apart) - (0 if test else len(testing)):
            notes.append(f"{overlap} training problems overlap the test set and are left out.")

        encoded = {}
        for name, problems in (("training", apart), ("test", testing), *extra.items()):
            prompts = [Prompt(chat.encode(problem), problem.answer) for problem in problems]
            encoded[name] = [prompt for prompt in prompts if len(prompt.ids) <= max_prompt_tokens]
            if too_long := len(prompts) - len(encoded[name]):
                notes.append(
                    f"{too_long} {name} prompts are over task.max_prompt_tokens ({max_prompt_tokens}) and are left out."
                )
            if not encoded[name] and (train or name == "test"):
                raise UserError(f"No {name} problems are left. {' '.join(notes)}")
        self._train, self._test, self.notes = encoded["training"], encoded["test"], tuple(notes)
        self.second_test, self.second_test_name = encoded.get("second test", ()), second.name if second else None
        self.fingerprint = hashlib.sha256(repr(tuple(encoded.values())).encode()).hexdigest()
        self._opening = "<think>" if chat.opens_reasoning(self._test[0].ids) else ""

    def training_prompts(self, seed: int, start: int, count: int) -> list[Prompt]:
        size = len(self._train)
        return [self._train[_epoch_order(seed, i // size, size)[i % size]] for i in range(start, start + count)]

    def test_prompts(self, limit: int) -> list[Prompt]:
        return self._test[:limit]

    def grade(self, answers: Sequence[str], tokens: Tokens, lengths: Tokens) -> Graded:
        responses = [row[:length] for row, length in zip(tokens.tolist(), lengths.tolist(), strict=True)]
        verdicts = shared_grader().judge_all(
            [self.decode(response) for response in responses],
            answers,
            [response[-1] not in self.stop_ids for response in responses],
        )
        return Graded(np.array([verdict is Grade.RIGHT for verdict in verdicts]), verdicts.count(Grade.TIMEOUT))

    def decode(self, ids: Sequence[int]) -> str:
        return self._opening + self.chat.decode(ids)
