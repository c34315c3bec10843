"""A model's accuracy on a test set, resumable after every batch."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from rlzoo.analysis.intervals import over_problems
from rlzoo.backends.embedded.sampler import EmbeddedSampler
from rlzoo.config.base import Settings, differences
from rlzoo.config.run import EngineSettings, TaskSettings, Track
from rlzoo.errors import UserError
from rlzoo.files.writing import append_line, exclusive, keep_lines, to_json, whole_lines, write_text
from rlzoo.models.load_model import load_model, model_folder, weights_hash
from rlzoo.models.rollout import Request
from rlzoo.runs.record import parse_json
from rlzoo.seeding import derive, sequence_seeds
from rlzoo.tasks.load_task import load_task
from rlzoo.tasks.task import Prompt, Task

FORMAT = 1


class EvalSettings(Settings):
    model: str
    data: str
    k: int = Field(ge=1)
    max_tokens: int = Field(ge=1)
    temperature: float = Field(gt=0)
    limit: int = Field(ge=1)
    seed: int


def evaluate(
    settings: EvalSettings, out: Path | None, batch: int, on_progress: Callable[[int, int], None]
) -> dict[str, Any]:
    task = load_task(
        TaskSettings(data=settings.data, max_prompt_tokens=2**15), lambda: model_folder(settings.model), training=False
    )
    model, prompts = model_folder(settings.model), task.test_prompts(settings.limit)
    identity = settings.model_dump(exclude={"model", "data", "limit"}) | {
        "format": FORMAT,
        "problems": len(prompts),
        "hashes": {"weights": weights_hash(model), "data": task.fingerprint},
    }
    out = out or Path("runs") / f"eval-{derive(to_json(identity)):016x}"
    summary, responses = out / "eval.json", out / "responses.jsonl"
    with exclusive(out):
        if summary.exists():
            stored = parse_json(summary.read_bytes(), summary)
            if changed := differences({key: stored.get(key) for key in identity}, identity):
                raise UserError(f"{out} holds a different evaluation ({'; '.join(changed)}). Choose another --out.")
        elif responses.exists():
            raise UserError(f"{out} holds {responses.name} but no {summary.name}. Choose another --out.")
        else:
            write_text(summary, to_json(identity, indent=2) + "\n")
        done = [parse_json(line, responses) for line in whole_lines(responses)]
        keep_lines(responses, len(done))
        if len(done) < len(prompts):
            on_progress(len(done), len(prompts))
            sampler = EmbeddedSampler(load_model(model, EngineSettings()), Track())
            stride = max(1, batch // settings.k)
            for start in range(len(done), len(prompts), stride):
                for line in _answer(sampler, task, prompts[start : start + stride], start, settings):
                    append_line(responses, line)
                    done.append(line)
                on_progress(len(done), len(prompts))
        named = {"model": settings.model, "test_set": task.test_name, "notes": task.notes, "folder": str(out)}
        result = identity | named | _summarise(done)
        write_text(summary, to_json(result, indent=2) + "\n")
    return result


def _answer(
    sampler: EmbeddedSampler, task: Task, prompts: list[Prompt], first: int, settings: EvalSettings
) -> list[dict[str, Any]]:
    k, began = settings.k, time.monotonic()
    seeds = np.concatenate([sequence_seeds(k, settings.seed, "eval", first + i) for i in range(len(prompts))])
    rollout = sampler.generate(
        Request([each.ids for each in prompts], k, seeds, settings.max_tokens, task.stop_ids, settings.temperature)
    )
    correct = task.grade(
        [each.answer for each in prompts for _ in range(k)], rollout.tokens.numpy(), rollout.lengths.numpy()
    ).correct
    texts = [
        task.decode(row[:length]) for row, length in zip(rollout.tokens.tolist(), rollout.lengths.tolist(), strict=True)
    ]
    columns = {
        "correct": correct.tolist(),
        "truncated": rollout.truncated.tolist(),
        "lengths": rollout.lengths.tolist(),
        "responses": texts,
    }
    seconds = (time.monotonic() - began) / len(prompts)
    return [
        {"problem": first + i, "answer": prompt.answer, "seconds": seconds}
        | {name: values[i * k : (i + 1) * k] for name, values in columns.items()}
        for i, prompt in enumerate(prompts)
    ]


def _summarise(lines: list[dict[str, Any]]) -> dict[str, Any]:
    correct, truncated, lengths = (
        np.array([line[key] for line in lines], dtype=float) for key in ("correct", "truncated", "lengths")
    )
    return {
        "avg_at_k": over_problems(correct.mean(1)).as_dict(),
        "pass_at_k": over_problems(correct.max(1)).as_dict(),
        "truncated": float(truncated.mean()),
        "length": float(lengths.mean()),
        "seconds": sum(line["seconds"] for line in lines),
    }
