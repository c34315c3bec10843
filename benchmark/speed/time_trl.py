"""Times TRL's GRPOTrainer. It runs in TRL's own environment."""

import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from typing import Any

import torch
import work
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

starts: list[float] = []
seconds: dict[str, list[float]] = defaultdict(list)


class Timed(GRPOTrainer):
    def _generate_and_score_completions(self, inputs: Any) -> Any:
        starts.append(time.perf_counter())
        out = super()._generate_and_score_completions(inputs)
        seconds["rollout"].append(time.perf_counter() - starts[-1])
        assert out["completion_mask"].sum() == work.PROMPTS * work.GROUP * work.TOKENS
        assert out["advantages"].abs().min() > 0
        return out

    def _generate(self, *arguments: Any, **named: Any) -> Any:
        began = time.perf_counter()
        out = super()._generate(*arguments, **named)
        seconds["sampling"].append(time.perf_counter() - began)
        return out


def reward(completions: list[str], **_: Any) -> list[float]:
    return work.rewards(len(completions))


def main() -> None:
    torch.set_num_threads(1)
    cycles = work.WARM_UP + work.CYCLES + 1
    prompts = [" ".join(work.prompt_words(index)) for index in range(cycles * work.PROMPTS)]
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            beta=0.0,
            loss_type="grpo",
            router_aux_loss_coef=0.0,
            optim="adamw_torch_fused",
            learning_rate=work.LEARNING_RATE,
            num_generations=work.GROUP,
            per_device_train_batch_size=work.PROMPTS * work.GROUP // work.UPDATES,
            steps_per_generation=work.UPDATES,
            max_completion_length=work.TOKENS,
            generation_kwargs={"min_new_tokens": work.TOKENS},
            max_steps=cycles * work.UPDATES,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        Timed(
            AutoModelForCausalLM.from_pretrained(work.START, dtype=torch.float32, experts_implementation="grouped_mm"),
            reward,
            config,
            Dataset.from_dict({"prompt": prompts}),
            processing_class=AutoTokenizer.from_pretrained(work.START, padding_side="left"),
        ).train()
    phases = zip(pairwise(starts), seconds["rollout"], seconds["sampling"], strict=False)
    work.report(
        [
            {
                "total": end - start,
                "sampling": sampling,
                "scoring": rollout - sampling,
                "updating": end - start - rollout,
            }
            for (start, end), rollout, sampling in phases
        ]
    )


if __name__ == "__main__":
    main()
