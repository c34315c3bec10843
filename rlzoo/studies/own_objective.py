"""Our own objective against the best published entry, once, on seeds and an error that it never met."""

from collections.abc import Iterator
from typing import Any

from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.advice import listed
from rlzoo.scoring.intervals import Mean
from rlzoo.studies.findings import Table
from rlzoo.studies.holding import TRACK, rounded
from rlzoo.studies.study import Batch, Setting, Study, ladder_of, seeds_held, with_interval

OURS, RIVAL = "odds", "score-centering"
SEEDS = range(41, 46)
NEW_SHAPE = "rounded"
_DEVELOPMENT = (
    f"The study why-it-falls supports drift as a cause, so we designed {OURS} to cancel drift from the sampled token's "
    "log-prob alone. We tried 12 variants on seeds 100 and 101, under quantized, async and reuse. Seven were weights, "
    "and five added a mask or a damping for stale weights. The masks that held async failed quantized, so we kept "
    "the best plain weight, and knew that it had failed async."
)


def _conditions(setting: Setting) -> dict[str, tuple[str, list[str]]]:
    """By name, the track and the changes to the suite."""
    suite = setting.suite()
    own = {track: (track, list[str]()) for tracks in suite.axes.values() for track in tracks}
    return own | {NEW_SHAPE: (TRACK, rounded(suite))}


def _batches(setting: Setting) -> Iterator[Batch]:
    for track, changes in _conditions(setting).values():
        yield setting.batch([OURS, RIVAL], [track], SEEDS, changes)


def _cells(ours: Mean, rival: Mean) -> list[str]:
    lead = ours - rival
    return [f"{ours.value:.2f}", f"{rival.value:.2f}", with_interval(lead, "+.3f"), lead.verdict("ahead", "behind")]


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    pairs = {}
    for name, (track, changes) in _conditions(setting).items():
        rows = {row.label: row for row in ladder_of(runs, *changes).boards[track].rows}
        pairs[name] = rows[OURS], rows[RIVAL]
    scores = {name: [mean for row in pair if (mean := row.mean())] for name, pair in pairs.items()}
    overall = [Mean.over([scores[name][side] for name in pairs if name != NEW_SHAPE]) for side in (0, 1)]
    lead, leads = overall[0] - overall[1], {name: ours - rival for name, (ours, rival) in scores.items()}
    behind = [name for name, each in leads.items() if each.is_clear and each.value < 0]
    met = lead.is_clear and lead.value > 0 and not behind
    withheld = "" if met else " It missed that, so `rlzoo advise` does not offer it."
    table = [[name, *_cells(*scores[name]), *map(seeds_held, pair)] for name, pair in pairs.items()]
    header = ["Condition", OURS, RIVAL, "Difference", "Verdict", f"{OURS} held", f"{RIVAL} held"]
    return {
        "method": f"{_DEVELOPMENT} Then we froze it, and ran it once against {RIVAL}, which at the time led the "
        f"board's eight entries on {TRACK}. None had a published result on another condition, so others may be "
        f"stronger there. On {len(pairs[TRACK][0].runs)} new seeds, both run every condition, and also {TRACK} with a "
        f"lasting error of a shape that {OURS} never met: that of rounding the start weights to 5 bits ({NEW_SHAPE}). "
        "The overall score is the board's, so it leaves that one out. Differences are taken seed by seed, with 95% "
        "intervals.",
        "conclusion": f"Overall, {OURS} scores {overall[0].value:.2f} and {RIVAL} {overall[1].value:.2f}, a difference "
        f"of {with_interval(lead, '+.3f')}. It is clearly behind on {listed(behind) or 'no condition'}. The target is "
        f"to be ahead overall, with an interval above 0, and behind on no condition.{withheld}",
        "met": met,
        "tables": [Table(caption="Scores", header=header, rows=[*table, ["overall", *_cells(*overall), "", ""]])],
        "figures": {"withheld": [] if met else [OURS]},
    }


_QUESTION = "Can an objective that is designed on this benchmark beat its best entry?"
STUDIES = [Study("own-objective", "question", _QUESTION, _conclude, _batches, "standard")]
