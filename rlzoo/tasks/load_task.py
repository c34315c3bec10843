"""From a run's task settings to its task."""

import json
from collections.abc import Callable
from pathlib import Path

from rlzoo.config.task import TaskSettings
from rlzoo.errors import UserError
from rlzoo.tasks.math_task import Chat, MathTask
from rlzoo.tasks.problems import load_problems
from rlzoo.tasks.task import Task
from rlzoo.tasks.wordy import TASKS, WORDS


def load_task(settings: TaskSettings, model_folder: Callable[[], Path], training: bool = True) -> Task:
    """The problems are read before `model_folder` is called, so a bad file never waits for a download."""
    if settings.data in TASKS:
        if settings.test or settings.second_test:
            raise UserError("A test set has no effect on the wordy task, which holds out its own problems.")
        if _speaks_wordy(model_folder()) is False:
            raise UserError(
                "The wordy task has a vocabulary of its own, which this model lacks. Give it problems with --data."
            )
        return TASKS[settings.data]()
    train = load_problems(settings.data, "train") if training else None
    test_source = settings.test if training else settings.data
    test = load_problems(test_source, "test") if test_source else None
    second = load_problems(settings.second_test, "test") if settings.second_test else None
    if _speaks_wordy(model_folder()):
        raise UserError(
            f"This model knows only the wordy task, so it cannot read {settings.data}. Name another with --model."
        )
    return MathTask(Chat(model_folder()), train, test, settings.max_prompt_tokens, second)


def _speaks_wordy(folder: Path) -> bool | None:
    """None where the folder has no tokenizer to tell by."""
    path = folder / "tokenizer.json"
    if not path.is_file():
        return None
    text = path.read_text(encoding="utf-8") if path.stat().st_size < 2**16 else ""
    return all(json.dumps(word) in text for word in WORDS)
