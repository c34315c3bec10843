"""Makes the start checkpoint: a tiny Qwen3-MoE that imitates imperfect demonstrations of the wordy task."""

import json
import math
import random
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from rlzoo.models.load_model import qwen3_model
from rlzoo.models.qwen3_files import Qwen3MoeConfig, random_weights
from rlzoo.models.rollout import Rollout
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


def warm_start(
    folder: Path, steps: int = STEPS, seed: int = 0, report: Callable[[int, float], None] | None = None
) -> None:
    torch.set_num_threads(1)
    model, task, rng = qwen3_model(CONFIG, compiled=True), wordy.WordyTask(), random.Random(seed)
    weights = {name: weight.requires_grad_() for name, weight in random_weights(CONFIG, seed).items()}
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
        shown = Rollout.of([each.ids for each in prompts], [wordy.demonstration(each, rng, SLIP) for each in prompts])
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
