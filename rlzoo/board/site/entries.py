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

from rlzoo.board.site.content import Content, slug
from rlzoo.board.table import Table
from rlzoo.errors import UserError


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
    url: str = ""

    @property
    def paper_address(self) -> str | None:
        found = re.search(r"arXiv (\d{4}\.\d{4,5})", self.paper)
        return f"https://arxiv.org/abs/{found[1]}" if found else self.url if self.url.startswith("https://") else None


@dataclass(frozen=True)
class Entry:
    label: str
    parts: list[PartText]
    control: bool
    settings: dict[str, Any]
    """As it ran. Without any run, those that the front page's suite would use."""
    widened: dict[str, Any]
    """The unscaled default of each setting that was widened."""
    length_factor: float
    command: str
    runs: Table
    differences: Sequence[str] = ()
    """How it differs from its papers, on the front page's suite."""
    developed_on: str = ""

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
    from rlzoo.board.zoo import setting_help
    from rlzoo.objective import parts
    from rlzoo.objective.sources import find, installed, part_class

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
        kind.url,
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


def track_command(runs: Table) -> str:
    """For one entry on one track."""
    return runs[0].record.command(runs.seeds, f"runs/again/{slug(runs[0].algorithm)}/{slug(runs[0].track)}")


def _command(content: Content, label: str) -> str:
    """For all of the entry's runs in the overall score. Without any, for the whole suite."""
    suite, standing = content.record.suite, content.overall.get(label)
    if standing and standing.runs[0].record.parent:
        return track_command(standing.runs)
    words = ["rlzoo", "bench", standing.runs[0].record.algorithm.spec if standing else label, "--suite", suite.source]
    if standing:
        words += ["--tracks", *standing.runs.by_track, "--seeds", *map(str, standing.runs.seeds)]
    words += ["--set", *suite.changes] if suite.changes else []
    return shlex.join([*words, "--out", f"runs/again/{slug(label)}/all" if standing else f"runs/{slug(label)}"])


def _differences(content: Content, label: str, parts: Sequence[PartText]) -> list[str]:
    """A part's note is about that part alone, and would mislead for a combination."""
    name, noted = label.partition(":")[0], content.suite.differences if content.suite else {}
    return [noted[name]] if name in noted and name in {each.name for each in parts} else []


def entries(content: Content) -> dict[str, Entry]:
    """Those with runs, those that the suite lists, and the rest of the zoo."""
    from rlzoo.objective.sources import installed
    from rlzoo.objective.spec import algorithm, widened

    part, found = cache(_installed_part), {}
    zoo = [name for name, target in installed().items() if target.startswith("rlzoo.algorithms.")]
    for label in sorted({*content.table.by_algorithm, *content.not_run, *zoo}):
        if runs := content.table.by_algorithm.get(label, Table()):
            stored, factor = runs[0].record.algorithm, runs[0].record.suite.length_factor
            name, control, origin, settings = stored.name, stored.control, stored.developed_on, stored.settings
            parts = [_users_part(n, stored.files[n]) if n in stored.files else part(n) for n in stored.parts]
        else:
            try:
                built = widened(algorithm(label), factor := content.record.suite.length_factor)
            except UserError:
                continue  # someone's unfinished file in algorithms/ must not cost them the pages
            name, control, origin, settings = label, built.is_control, built.developed_on, built.settings
            parts = [part(each) for each in built.parts]
        scaled, command = _widened(name, parts, settings, factor), _command(content, label)
        differences = _differences(content, label, parts)
        found[label] = Entry(label, parts, control, settings, scaled, factor, command, runs, differences, origin)
    return found
