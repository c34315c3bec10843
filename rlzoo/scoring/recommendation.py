"""One algorithm for one set-up. `advise`, `diagnose`, `inspect`, the README and the site all take their advice here."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean
from typing import Any

from rlzoo.config.suite import load_suite
from rlzoo.scoring.advice import CLOSE, STRESSES, Board, listed, published_board, published_figures, published_folder
from rlzoo.scoring.setup import BASE, TRAINERS, Setup

RECIPES = "recipes.json"
Recipes = Mapping[str, Mapping[str, Any]]
"""By entry, what `rlzoo.hosts.recipes` gives."""
Rows = dict[str, Mapping[str, Any]]
"""The ranked entries of one table of leaderboard.json."""

_REPLAY = {
    "verl": "actor_rollout_ref.actor.megatron.router_replay.mode=R3 "
    "actor_rollout_ref.rollout.enable_rollout_routing_replay=True",
    "slime": "--use-rollout-routing-replay",
    "skyrl": "trainer.policy.megatron_config.moe_enable_routing_replay=true "
    "generator.inference_engine.enable_return_routed_experts=true",
}
_suite = cache(lambda: load_suite("standard"))


@cache
def published_recipes() -> Recipes:
    return json.loads((published_folder() / RECIPES).read_bytes())["entries"]


def _ranked(axes: Mapping[str, Any]) -> dict[str, Rows]:
    return {axis: {row["algorithm"]: row for row in table["rows"] if row["rank"]} for axis, table in axes.items()}


def _withheld() -> list[str]:
    return published_figures("own-objective").get("withheld", [])


def _held(row: Mapping[str, Any]) -> str:
    return f"{round(row['held_share'] * row['seeds'])} of {row['seeds']} seeds"


@dataclass(frozen=True)
class Recommendation:
    """The entry with the best mean score on the set-up's conditions, of those that its trainer can run."""

    setup: Setup
    board: Board
    recipes: Recipes

    @cached_property
    def _tables(self) -> dict[str, Rows]:
        return _ranked(self.board.get("standard", {}).get("axes", {}))

    def _runs_here(self, name: str) -> bool:
        return name in self.recipes and self.setup.trainer not in self.recipes[name]["refused"]

    def _is_offered(self, name: str) -> bool:
        return self._runs_here(name) and name not in _withheld()

    @cached_property
    def judged_on(self) -> list[str]:
        """The set-up's conditions, less those that no entry has run which the trainer could run too."""
        names, used = set(filter(self._is_offered, self.recipes)), list[str]()
        for condition in self.setup.conditions:
            if fitting := names & self._tables.get(condition, {}).keys():
                names, used = fitting, [*used, condition]
        return used or [BASE]

    @cached_property
    def _scores(self) -> dict[str, float]:
        """Of the entries that ran every condition that is judged, best first."""
        tables = [self._tables.get(condition, {}) for condition in self.judged_on]
        names = (name for name in tables[0] if name in self.recipes and all(name in table for table in tables))
        scores = {name: fmean(table[name]["score"]["value"] for table in tables) for name in names}
        return dict(sorted(scores.items(), key=lambda each: -each[1]))

    def _why_not_offered(self, name: str) -> str:
        if (trainer := self.setup.trainer) and not self._runs_here(name):
            return f"{TRAINERS[trainer]} cannot run it: {self.recipes[name]['refused'][trainer]}"
        return "we developed it on this benchmark, and it missed its target in `rlzoo study own-objective`"

    @cached_property
    def candidates(self) -> list[str]:
        """Best first. Empty if the board has nothing that the trainer can run."""
        return list(filter(self._is_offered, self._scores))

    @property
    def algorithm(self) -> str:
        return self.candidates[0]

    @property
    def _rows(self) -> dict[str, Mapping[str, Any]]:
        return {condition: self._tables[condition][self.algorithm] for condition in self.judged_on}

    @property
    def alternatives(self) -> list[str]:
        """An entry that ties only because its seeds scatter is none."""
        tied = (name for name in self.candidates[1:] if self._scores[self.algorithm] - self._scores[name] <= CLOSE)
        return [name for name in tied if self._is_tied(name)]

    def _is_tied(self, name: str) -> bool:
        """Or ahead, on a condition where our choice is behind."""
        pairs = ((own, self._tables[condition][name]) for condition, own in self._rows.items())
        return all(name in own["tied_with"] or other["rank"] < own["rank"] for own, other in pairs)

    @property
    def _caution(self) -> str:
        """A log shows neither lag nor updates, and `diagnose` prints the sentence without the weaknesses."""
        unknown = [name for name, given in (("async", self.setup.lag), ("reuse", self.setup.updates)) if given is None]
        rows = {name: self._tables.get(name, {}).get(self.algorithm) for name in unknown}
        failed = [STRESSES[name] for name, row in rows.items() if row and not row["held"]]
        return f" Do not use it with {' or '.join(failed)}, where most of its runs failed." if failed else ""

    @property
    def sentence(self) -> str:
        stresses = listed([STRESSES[condition] for condition in self.setup.conditions])
        where = f" in {TRAINERS[self.setup.trainer]}" if self.setup.trainer else ""
        held = " and ".join(f"{_held(row)} on {condition}" for condition, row in self._rows.items())
        if all(row["held"] for row in self._rows.values()):
            return f"For {stresses}{where}, use {self.algorithm}. It held in {held}.{self._caution}"
        return (
            f"For {stresses}{where}, {self.algorithm} scores best, but it held in only {held}. "
            "Make the mismatch smaller first, if you can."
        )

    def evidence(self) -> Iterator[str]:
        if self.setup.opening and self.setup.opening.nearest:
            yield self.setup.opening.placed
        for condition, row in self._rows.items():
            score, table = row["score"], self._tables[condition]
            interval = "" if score["low"] is None else f" [{score['low']:.2f}, {score['high']:.2f}]"
            told = f"On {condition} it is number {row['rank']} of {len(table)}, with a score of {score['value']:.2f}"
            told += f"{interval} and an accuracy of {row['accuracy']['value']:.2f}."
            if (plain := table.get("grpo")) and plain is not row:
                told += f" Plain GRPO scored {plain['score']['value']:.2f}, and held in {_held(plain)}."
            yield told
        if difference := _suite().differences.get(self.algorithm):
            yield difference
        for name in list(self._scores)[: list(self._scores).index(self.algorithm)]:
            yield f"{name} scores higher, but {self._why_not_offered(name)}."
        if unsure := [name for name in self.candidates[1:] if self._is_tied(name) and name not in self.alternatives]:
            yield f"The seeds scatter too much to place {listed(unsure)}, which scored well under it."

    def weaknesses(self) -> Iterator[str]:
        for condition, table in self._tables.items():
            if (row := table.get(self.algorithm)) and row["held_share"] < 1:
                yield f"Under {STRESSES[condition]}, it held in only {_held(row)}."
        if self.recipes[self.algorithm]["developed_on"]:
            yield "It was developed on this benchmark, as its rivals were not, so these scores may flatter it."
        yield from self._on_ladder()
        if (refusing := self.recipes[self.algorithm]["refused"]) and not self.setup.trainer:
            yield f"{listed([TRAINERS[each] for each in refusing])} cannot run it, so name your trainer."

    def _on_ladder(self) -> Iterator[str]:
        # Both suites have an axis named reuse. A condition of standard is its own only rung.
        axes = {axis: each for axis, each in self.board.get("axes", {}).items() if each["rungs"] != [axis]}
        rows = ((axis, table[self.algorithm]) for axis, table in _ranked(axes).items() if self.algorithm in table)
        breaks = {axis: row["breaking_point"] for axis, row in rows if row["breaking_point"]}
        for axis in (mildest := [axis for axis, rung in breaks.items() if rung == axes[axis]["rungs"][0]]):
            yield f"On the ladder, our test of extreme stress, it fails even the mildest test of {STRESSES[axis]}."
        if harsher := [rung for axis, rung in breaks.items() if axis not in mildest]:
            yield f"It gives way on these harsher rungs of the ladder: {listed(harsher)}."

    def outside(self) -> Iterator[str]:
        yield from self.setup.doubts
        if not_judged := [each for each in self.setup.conditions if each not in self.judged_on]:
            yield f"It is not yet judged on {listed(not_judged)}, so this rests on {listed(self.judged_on)}."
        others = [each for each in self._tables if each not in self.setup.conditions]
        if untried := [each for each in others if self.algorithm not in self._tables[each]]:
            yield f"It is not ranked on {listed(untried)}, so we cannot say how it does there."
        suite = _suite()
        if len(self._scores) < (entries := len(suite.algorithms)):
            yield f"Of the suite's {entries} entries, only {len(self._scores)} are ranked on {listed(self.judged_on)}."
        if scaled := self.recipes[self.algorithm]["length_scaled"]:
            yield (
                f"These are the paper's {listed(scaled)}, which suit {suite.bounds_tuned_for:,} tokens. We "
                "widened them for our short responses, by the square root of the ratio of the lengths."
            )
        yield from self.setup.outside(suite)

    @property
    def routing_replay(self) -> str:
        told = (
            "If your model is a mixture of experts, some mismatch comes from the sampler choosing other experts. "
            "Routing replay (R3) removes that part, and goes with any algorithm. Our runs are without it."
        )
        if self.setup.trainer in _REPLAY:
            return f"{told} With Megatron, add: {_REPLAY[self.setup.trainer]}"
        return told + " We know of no setting for it in TRL." * (self.setup.trainer == "trl")

    def as_dict(self) -> dict[str, Any]:
        """What `rlzoo advise --json` prints."""
        known, trainer = self.recipes[self.algorithm], self.setup.trainer
        unnamed = {"native": False, "config": {}, "paste": "", "note": ""}
        return {
            "algorithm": self.algorithm,
            "sentence": self.sentence,
            "trainer": trainer,
            "conditions": self.setup.conditions,
            "judged_on": self.judged_on,
            "formulas": known["formulas"],
            "thresholds": known["thresholds"],
            "evidence": list(self.evidence()),
            "alternatives": self.alternatives,
            "weaknesses": list(self.weaknesses()),
            "outside": list(self.outside()),
            "routing_replay": self.routing_replay,
            **(known["trainers"][trainer] if trainer else unnamed),
        }


def recommend(setup: Setup) -> Recommendation:
    """From the published board."""
    return Recommendation(setup, published_board(), published_recipes())


def pointer(setup: Setup) -> str:
    """For a command that gives the answer alone, and leaves the rest to `advise`."""
    placed = [setup.opening.placed] if setup.opening and setup.opening.nearest else []
    rest = "`rlzoo advise` on this file gives the evidence and the settings to paste."
    return " ".join([*placed, recommend(setup).sentence, rest])
