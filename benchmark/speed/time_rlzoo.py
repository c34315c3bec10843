"""Times the loop that users run, with every metric measured and written to disk."""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import work
from tokenizers import Tokenizer

import rlzoo
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.loop import Trainer
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.settings import RunSettings
from rlzoo.files.writing import append_line
from rlzoo.tasks.task import Graded, Prompt, Tokens
from rlzoo.tasks.wordy import WordyTask

WORK = work.chosen()


class FixedWork(WordyTask):
    stop_ids = ()  # type: ignore[assignment]

    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(str(model_folder(WORK.model) / "tokenizer.json"))
        super().__init__()

    def training_prompts(self, seed: int, start: int, count: int) -> list[Prompt]:
        return [Prompt(tuple(self._tokenizer.encode(WORK.prompt(start + i)).ids), "0") for i in range(count)]

    def grade(self, answers: Sequence[str], tokens: Tokens, lengths: Tokens) -> Graded:
        return Graded(np.array(work.rewards(len(answers)), dtype=bool))


def main(compiled: bool) -> None:
    torch.set_num_threads(1)
    values = {
        "rollout": {"prompts": WORK.prompts, "group_size": WORK.group, "max_tokens": WORK.tokens},
        "optimiser": {"learning_rate": work.LEARNING_RATE, "updates": WORK.updates},
        "evaluation": {"every": 0},
        "engine": {"device": "cpu", "compiled": compiled},
    }
    settings, cycles = RunSettings.parse(values, __file__), []
    backend = embedded_backend(load_model(model_folder(WORK.model), settings.engine), settings)
    trainer = Trainer(rlzoo.algorithm("grpo"), FixedWork(), backend, settings)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(WORK.warm_up + WORK.cycles):
            trainer.seconds.clear()
            began, cpu_began = time.perf_counter(), time.process_time()
            metrics = trainer.step()
            append_line(Path(folder) / "metrics.jsonl", metrics)
            elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu_began
            cycles.append({"total": cpu} | {phase: each * cpu / elapsed for phase, each in trainer.seconds.items()})
            assert (metrics["length"], metrics["flat_groups"]) == (WORK.tokens, 0)
    WORK.report(cycles)


if __name__ == "__main__":
    main(compiled="--no-kernel" not in sys.argv)
