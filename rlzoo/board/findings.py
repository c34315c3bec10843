"""What a script in experiments/ found, as it is stored beside the leaderboard and shown on its pages."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from rlzoo.board.folder import published_folder
from rlzoo.errors import UserError, first_problem

FOLDER = "studies"
"""Where findings lie, beside a board."""


class Table(BaseModel):
    caption: str
    header: list[str]
    rows: list[list[str]]


class Line(BaseModel):
    label: str
    x: list[float]
    y: list[float]
    style: int | None = None
    """Which colour and marker it has, where other plots show the same thing. By default, its place in the panel."""
    x_ends: tuple[list[float], list[float]] | None = None
    """The low and the high ends of an interval around each x. Such points are not joined."""


class Panel(BaseModel):
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    y_range: tuple[float, float] | None = None
    y_names: list[str] | None = None
    """What y of 0, 1, 2 and so on stands for, from the top down."""


class Finding(BaseModel):
    format: Literal[1] = 1
    name: str
    kind: str
    """`test` for a test of the benchmark. Anything else is an open question."""
    suite: str
    question: str
    method: str
    conclusion: str
    """Made from the figures, never written beforehand."""
    met: bool | None = None
    """Whether a test reached its target."""
    runs: int
    figures: dict[str, float] = {}
    """Those of the conclusion that a command quotes."""
    tables: list[Table] = []
    panels: list[Panel] = []
    """Drawn as NAME.png beside the finding."""

    @property
    def command(self) -> str:
        return f"python -m experiments.{self.name.replace('-', '_')}"


def published_figures(name: str) -> dict[str, float]:
    return Finding.model_validate_json((published_folder() / FOLDER / f"{name}.json").read_bytes()).figures


def read_findings(leaderboard: Path) -> list[Finding]:
    found = []
    for path in sorted((leaderboard / FOLDER).glob("*.json")):
        try:
            found.append(Finding.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise UserError(f"{path} is damaged, or from a later rlzoo: {first_problem(error)}.") from None
    return found
