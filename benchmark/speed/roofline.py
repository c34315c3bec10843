"""How close the compiled kernel comes to one core's arithmetic limit: python benchmark/speed/roofline.py

The limit is measured, by a loop of independent fused multiply-adds. The work is a benchmark step's: one rollout of the
start model, one scoring pass, and four backward passes over its quarters. Useful operations are those that the
model's matrix products and attention need, with a group's prompt counted once and padding never. The kernel also
shares responses' common beginnings and looks up the first layer's projections, so it performs fewer than these.
"""

import ctypes
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import work

from rlzoo.engine.models.compiler import compile_library, compiler_command
from rlzoo.engine.models.load_model import load_model
from rlzoo.engine.models.logprobs import token_logprobs
from rlzoo.engine.models.qwen3_files import Qwen3MoeConfig, read_config
from rlzoo.engine.models.rollout import Request, Rollout
from rlzoo.engine.settings import EngineSettings
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.wordy import EOS, WordyTask

PROMPTS, GROUP, MAX_TOKENS, UPDATES, REPEATS = 48, 8, 40, 4, 15
LIMIT = "the core's limit"

# Twelve sums hide the instruction's latency, and still fit in the registers.
PEAK_LOOP = """
#if defined(__AVX512F__)
typedef float Vec __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float Vec __attribute__((vector_size(32)));
#else
typedef float Vec __attribute__((vector_size(16)));
#endif
volatile float sink;
extern "C" long operations(int rounds) {
    Vec sums[12], scale = Vec{} + (sink * 0 + 0.5f), step = scale + 1;
    for (int i = 0; i < 12; i++) sums[i] = scale + (float)i;
    for (int round = 0; round < rounds; round++)
#pragma GCC unroll 12
        for (int i = 0; i < 12; i++) sums[i] = sums[i] * scale + step;
    for (int i = 0; i < 12; i++)
        for (unsigned lane = 0; lane < sizeof(Vec) / 4; lane++) sink = sums[i][lane];
    return 2L * rounds * 12 * sizeof(Vec) / 4;
}
"""


def peak_loop() -> Callable[[int], int]:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "peak.cpp"
        source.write_text(PEAK_LOOP)
        compile_library(compiler_command(), source, source.with_suffix(".so"))
        return ctypes.CDLL(str(source.with_suffix(".so"))).operations


def useful_operations(config: Qwen3MoeConfig, rollout: Rollout) -> int:
    """Of one forward pass, counting a multiply-add as two."""
    query, key = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
    experts = config.num_experts + 3 * config.num_experts_per_tok * config.moe_intermediate_size
    prompts, inputs = rollout.prompt_lengths, rollout.prompt_lengths + rollout.lengths - 1
    repeated = (GROUP - 1) / GROUP
    tokens = (inputs - repeated * prompts).sum()
    attended = (inputs * (inputs + 1) - repeated * prompts * (prompts + 1)).sum() / 2
    layer = tokens * config.hidden_size * (2 * query + 2 * key + experts) + attended * 2 * query
    return 2 * int(config.num_hidden_layers * layer + rollout.lengths.sum() * config.hidden_size * config.vocab_size)


def main() -> None:
    torch.set_num_threads(1)
    loaded, config = load_model(work.START, EngineSettings(device="cpu")), read_config(work.START)
    assert config is not None
    model, weights = loaded.model, {name: weight.requires_grad_() for name, weight in loaded.weights.items()}
    prompts = [prompt.ids for prompt in WordyTask().training_prompts(0, 0, PROMPTS)]
    request = Request(prompts, GROUP, sequence_seeds(PROMPTS * GROUP, 0), MAX_TOKENS, (EOS,))
    rollout, size = model.generate(weights, "bf16", request, None), PROMPTS * GROUP // UPDATES
    quarters = [rollout[start : start + size] for start in range(0, len(rollout), size)]

    def score(part: Rollout, entropy: bool) -> torch.Tensor:
        hidden = model.forward(weights, part, None).hidden
        return token_logprobs(model, weights, hidden, part.tokens[part.mask][:, None], 1.0, entropy).logp

    loop, forward, rounds = peak_loop(), useful_operations(config, rollout), 5_000_000
    jobs: dict[str, tuple[int, Callable[[], object]]] = {
        LIMIT: (loop(rounds), lambda: loop(rounds)),
        "sampling": (forward, lambda: model.generate(weights, "bf16", request, None)),
        "scoring": (forward, torch.no_grad()(lambda: score(rollout, True))),
        "updating": (3 * forward, lambda: [score(part, False).sum().backward() for part in quarters]),
    }
    # The jobs take turns, and each keeps its best CPU time, so that other work on the machine matters least.
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(REPEATS):
        for name, (_, job) in jobs.items():
            began = time.thread_time()
            job()
            best[name] = min(best[name], time.thread_time() - began)
    rates = {name: operations / best[name] for name, (operations, _) in jobs.items()}
    best["whole step"] = best["sampling"] + best["scoring"] + best["updating"]
    rates["whole step"] = 5 * forward / best["whole step"]
    print(f"{model.kind} model")
    for name, rate in rates.items():
        print(f"{name:17} {best[name] * 1e3:6.1f} ms {rate / 1e9:6.1f} GFLOP/s {rate / rates[LIMIT]:5.0%}")


if __name__ == "__main__":
    main()
