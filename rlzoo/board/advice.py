"""One algorithm for one set-up. `advise`, `diagnose`, `inspect`, the README and the site all take their advice here."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from statistics import fmean
from typing import Any

from rlzoo.board.cells import listed
from rlzoo.board.corroboration import agreement_on, found_at_scale
from rlzoo.board.folder import published_folder
from rlzoo.board.headlines import CLOSE, score_of
from rlzoo.board.published import published
from rlzoo.board.results import Results
from rlzoo.board.setup import Setup, standard
from rlzoo.board.standings import Standing, standings
from rlzoo.board.table import Table
from rlzoo.errors import unknown

RECIPES = "recipes.json"
Recipes = Mapping[str, Any]
"""What `rlzoo.integrations.recipes` gives: `trainers` and `entries`. It is published, so that advice needs no torch."""
HOW_TO_TELL = "It has worked if k3, the sampler's KL from the learner, grows more slowly than it did."
MIXED = "mixed"
"""The track that has several stresses at once."""
_IN_MIXED = ("routing", "quantized", "async")


@cache
def published_recipes() -> Recipes:
    return json.loads((published_folder() / RECIPES).read_bytes())


def _stress(condition: str) -> str:
    return standard().tracks[condition].description


def _held(runs: Table) -> str:
    return f"{runs.held} of {len(runs)} seeds"


@dataclass(frozen=True)
class Recommendation:
    """Of the entries that hold every condition and that the trainer can run, the best on the set-up's conditions.

    Of several that do as well there, it is the one that held most often over all conditions.
    """

    setup: Setup
    results: Results
    recipes: Recipes

    def _refusal(self, name: str) -> str | None:
        known, trainer = self.recipes["entries"][name], self.setup.trainer
        synchronous = self.setup.lag and known["trainers"].get(trainer, {}).get("not_with_lag")
        return known["refused"].get(trainer) or synchronous or None

    def _trainer_name(self, trainer: str | None) -> str:
        return self.recipes["trainers"][trainer]["name"]

    @cached_property
    def judged_on(self) -> list[str]:
        """The set-up's conditions, less any that the board has not run. Several go by `mixed`, if it can tell."""
        ran, own = self.results.conditions, self.setup.conditions
        if own[1:] and any(self._runs(name, MIXED).holds and self._is_usable(name) for name in self._entries):
            return [MIXED, *(each for each in own if each in ran and each not in _IN_MIXED)]
        return [each for each in own if each in ran] or ran[:1]

    @property
    def _entries(self) -> dict[str, Table]:
        return self.results.table.by_algorithm

    def _is_usable(self, name: str) -> bool:
        return name in self.recipes["entries"] and not self._refusal(name) and not self._doubts(name)

    @cached_property
    def _ranked(self) -> dict[str, Standing]:
        entries = standings(self.results.table, self.judged_on)
        return {name: entry for name, entry in entries.items() if entry.place and name in self.recipes["entries"]}

    def _runs(self, name: str, condition: str) -> Table:
        return self._entries[name].by_track.get(condition, Table())

    def _doubts(self, name: str) -> dict[str, Table]:
        """The conditions that it failed in most seeds, or has not run."""
        runs = {condition: self._runs(name, condition) for condition in self.results.conditions}
        return {condition: each for condition, each in runs.items() if not each.holds}

    def _risk(self, name: str) -> tuple[int, bool]:
        return len(self._doubts(name)), MIXED in self.judged_on and not self._runs(name, MIXED).holds

    @cached_property
    def candidates(self) -> list[str]:
        """Those that the trainer can run, from the best score down."""
        return [name for name in self._ranked if not self._refusal(name)]

    def _every_run(self, name: str) -> Table:
        tracks = {*self.results.conditions, *self.judged_on}
        return Table(row for row in self._entries[name] if row.track in tracks)

    def _tied_with(self, entry: str) -> list[str]:
        place = self._ranked[entry].place
        return [n for n in self.candidates if place and n in place.tied_with and self._risk(n) == self._risk(entry)]

    @cached_property
    def _as_good(self) -> list[str]:
        """The best safe entry, and those level with it. If none is safe, the one with the fewest doubts stands in."""
        best = min(self.candidates, key=self._risk)
        least = score_of(self._ranked[best]) - CLOSE
        return [best, *(name for name in self._tied_with(best) if score_of(self._ranked[name]) >= least)]

    @cached_property
    def algorithm(self) -> str:
        return max(self._as_good, key=lambda name: (runs := self._every_run(name)).held / len(runs))

    @property
    def _chosen(self) -> Standing:
        return self._ranked[self.algorithm]

    @property
    def alternatives(self) -> list[str]:
        return [name for name in self._as_good if name != self.algorithm]

    @property
    def sentence(self) -> str:
        name, where = self.algorithm, f" in {self._trainer_name(self.setup.trainer)}" if self.setup.trainer else ""
        opening = f"{self.setup.first} For".strip()
        opening += f" {listed([_stress(condition) for condition in self.setup.conditions])}{where},"
        if self._doubts(name):
            return (
                f"{opening} no entry holds every condition. {name} comes nearest, but {self._why_unsafe(name)}. "
                "Make the mismatch smaller first, if you can."
            )
        held = " and ".join(f"{_held(self._runs(name, condition))} on {condition}" for condition in self.judged_on)
        others = [condition for condition in self.results.conditions if condition not in self.judged_on]
        return f"{opening} use {name}. It held in {held}{f', and in most seeds on {listed(others)}' * bool(others)}."

    def _why_unsafe(self, name: str) -> str:
        doubts = self._doubts(name)
        failed = [f"{_held(runs)} on {condition}" for condition, runs in doubts.items() if runs]
        if not doubts:
            return f"it held in only {_held(self._runs(name, MIXED))} on {MIXED}"
        return f"it held in only {listed(failed)}" if failed else f"it has not run {listed(list(doubts))}"

    def _standing(self) -> Iterator[str]:
        if self.setup.opening and not self.setup.sampler:
            yield self.setup.opening.placed
        for condition in self.judged_on:
            board = self.results.on(condition)
            own, ranked = board[self.algorithm], sum(entry.place is not None for entry in board.values())
            told = f"On {condition} it is number {own.rank} of {ranked}, with a score of {own.estimate().text('.2f')}."
            if (plain := board.get("grpo")) and plain is not own:
                told += f" GRPO scored {score_of(plain):.2f}, and held in {_held(plain.runs)}."
            yield told

    def _passed_over(self) -> Iterator[str]:
        """Those that score higher here, from the best down."""
        for name in list(self._ranked)[: list(self._ranked).index(self.algorithm)][:3]:
            if refusal := self._refusal(name):
                host = self.recipes["trainers"][self.setup.trainer]
                yield f"{name} scores higher, but {host['name']} cannot run it, as of {host['version']}: {refusal}."
            elif name in self._as_good:
                theirs, own = (f"{runs.held} of {len(runs)}" for runs in map(self._every_run, (name, self.algorithm)))
                yield f"{name} scores a little higher, but over all conditions it held in {theirs} runs, against {own}."
            elif self._risk(name) != self._risk(self.algorithm):
                yield f"{name} scores higher, but {self._why_unsafe(name)}."

    def at_scale(self) -> list[str]:
        """How far the board agrees with large runs of this regime, and what those found of this algorithm."""
        conditions = self.setup.conditions
        return [agreement_on(conditions), found_at_scale(self.algorithm, conditions)]

    def evidence(self) -> Iterator[str]:
        yield from (*self._standing(), *self.at_scale(), *self._passed_over())
        if difference := standard().differences.get(self.algorithm):
            yield difference
        if unsure := [name for name in self._tied_with(self._as_good[0]) if name not in self._as_good]:
            yield f"The seeds scatter too much to place {listed(unsure)}, which scored well under it."

    def weaknesses(self) -> Iterator[str]:
        ran = {track: self._runs(self.algorithm, track) for track in (*self.results.conditions, MIXED)}
        if lost := [f"{_held(runs)} on {track}" for track, runs in ran.items() if runs.held < len(runs)]:
            yield f"It held in only {listed(lost)}."
        if (sampling := fmean(self._entries[self.algorithm].values("sampling") or [1])) > 1 + CLOSE:
            yield f"It sampled {sampling:.1f} times as many tokens as its rivals."
        if self._chosen.developed_on:
            yield "It was developed on this benchmark, as its rivals were not, so these scores may flatter it."
        if (refusing := self.recipes["entries"][self.algorithm]["refused"]) and not self.setup.trainer:
            yield f"{listed(list(map(self._trainer_name, refusing)))} cannot run it, so name your trainer."

    def outside(self) -> Iterator[str]:
        yield from self.setup.doubts
        if self.setup.conditions[1:] and MIXED not in self.judged_on:
            yield (
                f"You have {listed(self.setup.conditions)} at once, and no entry that you can run has held under "
                "several stresses. Remove one if you can."
            )
        if not_judged := [each for each in self.setup.conditions if each not in self.results.conditions]:
            yield f"It is not yet judged on {listed(not_judged)}, so this rests on {listed(self.judged_on)}."
        suite = standard()
        whole = sum(runs.by_track.keys() >= {*self.results.conditions} for runs in self._entries.values())
        if whole < len(suite.algorithms):
            yield f"Of the suite's {len(suite.algorithms)} entries, only {whole} have run every condition so far."
        if self.recipes["entries"][self.algorithm]["sums_tokens"]:
            yield "Its loss sums over tokens, so set your gradient clip to about three times its usual norm."
        if scaled := self.recipes["entries"][self.algorithm]["length_scaled"]:
            yield (
                f"These are the paper's {listed(scaled)}, which suit {suite.bounds_tuned_for:,} tokens. We "
                "widened them for our short responses, by the square root of the ratio of the lengths."
            )
        yield from self.setup.outside()

    @property
    def routing_replay(self) -> str:
        told = "For a mixture of experts, routing replay (R3) stops the sampler's choice of experts from differing."
        if not (trainer := self.recipes["trainers"].get(self.setup.trainer)):
            return told
        if trainer["replay"] and self.setup.moe:
            return "The lines below turn on routing replay (R3), which needs Megatron. The board's runs are without it."
        if trainer["replay"]:
            return f"{told} With Megatron, add: {trainer['replay']}"
        return f"{told} We know of no setting for it in {trainer['name']}."

    def as_dict(self) -> dict[str, Any]:
        """What `rlzoo advise --json` prints."""
        known, trainer = self.recipes["entries"][self.algorithm], self.setup.trainer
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
            "large_runs": self.at_scale(),
            "alternatives": self.alternatives,
            "weaknesses": list(self.weaknesses()),
            "outside": list(self.outside()),
            "routing_replay": self.routing_replay,
            "how_to_tell": HOW_TO_TELL,
            **(self._recipe() if trainer else unnamed),
        }

    def _recipe(self) -> dict[str, Any]:
        recipe = self.recipes["entries"][self.algorithm]["trainers"][self.setup.trainer]
        lines = self.recipes["trainers"][self.setup.trainer]["replay"].split() if self.setup.moe else []
        replay = {key: value or True for key, _, value in (line.partition("=") for line in lines)}
        paste = " \\\n".join([recipe["paste"], *lines])
        return {key: recipe[key] for key in ("native", "note")} | {"config": recipe["config"] | replay, "paste": paste}

    def labelled(self) -> list[tuple[str, list[str]]]:
        """What fits one screen, as the terminal and the site both show it."""
        result = self.as_dict()
        lifted = [each for each in self.algorithm.partition(":")[2].split(",") if each.endswith("=none")]
        thresholds = ", ".join([*(f"{name}={value:g}" for name, value in result["thresholds"].items()), *lifted])
        as_good = [f"{listed(self.alternatives)} did as well."] if self.alternatives else []
        parts = {
            "Formula": ["; ".join(filter(None, [*result["formulas"], thresholds]))],
            "Our board": list(self._standing()),
            "Large runs": result["large_runs"],
            "Others": [*as_good, *list(self._passed_over())[:1]],
            "Take care": [*result["weaknesses"], *result["outside"]],
            "MoE": [result["routing_replay"]],
            "To check": [HOW_TO_TELL],
        }
        return [(label, texts) for label, texts in parts.items() if texts]

    @property
    def where_to_paste(self) -> str:
        if not (trainer := self.setup.trainer):
            return f"For the settings to paste, add --trainer {'|'.join(self.recipes['trainers'])}."
        name, recipe = self._trainer_name(trainer), self.recipes["entries"][self.algorithm]["trainers"][trainer]
        how = f"{name} has this itself." if recipe["native"] else f"In {name} this needs rlzoo installed beside it."
        return f"{how} {recipe['note']}"


def recommend(setup: Setup) -> Recommendation:
    """From the published board."""
    if setup.trainer and setup.trainer not in published_recipes()["trainers"]:
        raise unknown("trainer", setup.trainer, published_recipes()["trainers"])
    return advice_for(setup, published(), published_recipes())


def advice_for(setup: Setup, results: Results, recipes: Recipes) -> Recommendation:
    if setup.lag and (reason := recipes["trainers"].get(setup.trainer, {}).get("never_with_lag")):
        setup = replace(setup, lag=0, first=setup.first or f"{reason}, so what follows makes your job synchronous.")
    return Recommendation(setup, results, recipes)


def pointer(setup: Setup) -> str:
    """For a command that gives the answer alone, and leaves the rest to `advise`."""
    placed = [setup.opening.placed] if setup.opening else []
    rest = "`rlzoo advise` on this file gives the evidence and the settings to paste."
    return " ".join([*placed, recommend(setup).sentence, rest])
