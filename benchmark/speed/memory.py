"""`make memory`: peak memory at a real vocabulary and length, and how cost grows with the batch and the steps."""

import json
import multiprocessing
import resource
import time
from dataclasses import replace

import torch
from time_rlzoo import FixedWork

import rlzoo
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.loop import Trainer
from rlzoo.engine.models.load_model import Loaded, model_folder
from rlzoo.engine.models.qwen3_files import random_weights, read_config
from rlzoo.engine.models.qwen3_moe import Qwen3Moe
from rlzoo.engine.settings import RunSettings

VOCABULARY = 150_000
CASES = {  # prompts, response tokens, steps; each prompt has two responses
    "real length": (1, 8192, 1),
    "base": (2, 64, 1),
    "10x batch": (20, 64, 1),
    "10x steps": (2, 64, 10),
}


def measure(prompts: int, tokens: int, steps: int) -> dict[str, float]:
    torch.set_num_threads(1)
    start = read_config(model_folder("start"))
    assert start
    config = replace(start, vocab_size=VOCABULARY, hidden_size=32, num_hidden_layers=1)
    loaded = Loaded(Qwen3Moe(config), random_weights(config, 0), torch.device("cpu"))

    def trainer(prompts: int, tokens: int) -> Trainer:
        rollout = {"prompts": prompts, "group_size": 2, "max_tokens": tokens}
        values = {"rollout": rollout, "optimiser": {"updates": 1}, "evaluation": {"every": 0}}
        settings = RunSettings.parse(values, __file__)
        return Trainer(rlzoo.algorithm("grpo"), FixedWork(), embedded_backend(loaded, settings), settings)

    trainer(2, 64).step()
    timed, began = trainer(prompts, tokens), time.perf_counter()
    for _ in range(steps):
        assert timed.step()["length"] == tokens
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": round(time.perf_counter() - began, 2), "peak_gb": round(peak / 1e9, 2)}


def main() -> None:
    found = {}
    for name, case in CASES.items():
        # A fresh process for each, since the peak never falls.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found[name] = pool.apply(measure, case)
        print(f"{name:<12} {found[name]['seconds']:7.1f} s  {found[name]['peak_gb']:.2f} GB", flush=True)
    print(f"One response's full logits would take {8192 * VOCABULARY * 4 / 1e9:.1f} GB.")
    print(json.dumps(found))


if __name__ == "__main__":
    main()
