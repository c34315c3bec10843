"""Where one method plainly outlasted another in a large run, does it also do so on our condition for that regime?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from experiments.study import Batch, Setting, Study, made_with
from rlzoo.board import findings
from rlzoo.board.intervals import SAME, Differences, difference
from rlzoo.board.large_runs import CONDITION, Regime, read_sources
from rlzoo.board.table import Table
from rlzoo.runs.stored import StoredRun

SEEDS = (1, 2, 3)
TARGETS: dict[Regime, float] = {"bf16": 0.7, "quantized": 0.85, "async": 0.75, "reuse": 0.75}


class Pair(NamedTuple):
    regime: Regime
    source: str
    lasted: str
    fell: str

    @property
    def methods(self) -> tuple[str, str]:
        return self.lasted.partition(":")[0], self.fell.partition(":")[0]


def decisive_pairs(setting: Setting) -> list[Pair]:
    sources = read_sources(setting.board.parent)
    return [
        Pair(regime, each.title, *pair)
        for regime in CONDITION
        for each in sources
        for pair in each.decisive_pairs(regime)
    ]


def weights(pairs: Sequence[Pair]) -> list[float]:
    """Each source counts once in its regime, and each regime's weights add up to 1."""
    sizes = Counter((pair.regime, pair.source) for pair in pairs)
    sources = Counter(regime for regime, _ in sizes)
    return [1 / (sizes[pair.regime, pair.source] * sources[pair.regime]) for pair in pairs]


def best_single_order(pairs: Sequence[Pair]) -> dict[Pair, float]:
    """1 for each pair that the best order of methods, one for all regimes, gets right. It ignores their settings."""
    names = sorted({name for pair in pairs for name in pair.methods})
    ahead = {both: index for index, both in enumerate(permutations(names, 2))}
    worth = np.zeros(len(ahead))
    for pair, weight in zip(pairs, weights(pairs), strict=True):
        if pair.methods in ahead:
            worth[ahead[pair.methods]] += weight
    # An order has exactly one of each two methods ahead, and no circle of three.
    circles = [[ahead[a, b], ahead[b, a]] for a, b in ahead]
    circles += [[ahead[a, b], ahead[b, c], ahead[c, a]] for a, b, c in permutations(names, 3) if a < min(b, c)]
    members = sparse.lil_array((len(circles), len(ahead)))
    for row, columns in enumerate(circles):
        members[row, columns] = 1
    limits = optimize.LinearConstraint(members, 1, [len(each) - 1 for each in circles])
    chosen = optimize.milp(-worth, integrality=1, bounds=(0, 1), constraints=limits).x.round()
    return {pair: chosen[ahead[pair.methods]] if pair.methods in ahead else 0.5 for pair in pairs}


def _on_board(setting: Setting, regime: Regime, spec: str) -> Table:
    return setting.published.table.by_track.get(CONDITION[regime], Table()).by_algorithm.get(spec, Table())


def _batches(setting: Setting) -> Iterator[Batch]:
    for regime, condition in CONDITION.items():
        specs = {spec for pair in decisive_pairs(setting) if pair.regime == regime for spec in (pair.lasted, pair.fell)}
        if lacking := sorted(spec for spec in specs if not _on_board(setting, regime, spec)):
            yield setting.batch(lacking, [condition], SEEDS)


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    own = {regime: made_with(runs, condition).by_algorithm for regime, condition in CONDITION.items()}

    def sides(pair: Pair) -> list[Table]:
        specs = (pair.lasted, pair.fell)
        return [_on_board(setting, pair.regime, spec) or own[pair.regime].get(spec, Table()) for spec in specs]

    every = decisive_pairs(setting)
    pairs = [pair for pair in every if all(sides(pair))]
    gaps: dict[Pair, Differences] = {
        pair: difference(*({row.seed: row.scores.score or 0 for row in side} for side in sides(pair))) for pair in pairs
    }
    weight, single = dict(zip(pairs, weights(pairs), strict=True)), best_single_order(every)
    figures, summary, told, baselines = dict[str, float](), [], [], []
    for regime, condition in CONDITION.items():
        due, ran = ([pair for pair in each if pair.regime == regime] for each in (every, pairs))
        if not ran:
            told.append(f"{condition} has not been tested yet")
            continue
        right = [pair for pair in ran if gaps[pair].value > SAME]
        share, sources = sum(weight[pair] for pair in right), len({pair.source for pair in ran})
        met = share >= TARGETS[regime] - SAME
        figures |= {f"{condition} {key}": x for key, x in (("share", share), ("sources", sources), ("met", met))}
        figures |= {f"{condition} pairs": len(ran), f"{condition} target": TARGETS[regime]}
        told.append(f"{condition} {'meets' if met else 'misses'} its target of {TARGETS[regime]:.0%}, with {share:.0%}")
        counts = (len(right), *(sum(gaps[p].is_clear and gaps[p].value * sign > 0 for p in ran) for sign in (1, -1)))
        baseline = sum(weight[pair] * single[pair] for pair in ran)
        baselines.append(baseline)
        shares = (f"{each:.0%}" for each in (share, TARGETS[regime], baseline))
        summary.append([regime, condition, *shares, str(sources), f"{len(ran)} of {len(due)}", *map(str, counts)])

    def row(pair: Pair) -> list[str]:
        gap = gaps[pair]
        verdict = gap.verdict("Agrees", "Reversed", f"{'Same' if gap.value > SAME else 'Other'} sign, but a tie")
        held = " and ".join(f"{side.held}/{len(side)}" for side in sides(pair))
        # The spaces let a long spec wrap in its cell.
        names = (spec.replace(",", ", ") for spec in (pair.lasted, pair.fell))
        return [CONDITION[pair.regime], verdict, gap.estimate().text("+.2f"), held, *names, pair.source]

    about = ["Regime", "Condition", "Agreement", "Target", "Best single order", "Sources", "Pairs run"]
    each = ["Condition", "Here", "Our difference in score", "Held here", "Lasted there", "Fell there", "Source"]
    return {
        "method": "A pair is decisive if, in one large set-up, one method collapsed and the other did not, or one fell "
        "in two thirds of the other's time. We run both at their source's settings, on seeds 1 to 3 or on the board's, "
        "and the pair agrees if the method that lasted has the higher mean score. Each source counts once in a regime, "
        "however many pairs it has. The best single order is one ranking of the methods for all regimes, fitted to "
        "these very pairs. It shows how many of them one could get right without running anything. No condition was "
        "chosen or changed by these pairs.",
        "conclusion": f"In agreement with large runs, {'; '.join(told)}. One fixed order of the methods, fitted to "
        f"these same pairs, gets {min(baselines, default=0):.0%} or more in every regime.",
        "met": fmean(figures.get(f"{condition} met", 0) for condition in CONDITION.values()) == 1,
        "figures": figures,
        "tables": [
            findings.Table(
                caption="Each regime", header=[*about, "Same sign", "Clearly agree", "Clearly reversed"], rows=summary
            ),
            findings.Table(caption="Each pair", header=each, rows=list(map(row, pairs))),
        ],
    }


STUDY = Study("agreement", "test", "Does the board agree with large runs?", _conclude, _batches)

if __name__ == "__main__":
    STUDY.main()
