"""How large each error is at the start, in every measure that other trainers log. The suite's file repeats some."""

from collections.abc import Mapping
from statistics import median
from typing import Any

import torch

from experiments.phenomenon import DENSE_NOISE
from experiments.study import Setting, Study
from rlzoo.board.findings import Table
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.measure import router_flips
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.models.rollout import Request
from rlzoo.engine.settings import Track
from rlzoo.objective.discrepancy import discrepancy
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import Suite
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.load_task import load_task

_QUANTIZED_K3 = (0.01, 0.02)
_MEASURES = ("k3_kl", "mismatch", "logp_abs_diff_mean", "prob_abs_diff_mean", "mult_prob_error", "router_flips")
_PROMPTS = 128


def first_mismatch(suite: Suite, sampler: Track, seed: int) -> Mapping[str, float | None]:
    folder, sampling = model_folder(suite.model.source), suite.rollout
    settings = suite.run_settings(next(iter(suite.tracks)), seed).model_copy(update={"sampler": sampler})
    task, backend = load_task(suite.task, lambda: folder), embedded_backend(load_model(folder, suite.engine), settings)
    prompts = [each.ids for each in task.training_prompts(seed, 0, _PROMPTS)]
    seeds = sequence_seeds(len(prompts) * sampling.group_size, "first mismatch")
    rollout = backend.sampler.generate(Request(prompts, sampling.group_size, seeds, sampling.max_tokens, task.stop_ids))
    read = backend.learner.logprobs(rollout)
    measures = discrepancy(read.logp, rollout.logp, rollout.scored, screened=True)
    return measures | {"router_flips": router_flips(rollout, read.routes)}


def _conclude(setting: Setting, _: list[StoredRun]) -> dict[str, Any]:
    torch.set_num_threads(1)
    suite = setting.suite()
    samplers = {name: suite.tracks[name].sampler for name in ("routing", "quantized", "engine")}
    figures = {}
    for name, sampler in (samplers | {f"fresh noise of {DENSE_NOISE:.1%}": Track(weight_noise=DENSE_NOISE)}).items():
        found = [first_mismatch(suite, sampler, seed) for seed in setting.seeds or suite.seeds]
        figures[name] = {
            key: median(each[key] or 0 for each in found) - (key == "mult_prob_error") for key in _MEASURES
        }
    k3, (low, high) = {name: each["k3_kl"] for name, each in figures.items()}, _QUANTIZED_K3
    rows = [[key, *(f"{each[key]:.3g}" for each in figures.values())] for key in _MEASURES]
    return {
        "method": f"The start model answers {_PROMPTS} prompts under each seed's error, and is not trained. "
        "Figures are medians over the seeds, and mult_prob_error is less 1. "
        "`rlzoo advise` places a log by those of quantized.",
        "conclusion": f"k3 opens at {k3['quantized']:.2g} on quantized, where the target is {low} to {high}. "
        f"On routing it opens at {k3['routing']:.2g}, with {figures['routing']['router_flips']:.0%} of routers "
        "flipped. That has no target: a real mixture of experts in bf16 is reported at about "
        "0.0015 and 10%, but in 48 layers.",
        "met": low <= k3["quantized"] <= high,
        "tables": [Table(caption="The gap before any training", header=["Measure", *figures], rows=rows)],
    }


STUDY = Study("openings", "test", "Is each condition's error as large as a real engine's?", _conclude)

if __name__ == "__main__":
    STUDY.main()
