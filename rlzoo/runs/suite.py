"""A suite fixes the model, data, optimiser, budget and seeds. Its tracks differ in sampler and optimiser."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from rlzoo.engine.settings import RunSettings, Workload
from rlzoo.errors import UserError, unknown
from rlzoo.files.text import lines, require_shallow, too_deep
from rlzoo.runs import migrate
from rlzoo.runs.references import References
from rlzoo.runs.tracks import About, SuiteTrack
from rlzoo.settings import flatten, parse_value
from rlzoo.tasks.settings import KNOWN

STANDARD = "standard"
CORE_ALGORITHMS = ("grpo", "dapo", "gspo", "gmpo", "tis", "icepop", "mis")
_MAX_BYTES = 2**20
_TASK_FILES = ("data", "test", "second_test", "reward", "environment")


class SuiteRecord(BaseModel):
    name: str
    version: int
    source: str
    """What `--suite` was given."""
    changes: tuple[str, ...] = ()
    """Settings that the command line changed, as `key=value`."""
    scoring: References
    length_factor: float
    tracks: dict[str, About] = {}

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"changes", "source", "tracks"})

    def current_tracks(self) -> dict[str, About]:
        """Scores are derived, so a built-in suite is judged as it is now. No other is opened: a record is data."""
        shipped = shipped_suite(self.source)
        now = {name: track.about for name, track in shipped.tracks.items()} if shipped else {}
        return now | {name: about for name, about in self.tracks.items() if name not in now}


class Suite(Workload):
    format: Literal[2] = 2
    """The version of this file format."""
    name: str
    """By default, the file's name."""
    version: int = Field(default=1, ge=1)
    """Raise it with any change that alters results."""
    description: str = ""
    """One line for `rlzoo list`."""
    algorithms: tuple[str, ...] = Field(default=CORE_ALGORITHMS, min_length=1)
    """What `rlzoo bench` runs when it is given none."""
    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(0, 1, 2), min_length=1)
    """Each algorithm runs once with each."""
    more_seeds: tuple[Annotated[int, Field(ge=0)], ...] = ()
    """Those that the board's leaders run too. A published row has all of them or none."""
    bounds_tuned_for: int | None = Field(default=None, ge=1)
    """The response limit that default bounds on per-response means suit. Without it they are not scaled."""
    objective: dict[str, str] = Field(default_factory=dict)
    """Defaults for each algorithm's `advantage` and `aggregation`, where a protocol fixes them. A spec overrides it."""
    tracks: dict[str, SuiteTrack] = Field(default={"exact": SuiteTrack()}, min_length=1)
    """The ways in which the sampler differs. `rlzoo train` takes the first by default."""
    scoring: References = References()
    differences: dict[str, str] = Field(default_factory=dict)
    """By algorithm, how it differs here from its paper. The site shows it with the entry."""
    published_as: dict[str, str] = Field(default_factory=dict)
    """By algorithm, the nearest method in the set-up that a track `copies`, unless that has the very same spec."""

    _source: str = ""
    _changes: tuple[str, ...] = ()
    _own_test: str = ""

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice, which would count one run as two")
        if bad := [name for name in self.tracks if not re.fullmatch(r"\w[\w.-]{0,63}", name)]:
            raise ValueError(f"the track {bad[0]!r} names a folder, so use only letters, digits, '.', '-' and '_'")
        for track in self.tracks:
            self.run_settings(track, 0)
        return self

    @property
    def conditions(self) -> list[str]:
        """The tracks that count in the score, and that run when none is named."""
        return [name for name, track in self.tracks.items() if track.scored] or list(self.tracks)

    @property
    def length_factor(self) -> float:
        """A mean over n tokens spreads as 1 / sqrt(n)."""
        return math.sqrt(self.bounds_tuned_for / self.rollout.max_tokens) if self.bounds_tuned_for else 1.0

    def run_settings(self, track: str, seed: int) -> RunSettings:
        if track not in self.tracks:
            raise unknown(f"track of the suite {self.name}:", track, self.tracks)
        own = self.tracks[track]
        values = {name: getattr(self, name) for name in Workload.model_fields}
        for table in ("optimiser", "rollout", "vllm"):
            values[table] = _merged(values[table].model_dump(), getattr(own, table))
        values["steps"], every = (math.ceil(each * own.step_share) for each in (self.steps, self.evaluation.every))
        values["evaluation"] = self.evaluation.model_copy(update={"every": every})
        return RunSettings.parse(values | {"sampler": own.sampler, "seed": seed}, f"The track {track}")

    def made_from(self, source: str, changes: Sequence[str], own_test: str | None = None) -> Self:
        self._source, self._changes = source, tuple(changes)
        self._own_test = (self.task.test or "") if own_test is None else own_test
        return self

    def test_label(self, name: str) -> str:
        """Problems that stand in for a known test set never pass for it."""
        known = KNOWN.get(self._own_test.lower(), ("", "", name))[2]
        return name if known == name else f"{name} in place of {known}"

    def record(self) -> SuiteRecord:
        return SuiteRecord(
            name=self.name,
            version=self.version,
            source=self._source or self.name,
            changes=self._changes,
            scoring=self.scoring,
            length_factor=self.length_factor,
            tracks={name: track.about for name, track in self.tracks.items()},
        )


