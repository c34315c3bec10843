"""Tables for the terminal. Users' text goes in as `Text`, so rich never reads it as markup."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlzoo.analysis.diagnosis import Diagnosis
from rlzoo.analysis.leaderboard import Board
from rlzoo.files.text import printable
from rlzoo.report.cells import HOW_TO_READ, caption, cells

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


def print_unpadded(table: Table) -> None:
    """Rich fills each line to the table's width, which wraps badly once it is pasted or read from a log."""
    with (out := console()).capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip(" ") for line in captured.get().splitlines()), flush=True)


def print_frame(title: str, table: "pd.DataFrame") -> None:
    """The columns NAME_low and NAME_high go into brackets after NAME."""
    from rlzoo.report.paper import cell

    def shown(row: dict[Any, Any], name: str) -> str:
        low, high = (cell(row.get(f"{name}_{side}")) for side in ("low", "high"))
        return cell(row[name]) + (f" [{low}, {high}]" if low else "")

    names = [
        name for name in table.columns if name.rpartition("_")[0] not in table or not name.endswith(("_low", "_high"))
    ]
    print_table(title, names, ([shown(row, name) for name in names] for row in table.to_dict("records")))


def print_boards(boards: Sequence[Board]) -> None:
    out = console()
    for board in boards:
        # The pages have the two last columns too; a narrow terminal has room for intervals only under their values.
        rows = [dict(list(cells(board, row).items())[: None if out.width >= 190 else -2]) for row in board.rows]
        gap = " " if out.width >= 130 else "\n"
        print_table(
            f"Track: {board.title}",
            list(rows[0]),
            ([f"{c.text}{gap}{c.interval}".strip() for c in row.values()] for row in rows),
        )
        out.print(caption(board), end="\n\n")
    out.print(HOW_TO_READ, style="dim")
    if any(board.record.suite.name in ("laptop", "quick") for board in boards):
        out.print("This suite's rate was raised until GRPO failed, so its order is no advice. `--suite ladder` ranks.")


def print_diagnosis(diagnosis: Diagnosis) -> None:
    from rlzoo.report import diagnosis as report  # which imports this module

    report.print_diagnosis(diagnosis)
