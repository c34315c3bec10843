"""Where a part's code comes from: `algorithms/`, another package's entry point, or a file."""

import hashlib
import inspect
import linecache
import pkgutil
import sys
import tokenize
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from rlzoo.errors import UserError, first_line, unknown
from rlzoo.objective.parts import Part

ENTRY_POINT_GROUP = "rlzoo.algorithms"


@dataclass(frozen=True)
class Source:
    name: str
    path: str
    text: str
    target: str | None = None
    """`module` or `module:Class` when it is installed. A file runs from `text`, wherever it travels."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def installed() -> dict[str, str]:
    """Each known name, with what to import for it."""
    folder = import_module("rlzoo.algorithms").__path__
    names = {
        module.name.replace("_", "-"): f"rlzoo.algorithms.{module.name}"
        for module in pkgutil.iter_modules(folder)
        if not module.name.startswith("_")
    }
    for name, target in _plugins():
        if names.setdefault(name, target) != target:
            raise UserError(f"{target} and {names[name]} both claim the algorithm name {name!r}. Rename one.")
    return dict(sorted(names.items()))


@cache
def _plugins() -> list[tuple[str, str]]:
    return [(point.name.lower().replace("_", "-"), point.value) for point in entry_points(group=ENTRY_POINT_GROUP)]


def find(name: str) -> Source:
    if name.endswith(".py"):
        path = Path(name).expanduser().resolve()
        return Source(path.stem, str(path), _read(path))
    known, key = installed(), name.lower().replace("_", "-")
    if key not in known:
        raise unknown("algorithm", name, known)
    try:
        module = find_spec(known[key].partition(":")[0])
    except ImportError:
        module = None
    if module is None or module.origin is None:
        raise UserError(f"The algorithm {name!r} is registered as {known[key]}, which cannot be imported.")
    return Source(key, module.origin, _read(Path(module.origin)), known[key])


def _read(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read the algorithm file {path}: {getattr(error, 'strerror', error)}.") from None


@cache
def part_class(source: Source) -> type[Part]:
    module_name, _, attribute = (source.target or "").partition(":")
    try:
        module = import_module(module_name) if module_name else _execute(source)
    except Exception as error:
        blame(error, [source])
        raise
    defined = [
        value
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Part)
        if (name == attribute if attribute else value.__module__ == module.__name__)
    ]
    leaves = [each for each in dict.fromkeys(defined) if not any(each in other.__mro__[1:] for other in defined)]
    if len(leaves) != 1:
        raise UserError(
            f"{source.path} must define one subclass of rlzoo.Objective or rlzoo.Correction, but has {len(leaves)}. "
            "`rlzoo new NAME` writes an example."
        )
    if missing := sorted(leaves[0].__abstractmethods__):
        raise UserError(f"{source.path}: {leaves[0].__name__} lacks the method {missing[0]}(self, batch).")
    return leaves[0]


def _execute(source: Source) -> ModuleType:
    module = ModuleType(f"rlzoo_file_{source.sha256[:16]}")
    module.__file__ = source.path
    # pydantic reads settings' help through these two, and the file may not exist on this machine.
    sys.modules[module.__name__] = module
    linecache.cache[source.path] = (len(source.text), None, source.text.splitlines(keepends=True), source.path)
    exec(compile(source.text, source.path, "exec"), vars(module))
    return module


def blame(error: Exception, sources: Iterable[Source]) -> None:
    """If the error passed through one of these files, raise a UserError that names the innermost line."""
    if isinstance(error, UserError | MemoryError) or "out of memory" in str(error).lower():
        return
    texts = {source.path: source.text.splitlines() for source in sources}
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    for path, line in reversed(places):
        if path in texts and line:
            code = "".join(texts[path][line - 1 : line]).strip()
            raise UserError(f"{path}:{line}: {type(error).__name__}: {first_line(error)}\n    {code}") from error
