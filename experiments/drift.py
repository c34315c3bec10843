"""Whether an objective's drift on the start model foretells its score."""

from typing import Any

import torch
from scipy import stats

import rlzoo
from experiments.drift_probe import PROMPTS, TRACK, drifts
from experiments.study import Setting, Study
from rlzoo.board.findings import Table
from rlzoo.runs.stored import StoredRun

TARGET = 0.7


def _conclude(setting: Setting, _: list[StoredRun]) -> dict[str, Any]:
    torch.set_num_threads(1)
    scores = {name: each.estimate().value or 0 for name, each in setting.published.on(TRACK).items() if each.place}
    measured = [each or 0 for each in drifts(list(map(rlzoo.algorithm, scores)), setting.suite())]
    agreement = -stats.spearmanr(measured, list(scores.values())).statistic
    rows = [[name, f"{drift:.2f}", f"{scores[name]:.2f}"] for name, drift in zip(scores, measured, strict=True)]
    return {
        "method": f"The start model answers {PROMPTS} prompts under each seed's error on {TRACK}. Every response gets "
        "an advantage of 1, and then of -1. That says nothing of any token, so an unbiased update would change "
        "nothing. Drift is how far an entry's update moves the logits along the gap between sampler and learner, where "
        "plain REINFORCE has 1. It is the only measure that we tried. Under a single seed's error it agrees less well.",
        "conclusion": f"Over {len(scores)} entries, less drift goes with a higher score on {TRACK}, with a Spearman "
        f"correlation of {agreement:.2f}. The target is {TARGET}.",
        "met": bool(agreement >= TARGET),
        "tables": [Table(caption="Each entry", header=["Entry", "Drift", f"Score on {TRACK}"], rows=rows)],
    }


STUDY = Study("drift", "question", "Can a few seconds on the start model foretell an entry's score?", _conclude)

if __name__ == "__main__":
    STUDY.main()
