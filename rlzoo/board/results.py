"""A table of runs with its ranks, as JSON and as pandas tables. None of it needs torch."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rlzoo.board.columns import COLUMN, COLUMNS, SCORES
from rlzoo.board.intervals import as_compared, difference
from rlzoo.board.scores import GROWTH_UNIT
from rlzoo.board.standings import Standing, standings
from rlzoo.board.table import Row, Table, set_up, tabulate
from rlzoo.errors import UserError, unknown
from rlzoo.runs.history import columns_of
from rlzoo.runs.results import find_runs
from rlzoo.runs.tracks import About

if TYPE_CHECKING:
    import pandas as pd

FORMAT, OVERALL = 2, "overall"
_RUN = ["algorithm", "track", "seed"]


class Results:
    """Stored runs, with their scores and ranks. Other trainers' logs are on the track `foreign`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._on: dict[str, dict[str, Standing]] = {}

    def __repr__(self) -> str:
        table = self.table
        return f"Results({len(table)} runs of {len(table.by_algorithm)} entries on {len(table.by_track)} tracks)"

    @cached_property
    def main_tracks(self) -> dict[str, About]:
        """Those of the first row's set-up, which a folder may hold beside others. Some may have no runs."""
        first = self.table[0]
        if not first.stored:
            return {first.track: About()}
        own = [track for track, runs in self.table.by_track.items() if runs.runs]
        main = [track for track in own if set_up(self.table.by_track[track][0].record) == set_up(first.record)]
        listed = first.record.suite.current_tracks()
        others = {track: About(scored=not listed) for track in main if track not in listed}
        return {track: about for track, about in listed.items() if track in main or track not in own} | others

    @cached_property
    def conditions(self) -> list[str]:
        """The tracks of the overall score: the scored ones that have runs, or else whichever have."""
        ran = {track: about for track, about in self.main_tracks.items() if track in self.table.by_track}
        return [track for track, about in ran.items() if about.scored] or list(ran)

    @cached_property
    def overall(self) -> dict[str, Standing]:
        return standings(self.table, self.conditions)

    def on(self, track: str) -> dict[str, Standing]:
        if track not in self.table.by_track:
            raise unknown("track", track, self.table.by_track)
        if track not in self._on:
            self._on[track] = standings(self.table.by_track[track], [track])
        return self._on[track]

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """A row for each step of each run: algorithm, track, seed, step, and then a column for each metric."""
        import pandas as pd

        def steps(row: Row) -> pd.DataFrame:
            if row.stored:
                return pd.DataFrame(columns_of(row.run.metrics), dtype=float).astype({"step": int})
            series = {name: pd.Series(each.values, each.steps) for name, each in row.history.signals.items()}
            return pd.DataFrame(series).rename_axis("step").reset_index()

        frames = [steps(row).assign(algorithm=row.algorithm, track=row.track, seed=row.seed) for row in self.table]
        table = pd.concat(frames, ignore_index=True)
        return table[[*_RUN, "step", *table.columns.drop([*_RUN, "step"])]]

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """A row for each run. benchmark/RULES.md defines the columns."""
        import pandas as pd

        table = pd.DataFrame(
            {key: row.value(key) for key in (*_RUN, *vars(row.scores), *COLUMN, "tokens_sampled") if key != "collapse"}
            | {
                "collapsed": bool(row.scores.collapse),
                "collapse_step": row.scores.collapse and row.scores.collapse.step,
            }
            for row in self.table
        )
        return table.astype(dict.fromkeys(table.columns.drop([*_RUN, "collapsed", "held"]), float))

    def leaderboard(self, track: str | None = None) -> "pd.DataFrame":
        """A row for each entry, overall or on one track. Overall, TRACK is its score there, and TRACK_held a share."""
        import pandas as pd

        entries = (self.overall if track is None else self.on(track)).values()
        table = pd.DataFrame(
            _flat(entry, {"track": track} if track else self._on_conditions(entry)) for entry in entries
        )
        return table.astype(
            {"rank": "Int64"}
            | {name: float for name in table if name.removesuffix("_low").removesuffix("_high") in COLUMN}
        )

    def _on_conditions(self, entry: Standing) -> dict[str, float]:
        runs = {track: entry.on(track).runs for track in self.conditions}
        scores = {track: fmean(each.values("score") or [float("nan")]) for track, each in runs.items()}
        return scores | {
            f"{track}_held": each.held / len(each) if each else float("nan") for track, each in runs.items()
        }

    def compare(self, first: str, second: str, overall: bool = False) -> "pd.DataFrame":
        """First less second, with a row for each track and score; or for each score `overall`."""
        import pandas as pd

        first, second = (entry_named(name, self.table.by_algorithm) for name in (first, second))
        if not (records := self.differences(first, second, overall)) and not overall:
            raise UserError(f"{first} and {second} have no track in common, so they cannot be compared.")
        return pd.DataFrame(records).astype({"seeds_needed": "Int64"} if records else {})

    def differences(self, first: str, second: str, overall: bool = False) -> list[dict[str, Any]]:
        both = Table(row for row in self.table if row.algorithm in (first, second))  # the others need no scores
        scopes = {OVERALL: self.conditions} if overall else {track: [track] for track in self.table.by_track}
        boards = {name: standings(both, tracks) for name, tracks in scopes.items()}
        return [
            {"track": track, "score": key} | _difference(board[first], board[second], key)
            for track, board in boards.items()
            for key in (SCORES if first in board and second in board else ())
            if board[first].by_seed(key) and board[second].by_seed(key)
        ]

    def as_dict(self) -> dict[str, Any]:
        """What leaderboard.json holds."""
        return {
            "format": FORMAT,
            "growth_unit": GROWTH_UNIT,
            "conditions": self.conditions,
            "overall": [entry.as_dict() for entry in self.overall.values()],
            "tracks": {
                track: [entry.as_dict() | _origin(entry.runs) for entry in self.on(track).values()]
                for track in self.table.by_track
            },
            "about": {track: describe_track(runs) for track, runs in self.table.by_track.items() if runs.runs},
        }


