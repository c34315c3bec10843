"""Tables in words, for the terminal, Markdown, HTML and LaTeX alike."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rlzoo.board.columns import COLUMNS, Column
from rlzoo.board.intervals import Estimate
from rlzoo.board.large_runs import Reported
from rlzoo.board.results import Results, acted_on
from rlzoo.board.scores import GROWTH_UNIT
from rlzoo.board.standings import Standing
from rlzoo.board.table import Table
from rlzoo.files.text import printable

if TYPE_CHECKING:
    import pandas as pd

NO_FORECAST = "A ranking on a small model is no forecast for a 30B one."
HOW_TO_READ = (
    "A run held if it learnt and did not fall for good. Accuracy is on held-out problems, late in the run. Growth is "
    f"in {GROWTH_UNIT}, where k3 is the sampler's KL from the learner, and lower is better. Entropy stability is 1 "
    "if entropy never rose. The score puts the three together. Tokens sampled is a multiple of one round a step. "
    "Brackets are 95% intervals over seeds, and after a rank, the places that ties allow."
)
_MOST_NAMED = 5


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    order: float | str | None = None
    tag: str = ""
    holds: bool | None = None
    link: str = ""

    @property
    def tagged(self) -> str:
        return f"{self.text} ({self.tag})" if self.tag else self.text


Rows = list[dict[str, Cell]]
"""A table: each row has a cell under each heading."""


def listed(names: Sequence[str]) -> str:
    shown = [*names[:_MOST_NAMED], *([f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def seeds_in_words(seeds: Sequence[int]) -> str:
    in_a_row = len(seeds) > 2 and list(seeds) == list(range(seeds[0], seeds[-1] + 1))
    return f"seed{'s' * (len(seeds) > 1)} " + (f"{seeds[0]} to {seeds[-1]}" if in_a_row else ", ".join(map(str, seeds)))


def seeds_of(entries: Collection[Standing]) -> str:
    """Which seeds they ran, or how many where they differ."""
    if len(kinds := {tuple(runs.seeds) for entry in entries for runs in entry.runs.by_track.values()}) == 1:
        return seeds_in_words(*kinds)
    fewest, most = min(map(len, kinds)), max(map(len, kinds))
    return f"{fewest} to {most} seeds each" if fewest < most else f"{most} seed{'s' * (most > 1)} each"


def estimate_cell(estimate: Estimate, form: str) -> Cell:
    if estimate.value is None:
        return Cell("n/a")
    return Cell(f"{estimate.value:{form}}", estimate.interval(form), estimate.value)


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


def held_cell(runs: Table) -> Cell:
    return Cell(f"{runs.held}/{len(runs)}", order=runs.held / len(runs), holds=runs.holds) if runs else Cell("not run")


def _rank_cell(entry: Standing) -> Cell:
    if (place := entry.place) is None:
        reason = entry.unranked_because or ""
        return Cell("incomplete" if reason.startswith("not run") else reason)
    ties = f"[{place.best}-{place.worst}]" if place.best < place.worst and entry.seeds > 1 else ""
    return Cell(str(place.rank), ties, place.rank)


def _figure_cell(entry: Standing, column: Column) -> Cell:
    estimate = entry.estimate(column.key)
    return estimate_cell(Estimate(estimate.value) if column.optional else estimate, column.form)


def board_rows(entries: Collection[Standing]) -> Rows:
    """Of standings on one track, or over several."""
    columns = [each for each in COLUMNS if not each.optional or any(entry.runs.values(each.key) for entry in entries)]
    rows = []
    for entry in entries:
        name, origin = printable(entry.algorithm), printable(entry.developed_on)
        score, *others = ((column.heading, _figure_cell(entry, column)) for column in columns)
        held = (
            (f"Held {printable(track)}" if entry.tracks[1:] else "Held", held_cell(entry.on(track).runs))
            for track in entry.tracks
        )
        named = {
            "Rank": _rank_cell(entry),
            "Algorithm": Cell(name, order=name, tag=origin and f"developed on {origin}"),
        }
        rows.append(named | dict([score, *held, *others]))
    return rows


def coverage(results: Results) -> dict[str, str]:
    """What each column of the overall board is over, for under its heading."""
    several = f"mean of {len(results.conditions)} conditions" if results.conditions[1:] else ""
    held = {f"Held {printable(track)}": printable(results.main_tracks[track].title) for track in results.conditions}
    growth = ", ".join(filter(None, ["of the sampler's KL from the learner", several]))
    return {column.heading: several for column in COLUMNS} | held | {"Growth": growth}


def higher_is_better(heading: str) -> bool:
    ours = any(each.heading == heading and not each.lower_is_better for each in COLUMNS)
    return ours or heading.startswith(("Held", "AIME24", "Agreement"))


def paper_rows(results: Results) -> Rows:
    """Each entry on each track. Without ranks, which mean little among a chosen few."""
    entries = [entry for track in results.table.by_track for entry in results.on(track).values()]
    return [
        {"Track": Cell(printable(entry.tracks[0])), "Algorithm": row["Algorithm"], "Seeds": Cell(str(entry.seeds))}
        | {name: cell for name, cell in row.items() if name != "Rank"}
        for entry, row in zip(entries, board_rows(entries), strict=True)
    ]


def entry_rows(results: Results, algorithm: str) -> Rows:
    """One entry on each track that it has run."""
    entries = [results.on(track)[algorithm] for track in results.table.by_algorithm[algorithm].by_track]

    def shares(runs: Table) -> Cell:
        named = {name.removesuffix("_fraction").replace("is_", "weight "): x for name, x in acted_on(runs).items()}
        return Cell(printable("; ".join(f"{name}: {share:.2%}" for name, share in named.items())))

    return [
        {"Track": Cell(printable(entry.tracks[0]))}
        | {name: cell for name, cell in row.items() if name != "Algorithm"}
        | {"Tokens acted on": shares(entry.runs)}
        for entry, row in zip(entries, board_rows(entries), strict=True)
    ]


def large_run_rows(found: Iterable[Reported], *leading: str) -> Rows:
    """`leading` chooses among the columns before the method's. By default, the set-up and the model."""
    rows = []
    for source, setup, run in found:
        about = {"Regime": setup.regime, "Set-up": setup.stress or setup.name, "Model": setup.model}
        cells = {name: Cell(printable(about[name])) for name in leading or ("Model", "Set-up")}
        cells["Method"] = Cell(printable(run.method), tag="with routing replay" * run.replay)
        cells["Outcome"] = Cell(run.outcome, holds=None if run.collapsed is None else not run.collapsed)
        cells["AIME24"] = Cell("" if run.aime24 is None else f"{run.aime24:.1f}", order=run.aime24)
        rows.append(cells | {"Source": Cell(printable(source.title), link=source.url)})
    return rows


def caption(runs: Table) -> str:
    """Of one track's runs."""
    record = runs[0].record
    suite, settings, starts = record.suite, record.settings, runs.values("start_accuracy")
    optimiser, tests = settings.optimiser, " and ".join(filter(None, [record.test_set, record.second_test_set]))
    updates = optimiser.updates * optimiser.epochs
    accuracy = f"the {tests}" if tests.startswith("mean reward") else f"on {tests}"
    return printable(
        f"Suite {suite.name}, version {suite.version}"
        + (f", modified ({', '.join(suite.changes)})" if suite.changes else "")
        + f". The sampler has {settings.sampler.in_words()}."
        + (f" It was run by {record.implementation}." if settings.engine.on_cluster else "")
        + f" A run is {settings.steps:,} steps of {updates} update{'s' * (updates > 1)}."
        + (f" Accuracy is {accuracy}, and starts at {sum(starts) / len(starts):.2f}." if starts else "")
    )
