from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlzoo.cli.common import Outcome, TaskOptions, require_at_least, tell
from rlzoo.errors import UserError
from rlzoo.files.text import printable


@dataclass(frozen=True)
class Options(TaskOptions):
    """Measure a model's accuracy or mean reward, with a 95% interval over problems. The same command again resumes.

    Example: rlzoo eval --model runs/mine/model --limit 200
    """

    model: str = "start"
    """A Hugging Face id or folder, or `start` for the embedded checkpoint."""
    data: str | None = None
    """A problem file, a hub id, or wordy, wordy-long, aime24, aime25, gsm8k or dapo-math-17k. By default, the wordy
    task that a start model or a run's model learnt."""
    k: int = 2
    """Responses to each problem."""
    max_tokens: int = 512
    """The generation limit."""
    temperature: float = 1.0
    """The sampling temperature."""
    limit: int | None = None
    """Use only the first so many problems. By default all, or 1,000 of the wordy task or an environment."""
    seed: int = 0
    """Fixes the sampling."""
    batch: int = 16
    """Responses to generate at a time. Progress is saved after each batch."""
    out: Path | None = None
    """The folder for the responses and the result. By default, one under runs/."""


def run(options: Options) -> Outcome:
    require_at_least(1, batch=options.batch)
    from rlzoo.api.evaluation import EvalSettings, evaluate, learnt_task
    from rlzoo.settings import parse_value
    from rlzoo.tasks.wordy import TASKS

    if options.task and options.data:
        raise UserError("An environment poses its own problems. Leave out either --task or --data.")
    data = options.data or ("wordy" if options.task else learnt_task(options.model))
    task: dict[str, Any] = {"template": {}}
    for name, value in options.task_changes().items():
        if option := name.partition("template.")[2]:
            task["template"][option] = parse_value(value)
        else:
            task[name] = value
    values = {name: getattr(options, name) for name in EvalSettings.model_fields} | {"data": data, "task": task}
    if options.limit is None:
        values["limit"] = 1000 if data in TASKS else 2**31
    settings = EvalSettings.parse(values, "eval")
    result = evaluate(
        settings, options.out, options.batch, lambda done, total: tell([f"{done}/{total} problems"]), tell
    )
    if result.get("no_answer", 0) > 0.5:
        responses = Path(result["folder"], "responses.jsonl")
        tell([f"warning: The grader finds no answer in most responses. `rlzoo grade {responses}` shows why."])

    def show() -> None:
        problems = result["test_set"].removeprefix("mean reward on ")
        print(printable(f"{options.model} on {problems}, {result['problems']} problems"))
        labels = {"avg_at_k": f"avg@{options.k}", "pass_at_k": f"pass@{options.k}", "mean_reward": "mean reward"}
        for name, label in labels.items():
            if figure := result.get(name):
                interval = "" if figure["low"] is None else f"  [{figure['low']:.3f}, {figure['high']:.3f}]"
                print(f"  {label}: {figure['value']:.3f}{interval}")
        print(
            f"  truncated at {options.max_tokens} tokens: {result['truncated']:.1%}; mean length {result['length']:.0f}"
        )
        if "no_answer" in result:
            print(f"  no answer found: {result['no_answer']:.1%}")
        print(printable(f"Responses are in {result['folder']}."))

    return Outcome(result, show)
