"""A model's accuracy or mean reward on a test set, resumable after every batch."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from rlzoo.board.intervals import Estimate, over_problems, over_seeds
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.load_model import START_MODELS, load_model, model_folder, weights_hash
from rlzoo.engine.models.rollout import Request
from rlzoo.engine.settings import EngineSettings, TaskSettings, Track
from rlzoo.errors import UserError
from rlzoo.files.writing import append_line, exclusive, keep_lines, to_json, whole_lines, write_text
from rlzoo.runs.record import parse_json, require_format
from rlzoo.runs.stored import stored_record
from rlzoo.seeding import derive, sequence_seeds
from rlzoo.settings import Settings, differences
from rlzoo.tasks.load_task import load_task
from rlzoo.tasks.task import Prompt, Task
from rlzoo.tasks.wordy import TASKS

FORMAT = 1
_MEASURED = ("correct", "rewards", "no_answer", "truncated", "lengths")


class EvalSettings(Settings):
    model: str
    data: str
    k: int = Field(ge=1)
    max_tokens: int = Field(ge=1)
    temperature: float = Field(gt=0)
    limit: int = Field(ge=1)
    seed: int
    task: TaskSettings = TaskSettings()
    """How to read and reward the problems that `data` names."""


def learnt_task(model: str) -> str:
    """The two wordy tasks share a vocabulary, so on the wrong one a model would get a plausible score."""
    if model in START_MODELS:
        return "wordy-long" if "long" in model else "wordy"
    record = stored_record(Path(model).expanduser().resolve().parent)
    if record and (task := record.settings.task).data in TASKS and not task.environment:
        return task.data
    raise UserError(
        f"Name the problems to test {model} on, with --data: a file, a hub id, aime24, or the like. For a model that "
        "grew from start-long, as in the suite standard, that is wordy-long. For one from start, it is wordy."
    )


def evaluate(
    settings: EvalSettings,
    out: Path | None,
    batch: int,
    on_progress: Callable[[int, int], None],
    on_notes: Callable[[Sequence[str]], None] = lambda notes: None,
) -> dict[str, Any]:
    chosen = settings.task.model_copy(update={"data": settings.data, "max_prompt_tokens": 2**15})
    task = load_task(chosen, lambda: model_folder(settings.model), training=False)
    on_notes(task.notes)
    model, prompts = model_folder(settings.model), task.test_prompts(settings.limit)
    identity = settings.model_dump(exclude={"model", "data", "limit", "task"}) | {
        "format": FORMAT,
        "problems": len(prompts),
        "hashes": {"weights": weights_hash(model), "data": task.fingerprint},
    }
    out = out or Path("runs") / f"eval-{derive(to_json(identity)):016x}"
    summary, responses = out / "eval.json", out / "responses.jsonl"
    with exclusive(out):
        stored = identity | {"grader": task.grader_version}
        if summary.exists():
            require_format(stored := parse_json(summary.read_bytes(), summary), summary, FORMAT)
            if changed := differences({key: stored.get(key) for key in identity}, identity):
                raise UserError(f"{out} holds a different evaluation ({'; '.join(changed)}). Choose another --out.")
        elif responses.exists():
            raise UserError(f"{out} holds {responses.name} but no {summary.name}. Choose another --out.")
        else:
            write_text(summary, to_json(stored, indent=2) + "\n")
        done = _read_responses(responses, settings.k)
        # The first rules had no recorded version.
        graded_by = task.grader_version and stored.get("grader", "rlzoo 1")
        if graded_by != task.grader_version:
            changed_rules = f"{out} was graded by other rules ({graded_by}) than today's ({task.grader_version})."
            if len(done) < len(prompts):
                raise UserError(f"{changed_rules} Choose another --out, so that one score does not mix the two.")
            on_notes([f"{changed_rules} `rlzoo grade {responses}` grades its responses again."])
        keep_lines(responses, len(done))
        if len(done) < len(prompts):
            on_progress(len(done), len(prompts))
            sampler = EmbeddedSampler(load_model(model, EngineSettings(), settings.max_tokens), Track())
            stride = max(1, batch // settings.k)
            for start in range(len(done), len(prompts), stride):
                for line in _answer(sampler, task, prompts[start : start + stride], start, settings):
                    append_line(responses, line)
                    done.append(line)
                on_progress(len(done), len(prompts))
        named = {"model": settings.model, "test_set": task.test_name, "notes": task.notes, "folder": str(out)}
        result = identity | named | {"grader": graded_by} | _summarise(done)
        write_text(summary, to_json(result, indent=2) + "\n")
    return result


def _read_responses(path: Path, k: int) -> list[dict[str, Any]]:
    lines = [parse_json(text, f"{path}:{number}") for number, text in enumerate(whole_lines(path), 1)]
    for index, line in enumerate(lines):
        whole = isinstance(line, dict) and line.keys() == lines[0].keys() >= {"seconds", "truncated", "lengths"}
        if not whole or line.get("problem") != index or any(_is_ragged(line.get(key), k) for key in _MEASURED):
            raise UserError(
                f"{path}:{index + 1} is damaged: it should hold {k} responses to problem {index}. "
                "Delete the file from that line on, and those problems are sampled again."
            )
    return lines


def _is_ragged(values: Any, k: int) -> bool:
    numbers = isinstance(values, list) and all(isinstance(each, int | float) for each in values)
    return values is not None and not (numbers and len(values) == k)


def _answer(
    sampler: EmbeddedSampler, task: Task, prompts: list[Prompt], first: int, settings: EvalSettings
) -> list[dict[str, Any]]:
    k, began = settings.k, time.monotonic()
    seeds = np.concatenate([sequence_seeds(k, settings.seed, "eval", first + i) for i in range(len(prompts))])
    rollout = sampler.generate(
        Request([each.ids for each in prompts], k, seeds, settings.max_tokens, task.stop_ids, settings.temperature)
    )
    asked = [each for each in prompts for _ in range(k)]
    tokens, lengths, judged = rollout.tokens.numpy(), rollout.lengths.numpy(), {}
    if all(each.answer for each in prompts):
        graded = task.grade([each.answer for each in asked], tokens, lengths)
        judged["correct"] = graded.correct.tolist()
        if graded.unanswered is not None:
            judged["no_answer"] = graded.unanswered.tolist()
    if settings.task.reward or settings.task.environment:
        judged["rewards"] = task.reward(asked, tokens, lengths).values.tolist()
    texts = [
        task.decode(row[:length]) for row, length in zip(rollout.tokens.tolist(), rollout.lengths.tolist(), strict=True)
    ]
    columns = {
        **judged,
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
    columns = {key: np.array([line[key] for line in lines], dtype=float) for key in _MEASURED if key in lines[0]}
    figures: dict[str, Estimate] = {}
    if (correct := columns.get("correct")) is not None:
        figures |= {"avg_at_k": over_problems(correct.mean(1)), "pass_at_k": over_problems(correct.max(1))}
    if "rewards" in columns:
        # Student's t, since rewards are not shares.
        figures["mean_reward"] = over_seeds(columns["rewards"].mean(1).tolist())
    shares: dict[str, float] = {
        name: float(columns[name].mean()) for name in ("no_answer", "truncated") if name in columns
    }
    summary: dict[str, Any] = {name: figure.as_dict() for name, figure in figures.items()}
    return {
        **summary,
        **shares,
        "length": float(columns["lengths"].mean()),
        "seconds": sum(line["seconds"] for line in lines),
    }
