"""Which entry of a board suits a set-up best, and which is the smallest change to GRPO. advice.py words both."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from rlzoo.board.headlines import CLOSE, score_of
from rlzoo.board.results import Results
from rlzoo.board.setup import Setup
from rlzoo.board.standings import Standing, standings
from rlzoo.board.table import Table

Recipes = Mapping[str, Any]
"""What `rlzoo.integrations.recipes` gives: `trainers` and `entries`. It is published, so that advice needs no torch."""
MIXED = "mixed"
"""The track that has several stresses at once."""
_IN_MIXED = ("routing", "quantized", "async")
MOST_OF_THE_GAIN = 2 / 3


@dataclass(frozen=True)
class Choice:
    setup: Setup
    results: Results
    recipes: Recipes

    def refusal(self, name: str) -> str | None:
        known, trainer = self.recipes["entries"][name], self.setup.trainer
        synchronous = self.setup.lag and known["trainers"].get(trainer, {}).get("not_with_lag")
        return known["refused"].get(trainer) or synchronous or None

    @property
    def conditions(self) -> list[str]:
        """The set-up's, less any that the board has not run."""
        ran = self.results.conditions
        return [each for each in self.setup.conditions if each in ran] or ran[:1]

    @cached_property
    def judged_on(self) -> list[str]:
        """Several conditions go by `mixed`, if it can tell."""
        if self.setup.conditions[1:] and any(self.runs(n, MIXED).holds and self._is_usable(n) for n in self.entries):
            own = (each for each in self.setup.conditions if each in self.results.conditions)
            return [MIXED, *(each for each in own if each not in _IN_MIXED)]
        return self.conditions

    @property
    def entries(self) -> dict[str, Table]:
        return self.results.table.by_algorithm

    def _is_usable(self, name: str) -> bool:
        return name in self.recipes["entries"] and not self.refusal(name) and not self.doubts(name)

    @cached_property
    def ranked(self) -> dict[str, Standing]:
        entries = standings(self.results.table, self.judged_on)
        return {name: entry for name, entry in entries.items() if entry.place and name in self.recipes["entries"]}

    def runs(self, name: str, condition: str) -> Table:
        return self.entries.get(name, Table()).by_track.get(condition, Table())

    def doubts(self, name: str) -> dict[str, Table]:
        """The conditions that it failed in most seeds, or has not run."""
        runs = {condition: self.runs(name, condition) for condition in self.results.conditions}
        return {condition: each for condition, each in runs.items() if not each.holds}

    def risk(self, name: str) -> tuple[int, bool]:
        return len(self.doubts(name)), MIXED in self.judged_on and not self.runs(name, MIXED).holds

    @cached_property
    def candidates(self) -> list[str]:
        """Those that the trainer can run, from the best score down."""
        return [name for name in self.ranked if not self.refusal(name)]

    def every_run(self, name: str) -> Table:
        tracks = {*self.results.conditions, *self.judged_on}
        return Table(row for row in self.entries[name] if row.track in tracks)

    def _share_held(self, name: str) -> float:
        return (runs := self.every_run(name)).held / len(runs)

    def tied_with(self, entry: str) -> list[str]:
        place = self.ranked[entry].place
        return [n for n in self.candidates if place and n in place.tied_with and self.risk(n) == self.risk(entry)]

    @cached_property
    def as_good(self) -> list[str]:
        """The best safe entry, and those level with it. If none is safe, the one with the fewest doubts stands in."""
        best = min(self.candidates, key=self.risk)
        least = score_of(self.ranked[best]) - CLOSE
        return [best, *(name for name in self.tied_with(best) if score_of(self.ranked[name]) >= least)]

    @cached_property
    def best(self) -> str:
        return max(self.as_good, key=self._share_held)

    def score(self, name: str) -> float:
        """On the set-up's own conditions, since GRPO has no runs on `mixed`."""
        return fmean(fmean(self.runs(name, condition).values("score")) for condition in self.conditions)

    @cached_property
    def beats_grpo(self) -> bool:
        has_run = all(self.runs("grpo", condition) for condition in self.conditions)
        return has_run and not self.doubts(self.best) and self.score(self.best) > self.score("grpo")

    def share_of_the_gain(self, name: str) -> float:
        return (self.score(name) - self.score("grpo")) / (self.score(self.best) - self.score("grpo"))

    @cached_property
    def smallest_change(self) -> str | None:
        """GRPO with the fewest changes that is as safe as the best and gets most of its gain, or else the nearest."""
        if not self.beats_grpo:
            return None
        known = self.recipes["entries"]

        def effort(name: str) -> tuple[int, bool, float]:
            native = known[name]["trainers"].get(self.setup.trainer, {}).get("native", False)
            return len(known[name]["changes_to_grpo"]), not native, -self._share_held(name)

        safe = (n for n in self.candidates if known[n]["changes_to_grpo"] and self.risk(n) == self.risk(self.best))
        gains = {name: share for name in safe if (share := self.share_of_the_gain(name)) > 0}
        enough = min(MOST_OF_THE_GAIN, max(gains.values(), default=0))
        return min((name for name in gains if gains[name] >= enough), key=effort, default=None)
