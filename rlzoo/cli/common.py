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
class SuiteOptions(CommonOptions):
    suite: str | None = None
    """A suite's name or TOML file. By default `quick`, or `pretrained` when --data is given."""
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
        changes = [f"{key}={value}" for key, value in flags.items() if value is not None]
        default = "quick" if self.data in (None, *TASKS) else "pretrained"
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
