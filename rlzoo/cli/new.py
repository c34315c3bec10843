import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome
from rlzoo.errors import UserError

_TEMPLATES = {
    "objective": '''from pydantic import Field

import rlzoo


class {name}(rlzoo.RatioObjective):
    """Mask the tokens whose ratio has left a band, whatever the sign of their advantage."""

    paper = "unpublished"
    formula = "u = r A if |log r| <= width, else 0"
    zero_advantage_is_inert = True  # u is 0 where A is, so the learner may skip groups of equal rewards

    width: float = Field(default=0.3, gt=0)
    """The largest |log r| that keeps its gradient."""

    def surrogate(self, batch: rlzoo.Batch) -> rlzoo.Term:
        # Return what to maximise for each token. Masking, averaging and corrections are done for you.
        outside = self.log_ratio(batch).abs() > self.width
        value = self.ratio(batch) * batch.advantage
        return rlzoo.Term(value.masked_fill(outside, 0), clip_fraction=outside)
''',
    "correction": '''from pydantic import Field

import rlzoo


class {name}(rlzoo.Correction):
    """Weight each token by a power of rho, which trades bias against variance."""

    paper = "unpublished"
    formula = "w = rho ^ power"

    power: float = Field(default=0.5, ge=0, le=1)
    """0 is no correction, and 1 is the whole token weight."""

    def weights(self, batch: rlzoo.Batch) -> rlzoo.Term:
        # Return a weight for each token. It multiplies any objective, and never carries a gradient.
        weight = rlzoo.bounded_exp(self.power * batch.log_rho)
        return rlzoo.Term(weight, mean_weight=weight)
''',
    "rate": '''from pydantic import Field

import rlzoo


class {name}(rlzoo.RateRule):
    """Halve the learning rate after a step of high mismatch, and let it recover after a calm one."""

    paper = "unpublished"
    formula = "scale = max(scale / 2, 0.1) if mismatch > limit, else min(1.1 scale, 1)"
    prepare_reads_logp = False  # rate_scale does not read batch.logp, which spares the learner a pass

    limit: float = Field(default=0.5, gt=0)
    """The largest mismatch that counts as calm."""

    def initial_state(self) -> rlzoo.State:
        # Remember only here: this dict is saved with each checkpoint, and logged as state/scale.
        return {{"scale": 1.0}}

    def next_state(self, state: rlzoo.State, metrics: dict) -> rlzoo.State:
        # Called after each rollout step, with that step's line of metrics.jsonl.
        calm = metrics["mismatch"] <= self.limit
        return {{"scale": min(1.1 * state["scale"], 1.0) if calm else max(state["scale"] / 2, 0.1)}}

    def rate_scale(self, batch: rlzoo.Batch) -> float:
        return batch.state["scale"]
''',
}


@dataclass(frozen=True)
class Options(CommonOptions):
    """Write NAME.py: a small working algorithm to edit into your own.

    Example: rlzoo new cautious --kind rate
    """

    name: Positional[str] = "my_algorithm"
    """The algorithm's name, or the path of its file."""
    kind: Literal["objective", "correction", "rate"] = "objective"
    """An objective gives each token's term; a correction weights them; a rate rule scales the learning rate."""


def run(options: Options) -> Outcome:
    path = Path(options.name.removesuffix(".py") + ".py")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,79}", path.stem):
        raise UserError(
            f"{path.stem!r} cannot name an algorithm. Start with a letter, then use letters, digits, _ and -."
        )
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}.")
    name = "".join(word.capitalize() for word in re.split("[_-]", path.stem))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(
                _TEMPLATES[options.kind].format(name=name + "Algorithm" * (name in ("Field", "True", "False", "None")))
            )
    except FileExistsError:
        raise UserError(f"{path} exists already, and is left as it is. Choose another name.") from None
    steps = f"Wrote {path}. Edit it, then:\n  rlzoo check {path}\n  rlzoo submit {path}"
    return Outcome({"file": str(path)}, lambda: print(steps))
