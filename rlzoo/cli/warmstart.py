from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rlzoo.cli.common import CommonOptions, Outcome, require_at_least, tell
from rlzoo.errors import UserError


@dataclass(frozen=True)
class Options(CommonOptions):
    """Train a start checkpoint again, on demonstrations of its wordy task.

    Example: rlzoo warmstart --model start-dense --out runs/start-dense
    """

    out: Path = Path("runs/start")
    """The folder for the checkpoint."""
    steps: int | None = None
    """Supervised steps. By default, as many as the shipped checkpoint had."""
    seed: int = 0
    """Fixes the initial weights and the demonstrations."""
    model: Literal["start", "start-dense", "start-long", "start-long-dense"] = "start"
    """Which one: the MoE or its dense twin, or either trained further on `wordy-long`."""


def run(options: Options) -> Outcome:
    require_at_least(1, steps=options.steps)
    require_at_least(0, seed=options.seed)
    if (options.out / "model.safetensors").exists():
        raise UserError(f"{options.out} already holds a model. Choose another --out, or remove it first.")
    from rlzoo.files.writing import make_folder
    from rlzoo.models.load_model import weights_hash
    from rlzoo.models.warmstart import RECIPES, warm_start

    def report(step: int, loss: float) -> None:
        tell([f"step {step}: loss {loss:.3f}"] if step % 100 == 0 else [])

    make_folder(options.out)
    recipe = RECIPES[options.model]
    warm_start(options.out, options.steps, options.seed, report, recipe)
    result = {"folder": str(options.out), "weights_sha256": weights_hash(options.out)}
    command = f"rlzoo eval --model {options.out} --data {recipe.task}"
    return Outcome(result, lambda: print(f"Written to {options.out}. `{command}` measures it."))
