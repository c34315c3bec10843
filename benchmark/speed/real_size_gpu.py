"""`make memory-gpu`: Megatron's learner at the sizes of `standard-gpu`, beside the estimates of `--dry-run`."""

import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
import transformers

import rlzoo
from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.connection import ON_LOOPBACK
from rlzoo.cluster.cost import forward_flops
from rlzoo.cluster.megatron.parcels import Parcel
from rlzoo.cluster.megatron.rank import MegatronRank
from rlzoo.cluster.memory import GB, estimate
from rlzoo.cluster.plan import plan
from rlzoo.engine.batches import whole_batch
from rlzoo.engine.experience import Experience
from rlzoo.engine.models.rollout import Rollout
from rlzoo.runs.suite import load_suite

MICRO_BATCHES, WARM_UP, UPDATES = 4, 1, 3


def save_random_model(model: Architecture, folder: Path) -> None:
    config = transformers.AutoConfig.for_model(
        model.kind,
        vocab_size=model.vocabulary,
        hidden_size=model.width,
        intermediate_size=model.inner,
        num_hidden_layers=model.layers,
        num_attention_heads=model.heads,
        num_key_value_heads=model.kv_heads,
        head_dim=model.head_size,
        tie_word_embeddings=model.tied,
    )
    with torch.device("cuda"):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()


def main(folder: Path) -> None:
    os.environ.update(ON_LOOPBACK)
    torch.manual_seed(0)
    settings = load_suite("standard-gpu").run_settings("engine", 0)
    model, algorithm = Architecture.without_weights(settings.model.source), rlzoo.algorithm("grpo")
    save_random_model(model, folder)
    rank = MegatronRank(folder, settings, folder / "group", 0, 1, 0)

    prompt, response = settings.task.max_prompt_tokens, settings.rollout.max_tokens
    rows = settings.engine.micro_batch_tokens // (prompt + response)
    rollout = Rollout.of(*(torch.randint(model.vocabulary, (rows, each)).tolist() for each in (prompt, response)))
    old = rank.logprobs([Parcel(rollout)], False).tokens[0][0].view(rows, response)
    experience = Experience(rollout, rollout.mask, torch.ones(rows), old, old, None)
    batch = whole_batch(experience, algorithm, 0, response, lambda: old)

    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(WARM_UP + UPDATES):
        began = time.perf_counter()
        rank.backward([Parcel(rollout, None, batch)] * MICRO_BATCHES, algorithm)
        rank.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    speed = MICRO_BATCHES * rollout.ids.numel() / median(seconds[WARM_UP:])
    (free, total), reserved = torch.cuda.mem_get_info(), torch.cuda.memory_reserved()
    allocated, peak = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    rank.release()
    held = total - torch.cuda.mem_get_info()[0]
    began = time.perf_counter()
    rank.offload()
    offloading = time.perf_counter() - began
    (planned,) = estimate(settings, model, plan(settings, model))
    found = {
        "device": torch.cuda.get_device_name(),
        "tokens_in_a_micro_batch": rollout.ids.numel(),
        "tokens_a_second": round(speed),
        "tflops": round((3 + settings.megatron.recompute) * speed * forward_flops(model, prompt + response) / 1e12),
        "between_updates_gb": {"estimated": planned.learner, "measured": round(held / GB, 1)},
        "peak_gb": {
            "estimated": round(planned.learner + planned.activations, 1),
            "measured": round((peak + total - free - reserved) / GB, 1),
            "in_tensors": round(allocated / GB, 1),
        },
        "offloaded": {"gb": round((total - torch.cuda.mem_get_info()[0]) / GB, 1), "seconds": round(offloading, 1)},
    }
    print(json.dumps(found, indent=2))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(Path(made))
