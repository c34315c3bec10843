"""Tables for the terminal. Users' text goes in as `Text`, so rich never reads it as markup."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlzoo.board.cells import Rows, frame_rows
from rlzoo.files.text import printable

if TYPE_CHECKING:
    import pandas as pd


def console() -> Console:
    plain = Console(markup=False, highlight=False, emoji=False)
    return plain if plain.is_terminal else Console(markup=False, highlight=False, emoji=False, width=200)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=Text(printable(title), "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    print_unpadded(table)


def print_cells(title: str, rows: Rows) -> None:
    """A narrow terminal has room for intervals only under their values."""
    gap = " " if console().width >= 130 else "\n"
    shown = ([f"{cell.tagged}{gap}{cell.interval}".strip() for cell in row.values()] for row in rows)
    print_table(title, list(rows[0]) if rows else [], shown)


def print_labelled(lines: Iterable[tuple[str, str]]) -> None:
    """Those without a text are left out."""
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in lines:
        if text:
            grid.add_row(Text(label, "dim"), Text(printable(text)))
    print_unpadded(grid)


def print_unpadded(table: Table) -> None:
    """Rich fills each line to the table's width, which wraps badly once it is pasted or read from a log."""
    with (out := console()).capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip(" ") for line in captured.get().splitlines()), flush=True)


def print_frame(title: str, table: "pd.DataFrame") -> None:
    print_cells(title, frame_rows(table))
