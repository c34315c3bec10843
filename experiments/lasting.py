"""Whether a real model's error on a token outlasts a change of its weights, as the error of `quantized` does."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from experiments.study import Setting, Study
from rlzoo.board.findings import Table
from rlzoo.engine.faults import SamplerWeights
from rlzoo.engine.models.load_model import Loaded, load_model, model_folder
from rlzoo.engine.models.model import Weights
from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.settings import EngineSettings, Track
from rlzoo.objective.discrepancy import k3
from rlzoo.runs.stored import StoredRun
from rlzoo.seeding import derive, sequence_seeds
from rlzoo.tasks.math_task import Chat
from rlzoo.tasks.problems import Problem

MODELS = {
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Granite MoE": "ibm-granite/granite-3.1-1b-a400m-instruct",
}
QUESTIONS = (
    "A tank holds 240 litres and loses 15 an hour. When is it a quarter full?",
    "How many divisors of 360 are even?",
    "Two dice are thrown. How likely is a sum of at least 10?",
    "Solve 3x^2 - 10x + 3 = 0, and add the roots.",
)
SAMPLERS = {"bf16": "bf16 kernels", "fp8": "fp8 weights", "int8": "int8 weights"}
# Adam moves a weight by about its rate times the root of the updates, if their gradients are unrelated.
RUNS_CHANGE = 1e-6 * math.sqrt(2400)
CHANGES = (RUNS_CHANGE, 10 * RUNS_CHANGE)
_GROUP, _TOKENS = 2, 64


def _logp(loaded: Loaded, weights: Weights, rollout: Rollout) -> Tensor:
    logits = loaded.model.logits(weights, loaded.model.forward(weights, rollout, None).hidden).float()
    return logits.log_softmax(-1).gather(1, rollout.tokens[rollout.mask][:, None])[:, 0]


def _as_sampler(loaded: Loaded, sampler: str) -> Weights:
    if sampler == "bf16":
        return {name: weight.bfloat16() for name, weight in loaded.weights.items()}
    faults = SamplerWeights(Track(weights=sampler), 0, loaded.model.vocabulary_weights)
    return {name: faults.distorted(name, weight, 0) for name, weight in loaded.weights.items()}


@torch.no_grad()
def token_errors(loaded: Loaded, rollout: Rollout) -> Iterator[dict[str, Tensor]]:
    """The learner's log-probs less each sampler's: at first, and after each of `CHANGES`. It moves the weights."""
    generator, moved = torch.Generator().manual_seed(derive("lasting")), 0.0
    for change in (0.0, *CHANGES):
        for weight in loaded.weights.values() if change else ():
            weight.add_(torch.randn(weight.shape, generator=generator), alpha=math.sqrt(change**2 - moved**2))
        exact, moved = _logp(loaded, loaded.weights, rollout), change
        yield {sampler: exact - _logp(loaded, _as_sampler(loaded, sampler), rollout) for sampler in SAMPLERS}


def correlation(one: Tensor, other: Tensor) -> float:
    return float(torch.stack([one, other]).corrcoef()[0, 1])


@torch.no_grad()
def _errors_of(source: str) -> list[dict[str, Tensor]]:
    chat, loaded = Chat(model_folder(source)), load_model(model_folder(source), EngineSettings(device="cpu"))
    prompts = [chat.encode(Problem((("user", each),), "")) for each in QUESTIONS]
    request = Request(prompts, _GROUP, sequence_seeds(len(prompts) * _GROUP, "lasting"), _TOKENS, chat.stop_ids)
    return list(token_errors(loaded, loaded.model.generate(loaded.weights, "exact", request, None)))


def _conclude(setting: Setting, _: list[StoredRun]) -> dict[str, Any]:
    torch.set_num_threads(1)
    rows, after_a_run = [], {sampler: list[float]() for sampler in SAMPLERS}
    for label, source in MODELS.items():
        before, *later = _errors_of(source)
        for sampler, words in SAMPLERS.items():
            kept = [correlation(before[sampler], each[sampler]) for each in later]
            after_a_run[sampler].append(kept[0])
            opening = f"{k3(before[sampler].double().numpy()):.2g}"
            rows.append([label, words, str(len(before[sampler])), opening, *(f"{each:.2f}" for each in kept)])
    header = ["Model", "Sampler", "Tokens", "k3 at first", "After a run's change", "After ten times that"]
    found = [
        f"{' and '.join(f'{each:.2f}' for each in after_a_run[sampler])} under {words}"
        for sampler, words in SAMPLERS.items()
    ]
    return {
        "method": "Each model answers four questions. A token's error is its log-prob in fp32 less that under the "
        "sampler. We measure it, move every weight at random, and measure it again on the same tokens. A run's change "
        f"is taken as {RUNS_CHANGE:.0e} for each weight, which is what 2,400 updates at a rate of 1e-6 add up to if "
        "their gradients are unrelated. Real updates are not random, and the bf16 kernels are a CPU's, not a GPU's.",
        "conclusion": f"For {' and '.join(MODELS)}, the errors before and after a run's change correlate at "
        f"{'; '.join(found)}. An error that lasts would give 1, and one that is drawn afresh 0.",
        "tables": [Table(caption="Correlation with each token's first error", header=header, rows=rows)],
    }


STUDY = Study("lasting", "test", "Does a real model's error last?", _conclude)

if __name__ == "__main__":
    STUDY.main()