@cache
def _shipped_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("rlzoo.suites"))).rglob("*.toml"))}


def listed_suites() -> list[str]:
    """Those in retired/ still run by name, so that stored runs and users' suites keep their meaning."""
    return sorted(name for name, path in _shipped_files().items() if path.parent.name != "retired")


@cache
def shipped_suite(source: str) -> Suite | None:
    return load_suite(source) if source.lower() in _shipped_files() else None


def load_suite(source: str, changes: Sequence[str] = ()) -> Suite:
    """`source` is a name or a TOML file. Each of `changes` is `key=value`, as in `rollout.prompts=4`."""
    return changed_suite(Suite.parse(migrate.suite(_read(source, ())), source).made_from(source, ()), changes)


def changed_suite(suite: Suite, changes: Sequence[str]) -> Suite:
    """Its record lists the changes that have an effect, after any that it had before."""
    values, original = suite.model_dump(mode="json", exclude_unset=True), flatten(suite.model_dump(mode="json"))
    effective: dict[str, str] = {}
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise UserError(f"Write a change as key=value, as in rollout.prompts=4, not {change!r}.")
        key, before = key.strip().lower(), original.get(key.strip().lower())
        value: Any = text if isinstance(before, str) and text.lower() != "none" else parse_value(text)
        if isinstance(before, list) and not isinstance(value, list):
            value = [parse_value(item) for item in text.strip("[]").split(",")]
        effective.pop(key, None)
        if key not in original or value != before:
            effective[key] = text
        for name in reversed(key.split(".")):
            value = {name: value}
        values = _merged(values, value)
    changed = Suite.parse(values, suite._source) if changes else suite
    for key, text in effective.items():
        if key.partition(".")[0] in changed.engine.unused_tables - {"cluster"}:
            raise UserError(
                f"{key}={text} would have no effect: set engine.sampler=vllm or engine.learner=megatron too."
            )
    earlier = [change for change in suite._changes if change.partition("=")[0] not in effective]
    return changed.made_from(suite._source, [*earlier, *map("=".join, effective.items())], suite._own_test)


def _read(source: str, extending: tuple[Path, ...]) -> dict[str, Any]:
    builtin = _shipped_files()
    path = builtin.get(source.lower()) or Path(source).expanduser()
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise UserError(f"{unknown('suite', source, listed_suites())} The path of a TOML file works too.")
    if path.resolve() in extending:
        raise UserError(f"{path} extends itself.")
    text = "".join(lines(path, _MAX_BYTES))
    try:
        parsed = tomllib.loads(text)
    except RecursionError:
        raise too_deep(str(path)) from None
    except tomllib.TOMLDecodeError as error:
        hint = "Decimals take a point, text takes quotes, and a title needs a # before it."
        raise UserError(f"{path} is not valid TOML: {error}. {hint}") from None
    if not parsed:
        raise UserError(f"{path} holds no settings.")
    require_shallow(parsed, str(path))
    values: dict[str, Any] = {"name": path.stem} | _lower_keys(parsed, path)
    if isinstance(values.get("format"), int) and values["format"] > migrate.SUITE_FORMAT:
        newest = migrate.SUITE_FORMAT
        raise UserError(f"{path} has format {values['format']}, but this rlzoo reads up to {newest}. Upgrade rlzoo.")
    for table, key in (("model", "source"), *(("task", key) for key in _TASK_FILES)):
        # A path in a suite file is relative to that file.
        named = values[table].get(key) if isinstance(values.get(table), dict) else None
        if (
            isinstance(named, str)
            and not re.fullmatch(r"(start|wordy)(-\w+)?", named)
            and (path.parent / named).exists()
        ):
            values[table][key] = str(path.parent / named)
    if (parent := values.pop("extends", None)) is None:
        return values
    parent = migrate.suite_parent(values, str(parent))
    parent = parent if parent.lower() in builtin else str(path.parent / parent)
    inherited = _read(parent, (*extending, path.resolve()))
    replaced = {"tracks", "axes"} if "tracks" in values else values.keys() & {"axes"}
    return _merged({key: value for key, value in inherited.items() if key not in replaced}, values)


def _lower_keys(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    lowered = {
        key.lower(): _lower_keys(value, path) if isinstance(value, dict) else value for key, value in table.items()
    }
    if len(lowered) < len(table):
        raise UserError(f"{path}: two of {', '.join(table)} differ only in letter case. Keep one.")
    return lowered


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = {
        key: _merged(base[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return {**base, **over, **both}