def read_results(folders: Iterable[Path]) -> Results:
    if not (table := tabulate(run for folder in folders for run in find_runs(folder))):
        raise UserError("None of these runs has finished. Resume them with the command that started them.")
    return Results(table)


def entry_named(name: str, known: Collection[str], kind: str = "entry") -> str:
    for each in (name, name.lower().replace("_", "-")):
        if each in known:
            return each
    raise unknown(kind, name, known)


def acted_on(runs: Table) -> dict[str, float]:
    """The mean share of tokens that each clip, mask or weight acted on."""
    names = sorted({name for history in runs.histories for name in history.signals if name.endswith("_fraction")})
    means = {name: [each[name].values.mean() for each in runs.histories if len(each[name])] for name in names}
    return {name: round(fmean(values), 7) for name, values in means.items() if values}


def _origin(runs: Table) -> dict[str, Any]:
    if not runs.runs:
        return {"logs": [history.name for history in runs.histories]}
    record = runs[0].record
    return {
        "held_seeds": runs.held,
        "stopped_early": sum(run.steps_made < run.record.settings.steps for run in runs.runs),
        "shares": acted_on(runs),
        "settings": record.algorithm.settings,
        "source_sha256": record.hashes.algorithm,
        "command": record.command(runs.seeds),
    }


def describe_track(runs: Table) -> dict[str, Any]:
    record = runs[0].record
    return {
        "suite": record.suite.name,
        "suite_version": record.suite.version,
        "modified": list(record.suite.changes),
        "test_set": record.test_set,
        "second_test_set": record.second_test_set,
        "seeds": runs.seeds,
        "conditions": record.conditions(),
    }


def _difference(first: Standing, second: Standing, key: str) -> dict[str, Any]:
    one, other = as_compared(first.by_seed(key), second.by_seed(key))
    gap, names = difference(one, other), (first.algorithm, second.algorithm)
    return {
        "first": fmean(one.values()),
        "second": fmean(other.values()),
        "difference": gap.value,
        "low": gap.value - gap.margin,
        "high": gap.value + gap.margin,
        "seeds_needed": gap.seeds_needed(),
        "better": gap.verdict(*(names[::-1] if COLUMN[key].lower_is_better else names)),
    }


def _flat(entry: Standing, more: Mapping[str, Any]) -> dict[str, Any]:
    """An estimate becomes three columns."""
    record = {name: value for name, value in entry.as_dict().items() if name not in (*COLUMN, "rank_range")}
    for column in COLUMNS:
        estimate = entry.estimate(column.key)
        record |= {column.key: estimate.value, f"{column.key}_low": estimate.low, f"{column.key}_high": estimate.high}
    return record | {f"{name} track" if name in record else name: value for name, value in more.items()}
