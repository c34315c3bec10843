"""What an algorithm's page says beside its results: its parts, their source, its settings and its commands."""

import ast
import inspect
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from rlzoo.errors import UserError
from rlzoo.report.site.content import Content, slug
from rlzoo.scoring.leaderboard import Board, Row


@dataclass(frozen=True)
class PartText:
    name: str
    summary: str = ""
    notes: str = ""
    paper: str = ""
    formula: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    """Its own file, and then the classes that it builds on."""
    help: dict[str, str] = field(default_factory=dict)
    length_scaled: dict[str, Any] = field(default_factory=dict)
    """The unscaled default of each setting that a suite widens."""

    @property
    def paper_address(self) -> str | None:
        found = re.search(r"arXiv (\d{4}\.\d{4,5})", self.paper)
        return found and f"https://arxiv.org/abs/{found[1]}"


@dataclass(frozen=True)
class Entry:
    label: str
    parts: list[PartText]
    control: bool
    settings: dict[str, dict[str, Any]]
    """By the suite that ran them. Without any run, those that the front page's suite would use."""
    widened: dict[str, Any]
    """The unscaled default of each setting that was widened."""
    length_factor: float
    command: str
    rows: Sequence[tuple[Board, Row]] = ()
    differences: Sequence[str] = ()
    """How it differs from its papers, on the front page's suite."""
    developed_on: str = ""

    def widening(self, suite: str | None = None) -> float | None:
        """The factor on its bounds, if any: in that suite's runs, and by default on its own page."""
        record = next((row.record for _, row in self.rows if row.record.suite.name == suite), None)
        if record is None:
            return self.length_factor if self.widened else None
        factor = record.suite.length_factor
        return factor if _widened(record.algorithm.name, self.parts, record.algorithm.settings, factor) else None

    @property
    def named_parts(self) -> list[PartText]:
        """Without the objective that a correction runs on when it stands alone."""
        names = re.split(r"[+:]", self.label.lower().replace("_", "-"))
        return [part for part in self.parts if part.name in names] or self.parts

    @property
    def summary(self) -> str:
        typed = ", ".join(re.findall(r"\w+=[^,+:]+", self.label))
        return " ".join(part.summary for part in self.named_parts) + f" This entry sets {typed}." * bool(typed)


@cache
def _class_source(kind: type) -> str:
    return inspect.getsource(kind)


def _installed_part(name: str) -> PartText:
    # Here, since they load torch.
    from rlzoo.objective import parts
    from rlzoo.objective.sources import find, installed, part_class
    from rlzoo.report.zoo import setting_help

    missing = PartText(name, "Its code is not installed here.")
    if name not in installed():
        return missing  # a stored name is never taken for a path, since making a page must not run a file
    try:
        kind = part_class(source := find(name))
    except UserError:
        return missing
    summary, _, notes = inspect.cleandoc(kind.__doc__ or "").partition("\n")
    bases = [each for each in kind.__mro__[1:] if issubclass(each, parts.Part) and each.__module__ != parts.__name__]
    return PartText(
        name,
        summary,
        notes.strip(),
        kind.paper,
        kind.formula,
        {f"{kind.__module__.rpartition('.')[2]}.py": source.text}
        | {f"{each.__name__}, which it builds on": _class_source(each) for each in bases},
        setting_help(kind),
        {setting: kind.model_fields[setting].default for setting in kind.length_scaled},
    )


def _users_part(name: str, text: str) -> PartText:
    """From the source that the run stored, which is read and never run."""
    written: dict[str, str] = {}
    with suppress(SyntaxError, ValueError):
        for kind in (node for node in ast.parse(text).body if isinstance(node, ast.ClassDef)):
            written["doc"] = ast.get_docstring(kind) or ""
            for line in kind.body:
                match line:
                    case ast.Assign(targets=[ast.Name(id=key)], value=ast.Constant(value=str(value))):
                        written[key] = value
    summary, _, notes = written.get("doc", "").partition("\n")
    return PartText(name, summary, notes.strip(), written.get("paper", ""), written.get("formula", ""), {name: text})


def _widened(name: str, parts: Sequence[PartText], settings: dict[str, Any], factor: float) -> dict[str, Any]:
    typed = re.findall(r"(\w+)\s*=", name)
    return {
        setting: default
        for part in parts
        for setting, default in part.length_scaled.items()
        if factor != 1 and setting not in typed and settings.get(setting, default) != default
    }


def track_command(board: Board, row: Row) -> str:
    return row.record.command(sorted(row.runs), f"runs/again/{slug(row.label)}/{slug(board.title)}")


def _command(content: Content, label: str, spec: str, rows: Sequence[tuple[Board, Row]]) -> str:
    """For all of the entry's rows on the front page's suite. Without any, for the whole suite."""
    suite = content.front[0].record.suite
    own = [row for _, row in rows if row.record.suite == suite and not row.record.parent]
    if rows and not own and not content.ladder:
        return track_command(*rows[0])
    tracks = {row.record.track for row in own}
    whole = not own or (suite.axes and all(rung in tracks for rungs in suite.axes.values() for rung in rungs))
    seeds = sorted({seed for row in own for seed in row.runs})
    words = ["rlzoo", "bench", own[0].record.algorithm.spec if own else spec, "--suite", suite.source]
    words += [] if whole else ["--tracks", *dict.fromkeys(row.record.track for row in own)]
    words += ["--seeds", *map(str, seeds)] if seeds else []
    words += ["--set", *suite.changes] if suite.changes else []
    return shlex.join([*words, "--out", f"runs/{'again/' * bool(own)}{slug(label)}{'/all' * bool(own)}"])


def entries(content: Content) -> dict[str, Entry]:
    """Those with runs, those that the suite lists, and the rest of the zoo."""
    from rlzoo.objective.sources import installed
    from rlzoo.objective.spec import algorithm, widened

    part, found = cache(_installed_part), {}
    zoo = [name for name, target in installed().items() if target.startswith("rlzoo.algorithms.")]
    for label in sorted({*content.rows, *content.not_run, *zoo}):
        if rows := content.rows.get(label, []):
            stored, factor = rows[0][1].record.algorithm, rows[0][1].record.suite.length_factor
            name, control, origin = stored.name, stored.control, stored.developed_on
            parts = [_users_part(n, stored.files[n]) if n in stored.files else part(n) for n in stored.parts]
            settings: dict[str, dict[str, Any]] = {}
            for _, row in rows:
                if row.record.algorithm.settings not in settings.values():
                    settings.setdefault(f"As run on {row.record.suite.name}", row.record.algorithm.settings)
        else:
            suite = content.front[0].record.suite
            try:
                built = widened(algorithm(label), factor := suite.length_factor)
            except UserError:
                continue  # someone's unfinished file in algorithms/ must not cost them the pages
            name, control, origin = label, built.is_control, built.developed_on
            parts = [part(each) for each in built.parts]
            settings = {f"Would run on {suite.name}": built.settings}
        scaled = _widened(name, parts, next(iter(settings.values())), factor)
        command = _command(content, label, name, rows)
        noted = content.suite.differences if content.suite else {}
        differences = [f"{each.name}: {noted[each.name]}" for each in parts if each.name in noted]
        found[label] = Entry(label, parts, control, settings, scaled, factor, command, rows, differences, origin)
    return found
