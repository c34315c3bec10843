"""The one kind of table, for the terminal, Markdown and HTML alike; and that of a suite without axes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rlzoo.files.text import printable
from rlzoo.scoring.intervals import Estimate
from rlzoo.scoring.leaderboard import Board, Row

if TYPE_CHECKING:
    import pandas as pd

NO_FORECAST = "A ranking on a small model is no forecast for a 30B one."
NO_ADVICE = (
    "The order of the laptop and quick suites is no advice. Their learning rate was raised until GRPO failed, so they "
    "mostly show which objectives damp an oversized step, and at a quarter of that rate the order changes."
)
HOW_TO_READ = (
    "Brackets are 95% intervals over seeds. Rows that share a rank (=) cannot be told from the first of them. "
    "An entry is not learning if most of its seeds end no clear margin above the start, even after a rise. "
    "Growth is the slope of log mismatch per 100 updates, and lower is better; probe growth is the same on fixed "
    "sequences with synced weights. Score is the mean of growth, entropy stability and accuracy, each put on 0 to 1."
)


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    order: float | str | None = None
    tag: str = ""

    @property
    def tagged(self) -> str:
        return f"{self.text} ({self.tag})" if self.tag else self.text


Rows = list[dict[str, Cell]]
"""A table: each row has a cell under each heading."""


def estimate_cell(estimate: Estimate, form: str) -> Cell:
    if estimate.value is None:
        return Cell("n/a")
    return Cell(f"{estimate.value:{form}}", estimate.interval(form), estimate.value)


def name_cell(row: Row) -> Cell:
    """With axes, the rank's cell says that an entry is a control."""
    algorithm, name = row.record.algorithm, printable(row.label)
    tags = ["control"] * (algorithm.control and not row.record.suite.axes)
    tags += [printable(f"developed on {algorithm.developed_on}")] * bool(algorithm.developed_on)
    return Cell(name, order=name, tag=", ".join(tags))


def as_text(value: object) -> str:
    import pandas as pd  # here, since only those who hold a frame need it

    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else printable(str(value))


def frame_rows(table: "pd.DataFrame") -> Rows:
    """The columns NAME_low and NAME_high become the interval of NAME."""

    def cell(row: dict[Any, Any], name: str) -> Cell:
        low, high = (as_text(row.get(f"{name}_{side}")) for side in ("low", "high"))
        return Cell(as_text(row[name]), f"[{low}, {high}]" if low else "")

    ends = {f"{name}_{side}" for name in table.columns for side in ("low", "high")}
    return [{name: cell(row, name) for name in table.columns if name not in ends} for row in table.to_dict("records")]


def text_rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Rows:
    return [dict(zip(header, map(Cell, row), strict=True)) for row in rows]


def cells(board: Board, row: Row) -> dict[str, Cell]:
    shared = sum(other.rank == row.rank for other in board.rows) > 1
    rank = Cell(row.unranked_because or "") if row.rank is None else Cell(f"{'=' * shared}{row.rank}", order=row.rank)
    peak, final = (row.estimate(f"mismatch_{which}").value for which in ("peak", "final"))
    return {
        "Rank": rank,
        "Algorithm": name_cell(row),
        "Collapsed": Cell(f"{row.collapsed}/{len(row.runs)}", order=row.collapsed),
        "Score": estimate_cell(row.estimate("score"), ".2f"),
        **{
            printable(f"Accuracy ({name})"): estimate_cell(row.estimate(score), ".3f")
            for name, score in ((board.record.test_set, "accuracy"), (board.record.second_test_set, "second_accuracy"))
            if name
        },
        "Entropy stability": estimate_cell(row.estimate("entropy_stability"), ".2f"),
        "Growth": estimate_cell(row.estimate("growth"), "+.3f"),
        "Probe growth": estimate_cell(row.estimate("probe_growth"), "+.3f"),
        "Mismatch peak / final": Cell("n/a") if peak is None else Cell(f"{peak:.2f} / {final:.2f}", order=final),
    }


def caption(board: Board) -> str:
    suite, settings = board.record.suite, board.record.settings
    sampler, starts = settings.sampler, [row.estimate("start_accuracy").value for row in board.rows]
    start = next((f" Accuracy starts at {value:.2f}." for value in starts if value is not None), "")
    return printable(
        f"Suite {suite.name}, version {suite.version}"
        + (f", modified ({', '.join(suite.changes)})" if suite.changes else "")
        + f". Sampler: {sampler.weights} weights, {sampler.activations} activations"
        + (f", a lasting error of {sampler.weight_offset:.0%} in the weights" if sampler.weight_offset else "")
        + (f", {sampler.lag} steps behind" if sampler.lag else "")
        + (f". Run by {board.record.implementation}" if settings.engine.on_cluster else "")
        + f". {settings.steps} steps of {settings.optimiser.updates} updates"
        + f"; seeds {', '.join(map(str, board.seeds))}.{start}"
    )


def table(board: Board) -> Rows:
    return [cells(board, row) for row in board.rows]
