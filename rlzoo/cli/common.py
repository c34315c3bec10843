"""What the commands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlzoo.api.choices import SuiteChoices, TaskChoices
from rlzoo.api.choices import require_at_least as require_at_least
from rlzoo.api.choices import require_distinct as require_distinct
from rlzoo.api.choices import tell as tell
from rlzoo.errors import UserError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from rlzoo.board.cells import Rows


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
class TaskOptions(TaskChoices, CommonOptions):
    """For a command that reads problems."""


@dataclass(frozen=True, kw_only=True)
class SuiteOptions(SuiteChoices, CommonOptions):
    """For a command that runs a suite."""


@dataclass(frozen=True, kw_only=True)
class PaperOptions(CommonOptions):
    column: tuple[str, ...] = ()
    """Keys of other trainers' logs that rlzoo does not know, as for diagnose."""
    table: tuple[Path, ...] = ()
    """Write the table too, as .csv or .tex."""
    figure: tuple[Path, ...] = ()
    """Write a figure too, as .pdf, .svg or .png."""

    def columns(self) -> dict[str, str]:
        return named_columns(self.column)

    def require_kinds(self, curves: Sequence[Path] = ()) -> None:
        if not (self.table or self.figure or curves):
            return  # before matplotlib is loaded
        from rlzoo.board.figures.paper import FIGURES, TABLES, require_kinds

        require_kinds(self.table, TABLES, "--table")
        require_kinds(self.figure, FIGURES, "--figure")
        require_kinds(curves, FIGURES, "--curves")

    def save(self, table: "pd.DataFrame", draw: "Callable[[], Figure]", compact: "Rows | None" = None) -> None:
        from rlzoo.board.figures.paper import save_figure, save_table

        for path in self.table:
            save_table(table, path, compact)
        for path in self.figure:
            save_figure(draw(), path)


def records(table: "pd.DataFrame") -> list[dict[Any, Any]]:
    """For --json, with null for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def named_columns(listed: Sequence[str]) -> dict[str, str]:
    if malformed := [each for each in listed if "=" not in each]:
        raise UserError(f"Write --column as SIGNAL=KEY, as in reward=my_score, not {malformed[0]!r}.")
    return {signal.strip().lower(): key for signal, _, key in (each.partition("=") for each in listed)}
