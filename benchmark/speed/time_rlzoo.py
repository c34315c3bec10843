"""Times the loop that users run, with every metric measured and written to disk."""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import work

import rlzoo
from rlzoo.backends.embedded.backend import embedded_backend
from rlzoo.config.run import RunSettings
from rlzoo.engine.loop import Trainer
from rlzoo.files.writing import append_line
from rlzoo.models.load_model import load_model
from rlzoo.tasks.task import Graded, Prompt, Tokens
from rlzoo.tasks.wordy import WORDS, WordyTask


class FixedWork(WordyTask):
    stop_ids = ()  # type: ignore[assignment]

    def training_prompts(self, seed: int, start: int, count: int) -> list[Prompt]:
        return [Prompt(tuple(map(WORDS.index, work.prompt_words(start + i))), "0") for i in range(count)]

    def grade(self, answers: Sequence[str], tokens: Tokens, lengths: Tokens) -> Graded:
        return Graded(np.array(work.rewards(len(answers)), dtype=bool))


def main(compiled: bool) -> None:
    torch.set_num_threads(1)
    values = {
        "rollout": {"prompts": work.PROMPTS, "group_size": work.GROUP, "max_tokens": work.TOKENS},
        "optimiser": {"learning_rate": work.LEARNING_RATE, "updates": work.UPDATES},
        "evaluation": {"every": 0},
        "engine": {"device": "cpu", "compiled": compiled},
    }
    settings, cycles = RunSettings.parse(values, __file__), []
    backend = embedded_backend(load_model(work.START, settings.engine), settings)
    trainer = Trainer(rlzoo.algorithm("grpo"), FixedWork(), backend, settings)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(work.WARM_UP + work.CYCLES):
            trainer.seconds.clear()
            began = time.perf_counter()
            metrics = trainer.step()
            append_line(Path(folder) / "metrics.jsonl", metrics)
            cycles.append({"total": time.perf_counter() - began, **trainer.seconds})
            assert (metrics["length"], metrics["flat_groups"]) == (work.TOKENS, 0)
    work.report(cycles)


if __name__ == "__main__":
    main(compiled="--no-kernel" not in sys.argv)
