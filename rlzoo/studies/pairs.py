"""Published statements that one method outlasted another, each run at its own settings where its cause is."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.intervals import SAME, Mean
from rlzoo.scoring.ladder import Standing
from rlzoo.studies.findings import Table
from rlzoo.studies.study import Batch, Setting, Study, ladder_of, with_interval

SEEDS, LADDER_SEEDS, TARGET, MOST_REVERSED = (1, 2, 3), (51, 52, 53), 0.75, 2
_SIDES = ("better", "worse")


def published_pairs() -> list[dict[str, Any]]:
    """Each side is a spec and a mode of routing replay."""
    return json.loads(Path(__file__).with_name("published_pairs.json").read_bytes())["pairs"]


def _matched(setting: Setting) -> list[dict[str, Any]]:
    """In `standard` a pair's axis is its condition, and some have none."""
    if not setting.published.is_standard:
        return published_pairs()
    return [pair | {"axis": pair["condition"]} for pair in published_pairs() if pair["condition"]]


def _changes(replay: str) -> list[str]:
    return [] if replay == "off" else [f"engine.replay={replay}"]


def _to_run(setting: Setting) -> dict[tuple[str, str], set[str]]:
    """By axis and mode of replay, the specs that the board lacks."""
    specs: dict[tuple[str, str], set[str]] = defaultdict(set)
    on_board = {axis: setting.published.means(axis) for axis in setting.published.rungs}
    for pair in _matched(setting):
        for spec, replay in (pair[side] for side in _SIDES):
            if replay != "off" or spec not in on_board.get(pair["axis"], ()):
                specs[pair["axis"], replay].add(spec)
    return specs


def _batches(setting: Setting) -> Iterator[Batch]:
    for (axis, replay), listed in _to_run(setting).items():
        seeds = SEEDS if setting.published.is_standard else LADDER_SEEDS
        yield setting.batch(sorted(listed), setting.suite().axes[axis], seeds, _changes(replay))


def _scores(entry: Standing) -> list[Mean]:
    """On its axis, and then on each rung."""
    (rungs,) = entry.rungs.values()
    on_rungs = [mean for rung in rungs if (mean := entry.rows[rung].mean())]
    return [Mean.over(on_rungs), *on_rungs]


def _agreement(signs: dict[str, list[list[bool]]]) -> Table:
    """Shows whether the disagreement lies with one stress, or with its strength."""
    rows = []
    for axis, pairs in signs.items():
        whole, *by_rung = (f"{sum(column)} of {len(pairs)}" for column in zip(*pairs, strict=True))
        rows.append([axis, whole, by_rung[0], by_rung[-1]])
    header = ["Axis", "On the axis", "On its mildest rung", "On its harshest"]
    return Table(caption="Pairs with the published sign", header=header, rows=rows)


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    made = _to_run(setting)

    @cache
    def entries(axis: str, replay: str) -> dict[str, Standing]:
        ladders = [ladder_of(runs, *_changes(replay))] if (axis, replay) in made else []
        ladders += [setting.published] if replay == "off" and axis in setting.published.rungs else []
        return {entry.label: entry for ladder in ladders for entry in ladder.standings(axis) if entry.mean()}

    rows, gaps = [], []
    signs: dict[str, list[list[bool]]] = defaultdict(list)
    for pair in _matched(setting):
        better, worse = (_scores(entries(pair["axis"], pair[side][1])[pair[side][0]]) for side in _SIDES)
        gaps.append(better[0] - worse[0])
        signs[pair["axis"]].append([a.value > b.value + SAME for a, b in zip(better, worse, strict=True)])
        # The spaces let a long spec wrap in its cell.
        names = (" with ".join(pair[side]).removesuffix(" with off").replace(",", ", ") for side in _SIDES)
        source = pair["source"] + " (second-hand)" * pair["second_hand"]
        sign = "Same sign" if gaps[-1].value > SAME else "Other sign"
        verdict = gaps[-1].verdict("Agrees", "Reversed", f"{sign}, but a tie")
        rows.append([verdict, with_interval(gaps[-1], "+.2f"), *names, pair["axis"], source])
    right, reversed_ = sum(gap.value > SAME for gap in gaps), sum(gap.value < 0 and gap.is_clear for gap in gaps)
    header = ["Here", "Our difference in score", "Said to be better", "Said to be worse", "Run on", "Source"]
    left_out = [[pair["source"], pair["left_out"]] for pair in published_pairs() if "left_out" in pair]
    unmatched = Table(caption="Left out", header=["Source", "Because"], rows=left_out)
    return {
        "method": "Both sides of each published statement run where its cause is, and a side that is on the board "
        "keeps its score there. Sources contradict each other, and most have one run a side, so full agreement is "
        "impossible. No setting was chosen by these pairs.",
        "conclusion": f"{right} of {len(gaps)} pairs have the published sign: {right / len(gaps):.0%}, against a "
        f"target of 75%. {reversed_} are clearly reversed.",
        "met": right / len(gaps) >= TARGET and reversed_ <= MOST_REVERSED,
        "tables": [
            Table(caption="Each statement", header=header, rows=rows),
            unmatched if setting.published.is_standard else _agreement(signs),
        ],
    }


_QUESTION = "Does the board agree with comparisons that were published at a large scale?"
STUDIES = [Study("published-pairs", "test", _QUESTION, _conclude, _batches, "standard")]
