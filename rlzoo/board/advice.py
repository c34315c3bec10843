"""One algorithm for one set-up. `advise`, `diagnose`, `inspect`, the README and the site all take their advice here."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

from rlzoo.board.cells import listed
from rlzoo.board.choice import MIXED, MOST_OF_THE_GAIN, Choice, Recipes
from rlzoo.board.corroboration import agreement_on, found_at_scale
from rlzoo.board.folder import published_folder
from rlzoo.board.headlines import CLOSE, score_of
from rlzoo.board.published import published
from rlzoo.board.results import Results
from rlzoo.board.setup import Setup, standard
from rlzoo.board.table import Table
from rlzoo.errors import unknown

RECIPES = "recipes.json"
HOW_TO_TELL = "It has worked if k3, the sampler's KL from the learner, grows more slowly than it did."


@cache
def published_recipes() -> Recipes:
    return json.loads((published_folder() / RECIPES).read_bytes())


def _stress(condition: str) -> str:
    return standard().tracks[condition].description


def _held(runs: Table) -> str:
    return f"{runs.held} of {len(runs)} seeds"


class Recommendation(Choice):
    """The choice in words, with its evidence and the lines to paste."""

    def _trainer_name(self, trainer: str | None) -> str:
        return self.recipes["trainers"][trainer]["name"]

    @property
    def algorithm(self) -> str:
        return (self.setup.keep_grpo and self.smallest_change) or self.best

    @property
    def alternatives(self) -> list[str]:
        return [name for name in self.as_good if name != self.best] if self.algorithm == self.best else []

    @property
    def sentence(self) -> str:
        name, where = self.algorithm, f" in {self._trainer_name(self.setup.trainer)}" if self.setup.trainer else ""
        opening = f"{self.setup.first} For".strip()
        opening += f" {listed([_stress(condition) for condition in self.setup.conditions])}{where},"
        if self.doubts(name):
            return (
                f"{opening} no entry holds every condition. {name} comes nearest, but {self._why_unsafe(name)}. "
                "Make the mismatch smaller first, if you can."
            )
        held = " and ".join(f"{_held(self.runs(name, condition))} on {condition}" for condition in self.judged_on)
        others = [condition for condition in self.results.conditions if condition not in self.judged_on]
        return f"{opening} use {name}. It held in {held}{f', and in most seeds on {listed(others)}' * bool(others)}."

    def _why_unsafe(self, name: str) -> str:
        doubts = self.doubts(name)
        failed = [f"{_held(runs)} on {condition}" for condition, runs in doubts.items() if runs]
        if not doubts:
            return f"it held in {_held(self.runs(name, MIXED))} on {MIXED}"
        return f"it held in {listed(failed)}" if failed else f"it has not run {listed(list(doubts))}"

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
        """Those that score higher here, from the best down. Whoever keeps GRPO has passed them over already."""
        if self.algorithm != self.best:
            return
        for name in list(self.ranked)[: list(self.ranked).index(self.algorithm)][:3]:
            if refusal := self.refusal(name):
                host = self.recipes["trainers"][self.setup.trainer]
                yield f"{name} scores higher, but {host['name']} cannot run it, as of {host['version']}: {refusal}."
            elif name in self.as_good:
                theirs, own = (f"{runs.held} of {len(runs)}" for runs in map(self.every_run, (name, self.algorithm)))
                yield f"{name} scores a little higher, but over all conditions it held in {theirs} runs, against {own}."
            elif self.risk(name) != self.risk(self.algorithm):
                yield f"{name} scores higher, but {self._why_unsafe(name)}."

    def _of_smallest_change(self) -> dict[str, Any] | None:
        if not self.beats_grpo:
            return None
        if not (name := self.smallest_change):
            told = f"No change to GRPO that we have run both beats it and is as safe as {self.best}."
            return {"algorithm": None, "changes": [], "sentence": told}
        changes, runs = self.recipes["entries"][name]["changes_to_grpo"], self.every_run(name)
        rivals = [f"{self.score(self.best):.2f} for {self.best}"] * (name != self.best)
        against = listed([*rivals, f"{self.score('grpo'):.2f} for GRPO"])
        aim = "To get most of the gain with the smallest change to GRPO"
        if (share := self.share_of_the_gain(name)) < MOST_OF_THE_GAIN:
            aim = f"No safe change to GRPO that we have run gets more than {share:.0%} of the gain. To get that"
        told = (
            f"{aim}, {listed(changes)}. That scores "
            f"{self.score(name):.2f} here, against {against}, and held in {runs.held} of its {len(runs)} runs."
        )
        more = " Pass --keep-grpo for its evidence and settings." * (name != self.algorithm)
        return {"algorithm": name, "changes": changes, "sentence": told + more}

    def at_scale(self) -> list[str]:
        """How far the board agrees with large runs of this regime, and what those found of this algorithm."""
        conditions = self.setup.conditions
        return [agreement_on(conditions), found_at_scale(self.algorithm, conditions)]

    def evidence(self) -> Iterator[str]:
        yield from (*self._standing(), *self.at_scale(), *self._passed_over())
        if difference := standard().differences.get(self.algorithm):
            yield difference
        unsure = [name for name in self.tied_with(self.as_good[0]) if name not in self.as_good]
        if unsure and self.algorithm == self.best:
            yield f"The seeds scatter too much to place {listed(unsure)}, which scored well under it."

    def weaknesses(self) -> Iterator[str]:
        ran = {track: self.runs(self.algorithm, track) for track in (*self.results.conditions, MIXED)}
        if lost := [f"{_held(runs)} on {track}" for track, runs in ran.items() if runs.held < len(runs)]:
            yield f"It held in {listed(lost)}."
        if (sampling := fmean(self.entries[self.algorithm].values("sampling") or [1])) > 1 + CLOSE:
            yield f"It sampled {sampling:.1f} times as many tokens as its rivals."
        if self.ranked[self.algorithm].developed_on:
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
        whole = sum(runs.by_track.keys() >= {*self.results.conditions} for runs in self.entries.values())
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
            "smallest_change": self._of_smallest_change(),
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
            "Keep GRPO": [smallest["sentence"]] if (smallest := result["smallest_change"]) else [],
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
