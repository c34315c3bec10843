"""Tiny TRL runs. As a script, it is one of two ranks: in_trl.py FOLDER RANK SPEC..."""

import os
import sys
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rlzoo.integrations.trl import Watch, ZooTrainer

LIMIT, GROUP = 8, 4
CONFIG = {
    **{"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "pad_to_multiple_of": None},
    **{"num_generations": GROUP, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 2},
    **{"max_completion_length": LIMIT, "max_steps": 2, "num_iterations": 2, "shuffle_dataset": False},
    **{"optim": "sgd", "learning_rate": 0.05, "lr_scheduler_type": "constant", "max_grad_norm": 0},
    **{"logging_steps": 1, "save_strategy": "no", "report_to": "none", "disable_tqdm": True},
}


def reward(completion_ids, **_):
    return [float(ids[0] % 3) for ids in completion_ids]


def scripted(prompts, trainer):
    """Responses of uneven length that depend on the prompt and the place in its group alone, from a noisy sampler."""
    out = {"prompt_ids": [], "completion_ids": [], "logprobs": []}
    for row, prompt in enumerate(prompts):
        generator = torch.Generator().manual_seed(int(prompt) * GROUP + row % GROUP)
        length = int(torch.randint(2, LIMIT + 1, (), generator=generator))
        asked = trainer.processing_class(prompt)["input_ids"]
        ids = torch.randint(2, 258, (length,), generator=generator).tolist()
        ids[-1] = ids[-1] if length == LIMIT else 1
        with torch.no_grad():
            logits = trainer.model(torch.tensor([asked + ids])).logits[0, len(asked) - 1 : -1]
        logp = logits.log_softmax(-1)[range(length), ids] + 0.5 * torch.randn(length, generator=generator)
        for key, value in zip(out, (asked, ids, logp.tolist()), strict=True):
            out[key].append(value)
    return out


class Recorder(TrainerCallback):
    def __init__(self):
        self.gradients, self.rates = [], []

    def on_pre_optimizer_step(self, args, state, control, model, optimizer, **_):
        self.gradients.append(torch.cat([each.grad.flatten() for each in model.parameters()]))
        self.rates.append(optimizer.param_groups[0]["lr"])


def build(folder, spec=None, rollout=scripted, rewards=reward, **config):
    """Without a spec, TRL's own trainer."""
    prompts = Dataset.from_dict({"prompt": [str(index * 7) for index in range(64)]})
    trainer = (ZooTrainer if spec else GRPOTrainer)(
        AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
        rewards,
        GRPOConfig(**{"output_dir": str(Path(folder) / "out")} | CONFIG | config),
        prompts,
        prompts.select(range(2)),
        processing_class=AutoTokenizer.from_pretrained(folder, padding_side="left", pad_token="</s>"),
        rollout_func=rollout,
        **({"algorithm": spec} if spec else {}),
    )
    trainer.recorder = Recorder()
    trainer.add_callback(trainer.recorder)
    return trainer


def gradients(trainer):
    torch.manual_seed(0)  # TRL shuffles each generation with the global generator
    trainer.train()
    return torch.stack(trainer.recorder.gradients)


def logged(trainer, key):
    return [line[key] for line in trainer.state.log_history if key in line]


def watched(folder, spec, **config):
    trainer = build(folder, spec, **config)
    trainer.add_callback(Watch(trainer))
    keys = ("rlzoo/mismatch", "entropy", "rlzoo/clip_fraction", "rlzoo/rate_scale")
    return gradients(trainer), [value for key in keys for value in logged(trainer, key)]


if __name__ == "__main__":
    folder, rank, *specs = sys.argv[1:]
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=int(rank), world_size=2)
    torch.save([watched(folder, spec, ddp_backend="gloo") for spec in specs], f"{folder}/rank-{rank}.pt")
    torch.distributed.destroy_process_group()
