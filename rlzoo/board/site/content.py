"""What the site's pages look up in a set of results."""

import hashlib
import re
from functools import cached_property

from rlzoo.board.results import Results
from rlzoo.board.table import Table
from rlzoo.runs.suite import shipped_suite
from rlzoo.runs.tracks import About


def slug(name: str) -> str:
    """For file names and addresses. It depends on the name alone, so a link outlives any change to the board."""
    if re.fullmatch(r"[a-z0-9][a-z0-9+-]{0,59}", name):
        return name.replace("+", "_")
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[-50:].strip("-")
    return f"{words}.{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class Content:
    def __init__(self, results: Results) -> None:
        self.results, self.table, self.tracks = results, results.table, results.table.by_track
        self.overall, self.conditions = results.overall, results.conditions
        self.record = results.table[0].record
        """Of a run of the set-up that the front page ranks."""
        self.suite = shipped_suite(self.record.suite.source)

    def about(self, track: str) -> About:
        return self.results.main_tracks.get(track, About(scored=False))

    def title(self, track: str) -> str:
        return self.about(track).title or track

    @cached_property
    def not_run(self) -> list[str]:
        """The entries that the suite lists, and that have no run on any condition."""
        return [name for name in self.suite.algorithms if name not in self.overall] if self.suite else []

    def not_run_on(self, track: str) -> list[str]:
        """Nobody has to run a track that is no condition."""
        listed = self.suite.algorithms if self.suite and track in self.conditions else ()
        return [name for name in listed if name not in self.tracks[track].by_algorithm]

    @property
    def conditions_not_run(self) -> list[str]:
        return [track for track, about in self.results.main_tracks.items() if about.scored and track not in self.tracks]

    @property
    def incomplete(self) -> int:
        return sum(bool(entry.missing) for entry in self.overall.values())


def picture_name(track: str) -> str:
    return f"curves-{slug(track)}.png"


def hardware(runs: Table) -> list[str]:
    return sorted({str(run.record.hardware["device"]) for run in runs.runs if "device" in run.record.hardware})
