"""Published statements that one method outlasted another, each run at its own settings on the axis of its cause."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from rlzoo.analysis.findings import Table
from rlzoo.analysis.ranking import Mean
from rlzoo.bench.studies.study import Batch, Setting, Study, ladder_of, with_interval
from rlzoo.runs.stored import StoredRun

SEEDS, TARGET = (51, 52, 53), 0.75
_SIDES = ("better", "worse")


def published_pairs() -> list[dict[str, Any]]:
    """Each side is a spec and a mode of routing replay."""
    return json.loads(Path(__file__).with_name("published_pairs.json").read_bytes())["pairs"]


def _changes(replay: str) -> list[str]:
    return [] if replay == "off" else [f"engine.replay={replay}"]


def _to_run(setting: Setting) -> dict[tuple[str, str], set[str]]:
    """By axis and mode of replay, the specs that the board lacks."""
    specs: dict[tuple[str, str], set[str]] = defaultdict(set)
    on_board = {axis: setting.published.means(axis) for axis in setting.published.rungs}
    for pair in published_pairs():
        for spec, replay in (pair[side] for side in _SIDES):
            if replay != "off" or spec not in on_board.get(pair["axis"], ()):
                specs[pair["axis"], replay].add(spec)
    return specs


def _batches(setting: Setting) -> Iterator[Batch]:
    for (axis, replay), listed in _to_run(setting).items():
        yield setting.batch(sorted(listed), setting.suite().axes[axis], SEEDS, _changes(replay))


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    made = _to_run(setting)

    @cache
    def means(axis: str, replay: str) -> dict[str, Mean]:
        own = ladder_of(runs, *_changes(replay)).means(axis) if (axis, replay) in made else {}
        return own | (setting.published.means(axis) if replay == "off" else {})

    rows, gaps = [], []
    for pair in published_pairs():
        better, worse = (means(pair["axis"], pair[side][1])[pair[side][0]] for side in _SIDES)
        gaps.append(better - worse)
        names = (" with ".join(pair[side]).removesuffix(" with off") for side in _SIDES)
        source = pair["source"] + " (second-hand)" * pair["second_hand"]
        rows.append([source, pair["axis"], *names, with_interval(gaps[-1], "+.2f")])
    right, reversed_ = sum(gap.value > 0 for gap in gaps), sum(gap.value < 0 and gap.is_clear for gap in gaps)
    header = ["Source", "Axis", "Said to be better", "Said to be worse", "Our difference in score"]
    return {
        "method": "Both sides of each published statement run on the axis of its cause; a side that is on the board "
        "keeps its score there. Sources contradict each other, and most have one run a side, so full agreement is "
        "impossible. No setting was chosen by these pairs.",
        "conclusion": f"{right} of {len(gaps)} pairs have the published sign: {right / len(gaps):.0%}, against a "
        f"target of 75%. {reversed_} are clearly reversed.",
        "met": right / len(gaps) >= TARGET,
        "tables": [Table(caption="Each statement", header=header, rows=rows)],
    }


STUDIES = [Study("published-pairs", _conclude, _batches)]
