"""From a run's task settings to its task."""

import json
from collections.abc import Callable
from pathlib import Path

from rlzoo.errors import UserError
from rlzoo.tasks.chat import Chat, WordyChat
from rlzoo.tasks.environment import EnvironmentTask
from rlzoo.tasks.grading.grader import shared_grader
from rlzoo.tasks.math_task import MathTask
from rlzoo.tasks.problem_rows import is_file
from rlzoo.tasks.problems import ProblemSet, load_problems
from rlzoo.tasks.reward import RewardedTask, RewardFile
from rlzoo.tasks.settings import TaskSettings
from rlzoo.tasks.task import Task
from rlzoo.tasks.wordy import TASKS, WORDS

_OF_FILES = (
    "question_column",
    "answer_column",
    "choices_column",
    "instruction",
    "test_instruction",
    "skip_bad_rows",
    "grader",
)


def load_task(settings: TaskSettings, model_folder: Callable[[], Path], training: bool = True) -> Task:
    """The problems are read before `model_folder` is called, so a bad file never waits for a download."""
    if settings.environment:
        return _environment(settings.environment, settings, model_folder)
    reward = RewardFile(settings.reward) if settings.reward else None
    task = _built_in(settings, model_folder) if settings.data in TASKS else _problems(settings, model_folder, training)
    return RewardedTask(task, reward) if reward else task


def own_problem_files(settings: TaskSettings) -> list[ProblemSet]:
    """Those that can be read without a download."""
    named = (settings.data, settings.test, settings.second_test)
    return [load_problems(each, "train", settings) for each in named if each and is_file(each)]


def _environment(source: str, settings: TaskSettings, model_folder: Callable[[], Path]) -> Task:
    if settings.reward:
        raise UserError(f"{source} gives its own rewards, from `step`. Leave out either --reward or --task.")
    folder = model_folder()
    chat = WordyChat() if speaks_wordy(folder) else Chat(folder, settings.template)
    _require_unset(settings, source, *_OF_FILES, *(["template"] if isinstance(chat, WordyChat) else []))
    return EnvironmentTask(source, chat, settings.max_prompt_tokens)


def _built_in(settings: TaskSettings, model_folder: Callable[[], Path]) -> Task:
    if settings.test or settings.second_test:
        raise UserError("A test set has no effect on the wordy task, which holds out its own problems.")
    _require_unset(settings, "the wordy task", *_OF_FILES, "template")
    if speaks_wordy(model_folder()) is False:
        raise UserError(
            "The wordy task has a vocabulary of its own, which this model lacks. Give it problems with --data."
        )
    return TASKS[settings.data]()


def _require_unset(settings: TaskSettings, task: str, *names: str) -> None:
    for name in names:
        if getattr(settings, name) != TaskSettings.model_fields[name].default:
            raise UserError(f"task.{name} (--{name.replace('_', '-')}) has no effect on {task}. Leave it out.")


def _problems(settings: TaskSettings, model_folder: Callable[[], Path], training: bool) -> Task:
    shared_grader(settings.grader)  # a missing package is reported before any download
    train = load_problems(settings.data, "train", settings) if training else None
    test_source = settings.test if training else settings.data
    tested = settings.model_copy(update={"instruction": settings.test_instruction or settings.instruction})
    test = load_problems(test_source, "test", tested) if test_source else None
    second = load_problems(settings.second_test, "test", tested) if settings.second_test else None
    if speaks_wordy(model_folder()):
        raise UserError(
            f"This model knows only the wordy task, so it cannot read {settings.data}. Name another with --model."
        )
    chat = Chat(model_folder(), settings.template)
    return MathTask(chat, train, test, settings.max_prompt_tokens, second, settings.grader)


def speaks_wordy(folder: Path) -> bool | None:
    """None where the folder has no tokenizer to tell by."""
    path = folder / "tokenizer.json"
    if not path.is_file():
        return None
    text = path.read_text(encoding="utf-8") if path.stat().st_size < 2**16 else ""
    return all(json.dumps(word) in text for word in WORDS)
