"""run.json: all that is needed to repeat a run, and to know which runs may be compared."""

import json
import shlex
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from rlzoo.config.run import RunSettings
from rlzoo.config.suite import SuiteRecord
from rlzoo.errors import UserError

FORMAT = 1

Status = Literal["running", "interrupted", "failed", "collapsed", "finished"]
"""`collapsed` is a run that went non-finite. `failed` is an error, which says nothing of stability."""


class AlgorithmRecord(BaseModel):
    name: str
    settings: dict[str, Any]
    parts: tuple[str, ...]
    files: dict[str, str] = {}
    """The source of each part that came from a user's file."""
    behaviour: tuple[float | None, ...] = ()
    """What it made of fixed inputs when the run began."""


class Hashes(BaseModel):
    weights: str
    data: str
    algorithm: str


class Record(BaseModel):
    format: int = FORMAT
    status: Status = "running"
    error: str | None = None
    algorithm: AlgorithmRecord
    suite: SuiteRecord
    track: str
    settings: RunSettings
    test_set: str
    second_test_set: str | None = None
    hashes: Hashes
    versions: dict[str, str]
    hardware: dict[str, str | int]
    implementation: str = ""
    """`compiled`, `pytorch` or `transformers`; on a cluster, each side and its device."""
    notes: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def is_over(self) -> bool:
        return self.status in ("finished", "collapsed")

    def command(self, seeds: list[int]) -> str:
        """The command that repeats this run with these seeds."""
        words = ["rlzoo", "bench", self.algorithm.name, "--suite", self.suite.source, "--tracks", self.track]
        words += ["--seeds", *map(str, seeds or [self.settings.seed])]
        words += ["--set", *self.suite.changes] if self.suite.changes else []
        return shlex.join([*words, "--out", "runs/again"])

    def conditions(self) -> dict[str, Any]:
        """What must be equal for runs to share a table. Files count by their hashes, not their paths."""
        ignored: Any = {
            "seed": True,
            "model": {"source"},
            "task": self.settings.task.outside_identity,
            "engine": {"checkpoint_seconds"},
            "cluster": self.settings.cluster.outside_identity,
        } | dict.fromkeys(self.settings.engine.unused_tables, True)
        return {
            "suite": self.suite.model_dump(mode="json", exclude={"changes", "source", "tuned_to_show"}),
            "start weights": self.hashes.weights[:16],
            "problems": self.hashes.data[:16],
            **self.settings.model_dump(mode="json", exclude=ignored),
        }

    def entry(self) -> dict[str, Any]:
        """What must be equal too for runs to share a row."""
        return {"algorithm": self.algorithm.settings, "algorithm source": self.hashes.algorithm[:16]}

    def identity(self) -> dict[str, Any]:
        """What must be equal for one run to continue another."""
        named = {"track": self.track, "seed": self.settings.seed, "algorithm parts": "+".join(self.algorithm.parts)}
        return self.conditions() | self.entry() | named


def parse_record(stored: Any, place: Path | str) -> Record:
    version = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{place} has format {version}, but this rlzoo reads up to {FORMAT}. Upgrade rlzoo.")
    if version != FORMAT:
        raise UserError(f"{place} is not a record of rlzoo: it has no format version.")
    try:
        return Record.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{place} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None


def parse_json(text: bytes, place: Path | str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place} is damaged: it is not valid JSON ({error}).") from None
