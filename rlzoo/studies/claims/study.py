"""The paper's claims as a study. `rlzoo reproduce` gives the same verdicts for any suite, and draws the figures."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rlzoo.runs.results import FIGURE_SEED
from rlzoo.runs.stored import StoredRun
from rlzoo.scoring.leaderboard import Board
from rlzoo.studies.claims import rounding
from rlzoo.studies.claims.effects import CLAIMS, ClaimResult, growth_in, judge
from rlzoo.studies.findings import Table
from rlzoo.studies.study import Batch, Setting, Study, ladder_of, run_cells

_WHERE_GRPO_FAILS = ("engine", "precision-int3", "quantized")
SEEDS, UNSEEN_SEEDS = range(1, 11), range(FIGURE_SEED, FIGURE_SEED + 10)
"""`engine` takes the second, since its board was known when the measure of growth was chosen."""
HEADER = ("Claim", "Verdict", "Effect", "Measured as")


def claims_track(tracks: Collection[str]) -> str:
    return next(each for each in (*_WHERE_GRPO_FAILS, *tracks) if each in tracks)


def judge_board(names: Sequence[str], board: Board) -> list[ClaimResult]:
    runs = {row.label: dict(zip(sorted(row.runs), row.histories, strict=True)) for row in board.rows}
    record = board.record
    return [judge(name, runs, record.suite.tuned_to_show, growth_in(record)) for name in names if name in CLAIMS]


def verdict_row(verdict: ClaimResult) -> tuple[str, ...]:
    size = max(abs(each or 0) for each in (verdict.effect.value, verdict.effect.low, verdict.effect.high))
    effect = verdict.effect.text("+.0f" if size > 10 else "+.2f" if size > 0.5 else "+.4f")
    return verdict.statement, verdict.verdict, effect, verdict.measure


def widening(board: Board) -> str:
    if (factor := board.record.suite.length_factor) == 1:
        return ""
    return f" Our responses are short, so GSPO and its probes clip {factor:.1f} times as widely as in the paper."


def _entries(board: Board) -> Table:
    table = [{"Entry": row.label} | run_cells(row) for row in board.rows]
    return Table(caption="The runs behind them", header=list(table[0]), rows=[list(each.values()) for each in table])


def _batches(setting: Setting) -> Iterator[Batch]:
    track = claims_track(setting.suite().tracks)
    for name in dict.fromkeys(each for claim in CLAIMS.values() for each in claim.algorithms):
        yield setting.batch([name], [track], UNSEEN_SEEDS if track == "engine" else SEEDS)


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    board = ladder_of(runs).boards[track := claims_track(setting.suite().tracks)]
    verdicts = judge_board(list(CLAIMS), board)
    verdicts.append(rounding.judge_table([rounding.simulate(seed) for seed in rounding.SEEDS]))
    counts = Counter(each.verdict for each in verdicts)
    return {
        "method": f"Each claim is an effect that we measure once for each of {len(board.seeds)} seeds, on {track}, "
        f"where GRPO fails. Growth is {growth_in(board.record).words}. Brackets are 95% intervals. The last claim "
        f"needs no training.{widening(board)}",
        "conclusion": f"Of {len(verdicts)} claims, {', '.join(f'{n} {word}' for word, n in sorted(counts.items()))}.",
        "tables": [
            Table(caption="Each claim", header=list(HEADER), rows=[list(verdict_row(each)) for each in verdicts]),
            _entries(board),
        ],
    }


_QUESTION = "Do the claims of arXiv 2602.01103 hold in a tiny model?"
STUDIES = [Study("claims", "claims", _QUESTION, _conclude, _batches, "standard")]
