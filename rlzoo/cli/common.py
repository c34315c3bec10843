"""What the commands share."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from rlzoo.errors import UserError
from rlzoo.files.text import printable

if TYPE_CHECKING:
    from rlzoo.config.suite import Suite


@dataclass(frozen=True)
class Outcome:
    result: Any
    """What --json prints."""
    show: Callable[[], None]
    status: int = 0
    problem: str = ""


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    json: bool = False
    """Print only the result, as JSON."""


@dataclass(frozen=True, kw_only=True)
class TaskOptions(CommonOptions):
    question_column: str | None = None
    """The problems' column that holds the question. By default, one with a usual name."""
    answer_column: str | None = None
    """Likewise for the gold answer. extra_info.answer reaches into a column. With --reward, it may be `none`."""
    instruction: str | None = None
    """Text to put after each question, or around {question}; or `none`. By default it asks for a boxed answer."""
    skip_bad_rows: bool = False
    """Count and leave out rows without a usable question and answer."""
    reward: str | None = None
    """A Python file whose reward(response, problem) gives a float. It replaces the grader in training."""
    task: str | None = None
    """Your own Gymnasium environment, in place of --data: FILE.py, FILE.py:Class, an id, or module:Id."""
    template: str | None = None
    """Options of the model's chat template, as key=value,... For Qwen3: enable_thinking=false"""

    def task_changes(self) -> dict[str, str]:
        """The task's settings that these flags change, as --set would take them."""
        flags = {name: getattr(self, name) for name in ("question_column", "answer_column", "instruction", "reward")}
        flags |= {"environment": self.task, "skip_bad_rows": "true" if self.skip_bad_rows else None}
        for option in self.template.split(",") if self.template else ():
            name, equals, value = option.partition("=")
            if not equals:
                raise UserError(f"Write --template as key=value,..., as in enable_thinking=false, not {option!r}.")
            flags[f"template.{name.strip()}"] = value
        return {name: value for name, value in flags.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class SuiteOptions(TaskOptions):
    suite: str | None = None
    """A suite's name or TOML file. By default `quick`, or `pretrained` with --data, or with --task and --model."""
    steps: int | None = None
    """Rollout steps in a run."""
    model: str | None = None
    """A Hugging Face id or folder, in place of the suite's model."""
    data: str | None = None
    """Training problems: a file, a hub id, or dapo-math-17k, aime24, aime25 or gsm8k."""
    test: str | None = None
    """Test problems, likewise."""
    set: tuple[str, ...] = ()
    """Other changes to the suite, as in: --set rollout.prompts=4 engine.replay=r3"""
    track_with: tuple[Literal["tensorboard", "wandb"], ...] = ()
    """Mirror the metrics there too."""
    ray_address: str | None = None
    """Run on this Ray cluster: HOST:PORT, `auto`, or `local` to start one here."""

    def load_suite(self) -> "Suite":
        from rlzoo.config.suite import load_suite
        from rlzoo.tasks.wordy import TASKS

        flags = {"steps": self.steps, "model.source": self.model, "task.data": self.data, "task.test": self.test}
        if self.task and (self.data or self.test):
            raise UserError("An environment poses its own problems. Leave out either --task, or --data and --test.")
        flags |= {f"task.{name}": value for name, value in self.task_changes().items()}
        changes = [f"{key}={value}" for key, value in flags.items() if value is not None]
        in_words = self.model not in (None, "start") if self.task else self.data not in (None, *TASKS)
        default = "pretrained" if in_words else "quick"
        return load_suite(self.suite or default, [*changes, *self.set])


def require_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < least:
            raise UserError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")


def require_distinct(**lists: tuple[object, ...]) -> None:
    for name, listed in lists.items():
        if len(set(listed)) < len(listed):
            raise UserError(f"One of the {name} is listed twice: {' '.join(map(str, listed))}.")


def tell(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)
