"""Problems in words, for a model with a tokenizer."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rlzoo.errors import UserError
from rlzoo.seeding import derive
from rlzoo.tasks.chat import Chat as Chat
from rlzoo.tasks.grading.grader import Grade, shared_grader
from rlzoo.tasks.overlap import overlapping
from rlzoo.tasks.problems import ProblemSet
from rlzoo.tasks.settings import GraderName
from rlzoo.tasks.task import Graded, Prompt, Task, Tokens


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
        grader: GraderName = "rlzoo",
    ) -> None:
        """Without `test`, a tenth of `train` is held out. Without `train`, the task only evaluates."""
        super().__init__(chat.vocabulary)
        self.chat, self.stop_ids = chat, chat.stop_ids
        self._grader = grader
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
        shared = overlapping(training, testing, *extra.values())
        apart = [problem for index, problem in enumerate(training) if index not in shared]
        if overlap := len(training) - len(apart) - (0 if test else len(testing)):
            notes.append(f"{overlap} training problems overlap the test set and are left out.")

        encoded = {}
        for name, problems in (("training", apart), ("test", testing), *extra.items()):
            # A figure is an accuracy or a mean reward, never a mixture of the two.
            unanswered = sum(not problem.answer for problem in problems)
            if unanswered and name != "training":
                notes.append(f"{unanswered} {name} problems have no gold answer, so that figure is the mean reward.")
            # No token is this long, and a tokenizer is slow to find out.
            short = [each for each in problems if sum(len(text) for _, text in each.messages) < 200 * max_prompt_tokens]
            prompts = [Prompt(chat.encode(each), "" if unanswered else each.answer, each.columns) for each in short]
            encoded[name] = [prompt for prompt in prompts if len(prompt.ids) <= max_prompt_tokens]
            if too_long := len(problems) - len(encoded[name]):
                notes.append(
                    f"{too_long} {name} prompts are over task.max_prompt_tokens ({max_prompt_tokens}) and are left out."
                )
            if not encoded[name] and (train or name == "test"):
                raise UserError(f"No {name} problems are left. {' '.join(notes)}")
        self._train, self._test = encoded["training"], encoded["test"]
        if any(prompt.answer for prompts in encoded.values() for prompt in prompts):
            self.grader_version = shared_grader(grader).version
        first = (self._train or self._test)[0]
        shown = f"The first problem, as the model sees it:\n{self.describe(first)}"
        self.notes = (*notes, *chat.notes, shown, *([f"Its gold answer: {first.answer}"] if first.answer else []))
        self.second_test, self.second_test_name = encoded.get("second test", ()), second.name if second else None
        columns = "".join(repr(each.columns) for prompts in encoded.values() for each in prompts if each.columns)
        # Another grader makes another task. Stored runs hashed no name for the default one.
        judge = "" if grader == "rlzoo" else grader
        self.fingerprint = hashlib.sha256((repr(tuple(encoded.values())) + columns + judge).encode()).hexdigest()
        self._opening = "<think>" if chat.opens_reasoning(self._test[0].ids) else ""

    def training_prompts(self, seed: int, start: int, count: int) -> list[Prompt]:
        size = len(self._train)
        return [self._train[_epoch_order(seed, i // size, size)[i % size]] for i in range(start, start + count)]

    def test_prompts(self, limit: int) -> list[Prompt]:
        return self._test[:limit]

    def grade(self, answers: Sequence[str], tokens: Tokens, lengths: Tokens) -> Graded:
        responses = [row[:length] for row, length in zip(tokens.tolist(), lengths.tolist(), strict=True)]
        judgements = shared_grader(self._grader).explain_all(
            [self.decode(response) for response in responses],
            answers,
            [response[-1] not in self.stop_ids for response in responses],
        )
        grades = [each.grade for each in judgements]
        unanswered = np.array([each.grade is Grade.WRONG and each.answer is None for each in judgements])
        return Graded(np.array([grade is Grade.RIGHT for grade in grades]), grades.count(Grade.TIMEOUT), unanswered)

    def describe(self, prompt: Prompt) -> str:
        return self.chat.show(prompt.ids)

    def decode(self, ids: Sequence[int]) -> str:
        return self._opening + self.chat.decode(ids)
