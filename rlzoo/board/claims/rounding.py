"""Table 2 and Figure 13: what a bf16 softmax does to the probabilities of sampled tokens. It needs no training."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from rlzoo.board.claims.effects import ClaimResult
from rlzoo.board.intervals import over_seeds
from rlzoo.runs.history import Floats

STATEMENT, FIGURE = "A bf16 softmax gives the ratios of Table 2", 13
NAME, SEEDS = "table-2", range(1234, 1239)
TOKENS, VOCABULARY, LOGIT_STD = 50_000, 2048, 1.5
# statistic: the paper's average, and the gap allowed, which is its rounding or the spread of its own seeds
PAPER = {"mean": (1.0, 1e-4), "std": (0.0048, 1e-4), "max": (1.0189, 1e-3), "min": (0.9815, 1e-3)}


@dataclass(frozen=True)
class Simulation:
    seed: int
    fp32: Floats
    bf16: Floats

    def statistics(self) -> dict[str, float]:
        return {name: float(getattr(self.fp32 / self.bf16, name)()) for name in PAPER}


def simulate(seed: int, tokens: int = TOKENS) -> Simulation:
    generator, pairs = torch.Generator().manual_seed(seed), []
    for _ in range(tokens // 1000):
        logits = LOGIT_STD * torch.randn(1000, VOCABULARY, generator=generator)
        rounded = logits.bfloat16().float().softmax(1).bfloat16().float()
        cumulative = rounded.cumsum(1)
        sampled = torch.searchsorted(cumulative, torch.rand(1000, 1, generator=generator) * cumulative[:, -1:])
        pairs.append(torch.cat([logits.softmax(1).gather(1, sampled), rounded.gather(1, sampled)], 1).double().numpy())
    return Simulation(seed, *np.concatenate(pairs).T)


def averages(simulations: list[Simulation]) -> dict[str, float]:
    return {name: fmean(each.statistics()[name] for each in simulations) for name in PAPER}


def judge_table(simulations: list[Simulation]) -> ClaimResult:
    ours = averages(simulations)
    matches = all(abs(ours[name] - value) <= allowed for name, (value, allowed) in PAPER.items())
    measure = "std of the ratio; its mean, max and min are {mean:.4f}, {max:.4f} and {min:.4f}".format(**ours)
    spread = over_seeds([each.statistics()["std"] for each in simulations])
    verdict = "reproduced" if matches else "contradicted"
    return ClaimResult(NAME, STATEMENT, verdict, measure, spread, len(simulations))
