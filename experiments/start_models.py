"""Makes the start checkpoints: tiny Qwen3 models that imitate imperfect demonstrations of a wordy task."""

import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import tyro
from torch import Tensor

from rlzoo.engine.models.load_model import model_folder, qwen3_model
from rlzoo.engine.models.qwen3_files import Qwen3MoeConfig, random_weights, read_weights
from rlzoo.engine.models.rollout import Rollout
from rlzoo.errors import unknown
from rlzoo.tasks import wordy

CONFIG = Qwen3MoeConfig(
    vocab_size=len(wordy.WORDS),
    hidden_size=64,
    num_hidden_layers=3,
    num_attention_heads=2,
    num_key_value_heads=2,
    head_dim=32,
    num_experts=16,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    bos_token_id=wordy.BOS,
    eos_token_id=wordy.EOS,
    pad_token_id=wordy.PAD,
)
STEPS, BATCH, PEAK_RATE, SLIP = 1300, 64, 3e-3, 0.12


@dataclass(frozen=True)
class Recipe:
    config: Qwen3MoeConfig = CONFIG
    task: str = "wordy"
    steps: int = STEPS
    slip: float = SLIP
    """The chance that a demonstrated sum is a random one. It sets the start accuracy."""
    begins_from: str | None = None
    """A model to continue, in place of random weights."""


# Its one MLP is as wide as the two experts that a token of `start` uses. It needs more steps to be as accurate.
_DENSE = replace(CONFIG, num_experts=0, num_experts_per_tok=0, moe_intermediate_size=64)
RECIPES = {
    "start": Recipe(),
    "start-dense": Recipe(_DENSE, steps=2000),
    "start-long": Recipe(task="wordy-long", steps=700, slip=0.03, begins_from="start"),
    "start-long-dense": Recipe(_DENSE, "wordy-long", steps=700, slip=0.03, begins_from="start-dense"),
}


def warm_start(
    folder: Path,
    steps: int | None = None,
    seed: int = 0,
    report: Callable[[int, float], None] | None = None,
    recipe: Recipe = RECIPES["start"],
) -> None:
    torch.set_num_threads(1)
    model, task, rng = qwen3_model(recipe.config, compiled=True), wordy.TASKS[recipe.task](), random.Random(seed)
    steps = recipe.steps if steps is None else steps
    if recipe.begins_from:
        first = read_weights(recipe.config, model_folder(recipe.begins_from))
    else:
        first = random_weights(recipe.config, seed)
    weights = {name: weight.requires_grad_() for name, weight in first.items()}
    groups = [
        {"params": [weight for weight in weights.values() if weight.dim() > 1], "weight_decay": 0.1},
        {"params": [weight for weight in weights.values() if weight.dim() == 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, PEAK_RATE, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 100, 0.55 + 0.45 * math.cos(math.pi * step / steps))
    )
    for step in range(steps):
        prompts = task.training_prompts(-1 - seed, step * BATCH, BATCH)
        responses = [wordy.demonstration(each, rng, recipe.slip, task.longest_demonstration) for each in prompts]
        shown = Rollout.of([each.ids for each in prompts], responses)
        logits = model.logits(weights, model.forward(weights, shown, None).hidden)
        loss: Tensor = torch.nn.functional.cross_entropy(logits, shown.tokens[shown.mask])
        optimiser.zero_grad(set_to_none=False)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        schedule.step()
        if report:
            report(step + 1, loss.item())
    model.save(weights, folder)
    _write_tokenizer(folder)


def _write_tokenizer(folder: Path) -> None:
    vocabulary = {word: index for index, word in enumerate(wordy.WORDS)}
    files = {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "unk_token": "<pad>", "vocab": vocabulary},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<s>",
            "eos_token": "</s>",
            "pad_token": "<pad>",
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content) + "\n")


def remake(model: str = "start", out: Path = Path("runs/start"), steps: int | None = None, seed: int = 0) -> None:
    """Train a start checkpoint again.

    Args:
        model: start, start-dense, start-long or start-long-dense.
        out: The folder for the checkpoint.
        steps: Supervised steps. By default, as many as the shipped checkpoint had.
        seed: Fixes the initial weights and the demonstrations.
    """
    if model not in RECIPES:
        raise SystemExit(str(unknown("start model", model, RECIPES)))
    if (out / "model.safetensors").exists():
        raise SystemExit(f"{out} already holds a model. Choose another --out, or remove it first.")

    def report(step: int, loss: float) -> None:
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}")

    out.mkdir(parents=True, exist_ok=True)
    warm_start(out, steps, seed, report, RECIPES[model])
    print(f"Written to {out}. `rlzoo eval --model {out} --data {RECIPES[model].task}` measures it.")


if __name__ == "__main__":
    tyro.cli(remake)
