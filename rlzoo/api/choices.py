"""The choices of a suite and a task, which are both the commands' flags and the functions' keywords."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

from rlzoo.errors import UserError, unknown
from rlzoo.files.text import printable

if TYPE_CHECKING:
    from rlzoo.runs.suite import Suite


class Keywords(TypedDict, total=False):
    """`SuiteChoices` says what each means."""

    suite: str | PathLike[str]
    steps: int
    model: str | PathLike[str]
    data: str | PathLike[str]
    test: str | PathLike[str]
    set: Mapping[str, Any] | Sequence[str]
    track_with: Sequence[str]
    ray_address: str
    question_column: str
    answer_column: str
    choices_column: str
    grader: str
    instruction: str
    skip_bad_rows: bool
    reward: str | PathLike[str]
    task: str | PathLike[str]
    template: Mapping[str, Any] | str


@dataclass(frozen=True, kw_only=True)
class TaskChoices:
    question_column: str | None = None
    """The problems' column that holds the question. By default, one with a usual name."""
    answer_column: str | None = None
    """Likewise for the gold answer. extra_info.answer reaches into a column. With --reward, it may be `none`."""
    choices_column: str | None = None
    """Likewise for a multiple-choice question's choices, which are added to its prompt; or `none`."""
    grader: Literal["rlzoo", "math-verify"] | None = None
    """What judges the answers to a problem file. By default rlzoo's own grader."""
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
        names = ("question_column", "answer_column", "choices_column", "grader", "instruction", "reward")
        flags = {name: getattr(self, name) for name in names}
        flags |= {"environment": self.task, "skip_bad_rows": "true" if self.skip_bad_rows else None}
        for option in self.template.split(",") if self.template else ():
            name, equals, value = option.partition("=")
            if not equals:
                raise UserError(f"Write --template as key=value,..., as in enable_thinking=false, not {option!r}.")
            flags[f"template.{name.strip()}"] = value
        return {name: value for name, value in flags.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class SuiteChoices(TaskChoices):
    suite: str | None = None
    """A suite's name or TOML file. By default that of the runs in --out, or else `standard`; with a real --model or
    --data, `pretrained`."""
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

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        known, values = [field.name for field in fields(cls)], {}
        for name, value in keywords.items():
            if name not in known:
                raise unknown("keyword", name, known)
            if isinstance(value, Mapping):
                value = [f"{key}={as_text(each)}" for key, each in value.items()]
                value = ",".join(value) if name == "template" else value
            elif isinstance(value, PathLike):
                value = fspath(value)
            elif callable(value):
                raise UserError(f"{name} takes the path of a Python file, which workers can load and a run can hash.")
            values[name] = tuple(listed(value)) if name in ("set", "track_with") else value
        return cls(**values)  # type: ignore[arg-type]

    def changes(self) -> list[str]:
        """All that these choices change in a suite, as --set would take it."""
        flags = {"steps": self.steps, "model.source": self.model, "task.data": self.data, "task.test": self.test}
        if self.task and (self.data or self.test):
            raise UserError("An environment poses its own problems. Leave out either --task, or --data and --test.")
        flags |= {f"task.{name}": value for name, value in self.task_changes().items()}
        if any(flags.get(f"task.{name}") for name in ("data", "environment", "instruction")):
            flags["task.test_instruction"] = "none"  # a suite's own goes with the suite's training problems
        return [*(f"{key}={value}" for key, value in flags.items() if value is not None), *self.set]

    def load_suite(self, resuming: Path | None = None) -> "Suite":
        """`resuming` is the folder of a run that the command will go on with, or add others to."""
        from rlzoo.runs.own_suite import own_suite, stands_for
        from rlzoo.runs.stored import stored_record
        from rlzoo.runs.suite import STANDARD, load_suite

        if resuming and (record := stored_record(resuming)) and stands_for(record, self.suite):
            return own_suite(record, self.changes(), resuming)
        return load_suite(self.suite or ("pretrained" if self._is_in_words() else STANDARD), self.changes())

    def _is_in_words(self) -> bool:
        """Whether the model or the problems are real ones, and not of the start models' own small language."""
        from rlzoo.engine.models.load_model import START_MODELS
        from rlzoo.tasks.load_task import speaks_wordy
        from rlzoo.tasks.wordy import TASKS

        if self.data:
            return self.data not in TASKS
        return self.model not in (None, *START_MODELS) and not speaks_wordy(Path(str(self.model)).expanduser())

    def require_effect(self, tracks: Sequence[str]) -> None:
        for change in self.set:
            table, track, *_ = f"{change.partition('=')[0].strip().lower()}.".split(".")
            if table == "tracks" and track and track not in tracks:
                raise UserError(f"{change} would have no effect, since this runs {', '.join(tracks)} and not {track}.")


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


def listed(values: Any) -> list[Any]:
    """One value, or several."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def as_text(value: Any) -> str:
    """A value as it would be typed on a command line."""
    if isinstance(value, str | PathLike):
        return fspath(value)
    return json.dumps(value, default=lambda number: number.item())  # NumPy's numbers
