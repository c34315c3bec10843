"""Others' results with real models: a file for each source, with its set-ups and each method's outcome in them."""

from collections.abc import Iterator
from itertools import permutations
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlzoo.board.folder import published_folder
from rlzoo.errors import UserError, first_problem

if TYPE_CHECKING:
    import pandas as pd

FOLDER = "large-runs"
"""Where the sources lie, beside a board."""
Regime = Literal["bf16", "quantized", "async", "reuse"]
CONDITION: dict[Regime, str] = {"bf16": "routing", "quantized": "quantized", "async": "async", "reuse": "reuse"}
"""Which of our conditions stands for each way of training."""
_MUCH_SOONER = 2 / 3


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid")


class LargeRun(_Stored):
    method: str
    """As its source names it."""
    spec: str | None = None
    """The nearest in the zoo, if any is near."""
    same_as: str | None = None
    """A spec of another algorithm that has the same gradient, so that this run is evidence of that one too."""
    replay: bool = False
    score: float | None = None
    aime24: float | None = Field(default=None, ge=0, le=100)
    """In percent."""
    collapsed: bool | None = None
    """None where the source does not say."""
    collapse_step: int | None = None
    seeds: int | None = None

    @property
    def algorithms(self) -> list[str]:
        """Its specs, less their settings."""
        return [spec.partition(":")[0] for spec in (self.spec, self.same_as) if spec]

    @property
    def outcome(self) -> str:
        if self.collapsed is None:
            return "not stated"
        return (
            "held" if not self.collapsed else "collapsed" + f" at step {self.collapse_step}" * bool(self.collapse_step)
        )

    def outlasts(self, other: "LargeRun") -> bool:
        """Beyond doubt. Final scores are no guide, since two real models often order them differently."""
        if not other.collapsed or self.collapsed is None or self.replay != other.replay:
            return False
        if not self.collapsed:
            return True
        return bool(
            self.collapse_step and other.collapse_step and other.collapse_step <= _MUCH_SOONER * self.collapse_step
        )


class LargeSetup(_Stored):
    name: str
    regime: Regime
    model: str
    task: str = ""
    stress: str = ""
    metric: str = ""
    """What a run's score is."""
    baseline: float | None = None
    """Where a score is points of held-out accuracy above a baseline's, that accuracy in percent."""
    note: str = ""
    runs: list[LargeRun]

    @property
    def condition(self) -> str:
        return CONDITION[self.regime]

    def accuracy(self, run: LargeRun) -> float | None:
        """On held-out problems, from 0 to 1."""
        percent = run.aime24 if self.baseline is None or run.score is None else max(0, self.baseline + run.score)
        return None if percent is None else round(percent / 100, 4)


class Source(_Stored):
    format: Literal[1] = 1
    title: str
    url: str = Field(pattern=r"^(https?://.+)?$")
    read: str
    """Where its figures were taken from."""
    setups: list[LargeSetup]

    @classmethod
    def of_file(cls, path: Path) -> "Source":
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise UserError(f"{path} is damaged, or from a later rlzoo: {first_problem(error)}.") from None

    def decisive_pairs(self, regime: Regime) -> list[tuple[str, str]]:
        """The spec that lasted and the one that fell, once however many set-ups show it."""
        pairs = (pair for setup in self.setups if setup.regime == regime for pair in permutations(setup.runs, 2))
        decided = {(one.spec, other.spec) for one, other in pairs if one.outlasts(other)}
        return sorted((one, other) for one, other in decided if one and other and one != other)


class Reported(NamedTuple):
    source: Source
    setup: LargeSetup
    run: LargeRun

    def as_dict(self) -> dict[str, Any]:
        about = self.setup.model_dump(exclude={"name", "baseline", "runs"})
        return {"source": self.source.title, "url": self.source.url, "setup": self.setup.name} | about | dict(self.run)


def read_sources(board: Path | None = None) -> list[Source]:
    return [Source.of_file(path) for path in sorted(((board or published_folder()) / FOLDER).glob("*.json"))]


def with_published(board: Path) -> list[Source]:
    """A board's own file takes the place of the published one of that title."""
    return list({each.title: each for each in [*read_sources(), *read_sources(board)]}.values())


def reported(sources: list[Source]) -> Iterator[Reported]:
    return (Reported(source, setup, run) for source in sources for setup in source.setups for run in setup.runs)


def large_runs(folder: str | PathLike[str] = "leaderboard") -> "pd.DataFrame":
    """Other people's results with real models, a row for each method in each set-up. rlzoo ran none of them.

    Any that `rlzoo large-runs` added to `folder` join them.
    """
    import pandas as pd

    table = pd.DataFrame(each.as_dict() for each in reported(with_published(Path(folder))))
    return table.astype({"collapsed": "boolean", "collapse_step": "Int64", "seeds": "Int64"})
