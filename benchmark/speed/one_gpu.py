"""`make speed-gpu`: the embedded back end on one device, which an argument may name. It needs no pandas or SciPy."""

import json
import sys
import time
from statistics import fmean, median

import torch
from native_gap import native_gap

import rlzoo
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.loop import Trainer
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.models.rollout import Request
from rlzoo.machine import cpu_name
from rlzoo.runs.suite import load_suite
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.wordy import TASKS, WordyTask

WARM_UP, STEPS, CUT_STEPS = 2, 6, 48


def trainer_for(spec: str, changes: list[str]) -> Trainer:
    settings = load_suite("quick", changes).run_settings("quantized", 0)
    backend = embedded_backend(load_model(model_folder(settings.model.source), settings.engine), settings)
    return Trainer(rlzoo.algorithm(spec), TASKS[settings.task.data](), backend, settings)


def short_cut(spec: str, changes: list[str]) -> float:
    """The mean reward of a short run's last quarter."""
    trainer = trainer_for(spec, [*changes, "evaluation.every=0"])
    rewards = [trainer.step()["reward"] or 0 for _ in range(CUT_STEPS)]
    return round(fmean(rewards[-CUT_STEPS // 4 :]), 3)


def step_times(changes: list[str], prompts: int) -> dict[str, float]:
    sized = [f"rollout.prompts={prompts}", "evaluation.every=0", "engine.micro_batch_tokens=262144"]
    trainer, seconds, tokens = trainer_for("grpo", [*changes, *sized]), [], []
    for _ in range(WARM_UP + STEPS):
        began = time.perf_counter()
        tokens.append((trainer.step()["length"] or 0) * prompts * trainer.settings.rollout.group_size)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    step = median(seconds[WARM_UP:])
    return {"seconds_a_step": round(step, 4), "tokens_a_second": round(median(tokens[WARM_UP:]) / step)}


def main(device: str) -> None:
    changes, task = [f"engine.device={device}", "engine.compiled=false"], WordyTask()
    loaded = load_model(model_folder("start"), load_suite("quick", changes).engine)
    request = Request([each.ids for each in task.test_prompts(64)], 4, sequence_seeds(256, 0), 40, task.stop_ids)
    gaps = {name: each["mismatch"] for name, each in native_gap(loaded, torch.bfloat16, request).items()}
    steps = {f"{prompts} prompts": step_times(changes, prompts) for prompts in (32, 256)}
    began = time.perf_counter()
    rewards = {spec: short_cut(spec, changes) for spec in ("grpo", "tis")}
    seconds = time.perf_counter() - began
    name = torch.cuda.get_device_name(loaded.device) if loaded.device.type == "cuda" else cpu_name()
    found = {"device": name, "bf16_mismatch": gaps, **steps, "short_cut": {"seconds": round(seconds), **rewards}}
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cuda")
