"""Times TRL's GRPOTrainer. It runs in TRL's own environment."""

import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from typing import Any

import torch
import work
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

WORK = work.chosen()
starts: list[float] = []
seconds: dict[str, list[float]] = defaultdict(list)


class Finished(Exception):
    pass


class Timed(GRPOTrainer):
    def _generate_and_score_completions(self, inputs: Any) -> Any:
        starts.append(time.process_time())
        if len(starts) > WORK.warm_up + WORK.cycles:
            raise Finished  # the last timed cycle ends where the next would begin
        out = super()._generate_and_score_completions(inputs)
        seconds["rollout"].append(time.process_time() - starts[-1])
        assert out["completion_mask"].sum() == WORK.prompts * WORK.group * WORK.tokens
        assert out["advantages"].abs().min() > 0
        return out

    def _generate(self, *arguments: Any, **named: Any) -> Any:
        began = time.process_time()
        out = super()._generate(*arguments, **named)
        seconds["sampling"].append(time.process_time() - began)
        return out


def reward(completions: list[str], **_: Any) -> list[float]:
    return work.rewards(len(completions))


def main() -> None:
    torch.set_num_threads(1)
    cycles = WORK.warm_up + WORK.cycles + 1
    prompts = [WORK.prompt(index) for index in range(cycles * WORK.prompts)]
    experts = {"experts_implementation": "grouped_mm"} if WORK.is_start or WORK is work.WORKS["moe"] else {}
    with tempfile.TemporaryDirectory() as folder, suppress(Finished):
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
            num_generations=WORK.group,
            per_device_train_batch_size=WORK.prompts * WORK.group // WORK.updates,
            steps_per_generation=WORK.updates,
            max_completion_length=WORK.tokens,
            generation_kwargs={"min_new_tokens": WORK.tokens},
            max_steps=cycles * WORK.updates,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        Timed(
            AutoModelForCausalLM.from_pretrained(WORK.model, dtype=torch.float32, **experts),
            reward,
            config,
            Dataset.from_dict({"prompt": prompts}),
            processing_class=AutoTokenizer.from_pretrained(WORK.model, padding_side="left"),
        ).train()
    phases = zip(pairwise(starts), seconds["rollout"], seconds["sampling"], strict=False)
    WORK.report(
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
