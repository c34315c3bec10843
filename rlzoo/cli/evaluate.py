from dataclasses import dataclass
from pathlib import Path

from rlzoo.cli.common import CommonOptions, Outcome, require_at_least, tell
from rlzoo.files.text import printable


@dataclass(frozen=True)
class Options(CommonOptions):
    """Measure a model's accuracy, with a 95% interval over problems. The same command again resumes."""

    model: str = "start"
    """A Hugging Face id or folder, or `start` for the embedded checkpoint."""
    data: str = "wordy"
    """A problem file, a hub id, or wordy, aime24, aime25, gsm8k or dapo-math-17k."""
    k: int = 2
    """Responses to each problem."""
    max_tokens: int = 512
    """The generation limit."""
    temperature: float = 1.0
    """The sampling temperature."""
    limit: int | None = None
    """Use only the first so many problems. By default all, or 1,000 of the wordy task."""
    seed: int = 0
    """Fixes the sampling."""
    batch: int = 16
    """Responses to generate at a time. Progress is saved after each batch."""
    out: Path | None = None
    """The folder for the responses and the result. By default, one under runs/."""


def run(options: Options) -> Outcome:
    require_at_least(1, batch=options.batch)
    from rlzoo.bench.evaluation import EvalSettings, evaluate
    from rlzoo.tasks.wordy import TASKS

    values = {name: getattr(options, name) for name in EvalSettings.model_fields}
    if options.limit is None:
        values["limit"] = 1000 if options.data in TASKS else 2**31
    settings = EvalSettings.parse(values, "eval")
    result = evaluate(settings, options.out, options.batch, lambda done, total: tell([f"{done}/{total} problems"]))

    def show() -> None:
        tell(result["notes"])
        print(printable(f"{options.model} on {result['test_set']}, {result['problems']} problems"))
        for name in ("avg", "pass"):
            share = result[f"{name}_at_k"]
            print(f"  {name}@{options.k}: {share['value']:.3f}  [{share['low']:.3f}, {share['high']:.3f}]")
        print(
            f"  truncated at {options.max_tokens} tokens: {result['truncated']:.1%}; mean length {result['length']:.0f}"
        )
        print(printable(f"Responses are in {result['folder']}."))

    return Outcome(result, show)
