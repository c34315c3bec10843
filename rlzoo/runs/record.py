"""run.json: all that is needed to repeat a run, and to know which runs may be compared."""

import hashlib
import json
import shlex
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from rlzoo.engine.settings import RunSettings
from rlzoo.errors import UserError, first_problem
from rlzoo.files.tolerance import same_behaviour
from rlzoo.machine import PORTABLE
from rlzoo.runs import migrate
from rlzoo.runs.suite import SuiteRecord
from rlzoo.settings import differences

_PARTLY_OUTSIDE = ("task", "engine", "cluster", "vllm", "megatron")

Status = Literal["running", "interrupted", "failed", "collapsed", "finished"]
"""`collapsed` is a run that a collapse ended early. `failed` is an error, which says nothing of stability."""


class AlgorithmRecord(BaseModel):
    name: str
    settings: dict[str, Any]
    parts: tuple[str, ...]
    files: dict[str, str] = {}
    """The source of each part that came from a user's file."""
    behaviour: tuple[float | None, ...] = ()
    """What it made of fixed inputs when the run began."""
    helpers: dict[str, str] | None = None
    """The source of the user's modules that those files import. None in format 1, which did not look."""
    control: bool = False
    developed_on: str = ""
    """The suite whose results shaped it, if any did."""
    failed_rules: tuple[str, ...] = ()
    """The rules of `rlzoo check` that it failed when the run began."""
    pinned: dict[str, Any] = {}
    """Settings that were defaults when it ran, and are no longer."""

    @property
    def spec(self) -> str:
        """What builds the same algorithm today."""
        added = [f"{key}={value}" for key, value in self.pinned.items()]
        return self.name + ("," if "=" in self.name else ":") + ",".join(added) if added else self.name

    def acts_like(self, other: Self) -> bool:
        """Whether only the text of installed code differs, as after an upgrade that edits a comment."""
        helpers = self.helpers is None or other.helpers is None or self.helpers == other.helpers
        known = bool(self.behaviour) and same_behaviour(self.behaviour, other.behaviour)
        return self.files == other.files and helpers and known


class Parent(BaseModel):
    """The run that a fork came from."""

    folder: str
    step: int
    algorithm: str
    track: str
    seed: int
    identity: str

    @classmethod
    def of(cls, record: "Record", folder: Path, step: int) -> Self:
        # Without the steps, since the parent may be extended; without the seed, so that forks of seeds share a table.
        made_of = {key: value for key, value in record.identity().items() if key not in ("steps", "seed")}
        made_of = migrate.parent_identity(made_of, record.settings, record.retired)
        identity = hashlib.sha256(json.dumps(made_of, sort_keys=True).encode()).hexdigest()[:16]
        return cls(
            folder=str(folder),
            step=step,
            algorithm=record.algorithm.name,
            track=record.track,
            identity=identity,
            seed=record.settings.seed,
        )


class Hashes(BaseModel):
    weights: str
    data: str
    algorithm: str


class Record(BaseModel):
    format: int = migrate.RECORD_FORMAT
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
    parent: Parent | None = None
    retired: dict[str, Any] = {}
    """What an earlier format held, and today's has no place for."""

    @property
    def is_over(self) -> bool:
        return self.status in ("finished", "collapsed")

    @property
    def is_portable(self) -> bool:
        """Whether it really ran so that another machine can repeat it. Up to format 2, only the setting says."""
        return self.settings.engine.portable and self.hardware.get("arithmetic", PORTABLE) == PORTABLE

    def command(self, seeds: list[int], out: str = "runs/again") -> str:
        """The command that repeats this run with these seeds."""
        words = ["rlzoo", "bench", self.algorithm.spec, "--suite", self.suite.source, "--tracks", self.track]
        words += ["--seeds", *map(str, seeds or [self.settings.seed])]
        if self.parent:
            origin = ["--from", f"{self.parent.folder}@{self.parent.step}", "--suite", self.suite.source]
            words = [
                "rlzoo",
                "train",
                self.algorithm.spec,
                *origin,
                "--track",
                self.track,
                "--seed",
                str(self.settings.seed),
            ]
        words += ["--set", *self.suite.changes] if self.suite.changes else []
        return shlex.join([*words, "--out", out])

    def conditions(self) -> dict[str, Any]:
        """What must be equal for runs to share a table. Files count by their hashes, not their paths."""
        ignored: Any = {
            "seed": True,
            "model": {"source"},
            "evaluation": {"base_every"},
            **{table: getattr(self.settings, table).outside_identity for table in _PARTLY_OUTSIDE},
        } | dict.fromkeys(self.settings.engine.unused_tables, True)
        return {
            "suite": self.suite.identity(),
            "start weights": self.hashes.weights[:16],
            "problems": self.hashes.data[:16],
            **self.settings.model_dump(mode="json", exclude=ignored),
            **({"forked from": self.parent.model_dump(exclude={"folder", "seed"})} if self.parent else {}),
        }

    def entry(self) -> dict[str, Any]:
        """What must be equal too for runs to share a row."""
        return {"algorithm": self.algorithm.settings, "algorithm source": self.hashes.algorithm[:16]}

    def identity(self) -> dict[str, Any]:
        """What must be equal for one run to continue another."""
        named = {"track": self.track, "seed": self.settings.seed, "algorithm parts": "+".join(self.algorithm.parts)}
        return self.conditions() | self.entry() | named | ({"parent's seed": self.parent.seed} if self.parent else {})

    def entry_changes(self, other: Self) -> list[str]:
        """What keeps the other run from sharing this one's row."""
        excused = {"algorithm source": None} if self.algorithm.acts_like(other.algorithm) else {}
        return differences(self.entry() | excused, other.entry() | excused)

    def obstacles_to(self, wanted: Self) -> list[str]:
        """What keeps `wanted` from resuming this run, or from extending it."""
        excused = dict.fromkeys([*self.entry(), *(["steps"] if wanted.settings.steps > self.settings.steps else [])])
        changed = self.entry_changes(wanted) + differences(self.identity() | excused, wanted.identity() | excused)
        if self.hashes.data != wanted.hashes.data:
            # Two hashes do not say what to undo.
            tasks = [{"task": each.settings.task.model_dump()} for each in (self, wanted)]
            changed += [change for change in differences(*tasks) if change not in changed]
            if "grader" in wanted.versions.keys() - self.versions.keys():
                changed.append("if the problems have a column of choices, --choices-column none poses them as before")
        return changed


def require_format(stored: Any, place: Path | str, newest: int) -> int:
    """The format version of a stored JSON object, which must be one that this rlzoo reads."""
    version = stored.get("format") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise UserError(f"{place} is not a record of rlzoo: it has no format version.")
    if version > newest:
        raise UserError(f"{place} has format {version}, but this rlzoo reads up to {newest}. Upgrade rlzoo.")
    return version


def parse_record(stored: Any, place: Path | str) -> Record:
    require_format(stored, place, migrate.RECORD_FORMAT)
    try:
        return Record.model_validate(migrate.record(stored))
    except ValidationError as error:
        raise UserError(f"{place} is damaged: {first_problem(error)}.") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{place} is damaged: it lacks a part of its format ({error}).") from None


def parse_json(text: bytes, place: Path | str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place} is damaged: it is not valid JSON ({error}).") from None
