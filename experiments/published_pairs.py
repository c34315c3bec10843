"""Published statements that one method outlasted another, each run at its own settings where its cause is."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.study import Batch, Setting, Study, made_with
from rlzoo.board import findings
from rlzoo.board.intervals import SAME, Differences, difference
from rlzoo.board.table import Table
from rlzoo.runs.stored import StoredRun

SEEDS, TARGET, MOST_REVERSED = (1, 2, 3), 0.75, 2
_SIDES = ("better", "worse")


def published_pairs() -> list[dict[str, Any]]:
    """Each side is a spec and a mode of routing replay. A pair that matches no track says why it is left out."""
    return json.loads(Path(__file__).with_name("published_pairs.json").read_bytes())["pairs"]


def _changes(replay: str) -> list[str]:
    return [] if replay == "off" else [f"engine.replay={replay}"]


def _on_board(setting: Setting, track: str, spec: str, replay: str) -> Table:
    runs = setting.published.table.by_track.get(track, Table()) if replay == "off" else Table()
    return runs.by_algorithm.get(spec, Table())


def _batches(setting: Setting) -> Iterator[Batch]:
    specs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for pair in (pair for pair in published_pairs() if pair["track"]):
        for spec, replay in (pair[side] for side in _SIDES):
            if not _on_board(setting, pair["track"], spec, replay):
                specs[pair["track"], replay].add(spec)
    for (track, replay), listed in specs.items():
        yield setting.batch(sorted(listed), [track], SEEDS, _changes(replay))


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    def scores(track: str, spec: str, replay: str) -> dict[int, float]:
        own = _on_board(setting, track, spec, replay) or made_with(runs, track, *_changes(replay)).by_algorithm[spec]
        return {row.seed: row.scores.score or 0 for row in own}

    rows, gaps, counts = [], list[Differences](), Counter[str]()
    for pair in (pair for pair in published_pairs() if pair["track"]):
        gaps.append(gap := difference(*(scores(pair["track"], *pair[side]) for side in _SIDES)))
        counts.update({f"{pair['track']} pairs": 1, f"{pair['track']} agree": int(gap.value > SAME)})
        # The spaces let a long spec wrap in its cell.
        names = (" with ".join(pair[side]).removesuffix(" with off").replace(",", ", ") for side in _SIDES)
        verdict = gap.verdict("Agrees", "Reversed", f"{'Same sign' if gap.value > SAME else 'Other sign'}, but a tie")
        source = pair["source"] + " (second-hand)" * pair["second_hand"]
        rows.append([verdict, gap.estimate().text("+.2f"), *names, pair["track"], source])
    right, reversed_ = sum(gap.value > SAME for gap in gaps), sum(gap.value < 0 and gap.is_clear for gap in gaps)
    header = ["Here", "Our difference in score", "Said to be better", "Said to be worse", "Run on", "Source"]
    left_out = [[pair["source"], pair["left_out"]] for pair in published_pairs() if "left_out" in pair]
    return {
        "method": "Both sides of each published statement run where its cause is, and a side that is on the board "
        "keeps its runs there. A source with 8 or more updates on a rollout is matched with reuse. Statements about a "
        "bf16 engine ran on the track engine, whose error is of another kind, and have not been run on routing. "
        "Sources contradict each other, and most have one run a side, so full agreement is impossible. No setting was "
        "chosen by these pairs.",
        "conclusion": f"{right} of {len(gaps)} pairs have the published sign: {right / len(gaps):.0%}, against a "
        f"target of {TARGET:.0%}. {sum(gap.is_tie for gap in gaps)} are ties, and {reversed_} clearly reversed.",
        "met": right / len(gaps) >= TARGET and reversed_ <= MOST_REVERSED,
        "figures": dict(counts),
        "tables": [
            findings.Table(caption="Each statement", header=header, rows=rows),
            findings.Table(caption="Left out", header=["Source", "Because"], rows=left_out),
        ],
    }


_QUESTION = "Does the board agree with comparisons that were published at a large scale?"
STUDY = Study("published-pairs", "test", _QUESTION, _conclude, _batches)

if __name__ == "__main__":
    STUDY.main()
