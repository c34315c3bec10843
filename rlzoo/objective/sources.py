"""Where a part's code comes from: `algorithms/`, another package's entry point, or a file."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from rlzoo.errors import UserCodeError, UserError, unknown
from rlzoo.files.user_code import digest, execute, guarded, helpers_of, read_code
from rlzoo.objective.parts import Part
from rlzoo.objective.reach import reaches
from rlzoo.objective.traces import traces_undone

ENTRY_POINT_GROUP = "rlzoo.algorithms"


@dataclass(frozen=True)
class Source:
    name: str
    path: str
    text: str
    target: str | None = None
    """`module` or `module:Class` when it is installed. A file runs from `text`, wherever it travels."""
    helpers: tuple[tuple[str, str], ...] = ()
    """The path and text of each of the user's own modules that a file imports."""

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
        text = read_code(path, "algorithm")
        return Source(path.stem, str(path), text, helpers=tuple(helpers_of(path, text).items()))
    known, key = installed(), name.lower().replace("_", "-")
    if key not in known:
        raise unknown("algorithm", name, known)
    try:
        module = find_spec(known[key].partition(":")[0])
    except ImportError:
        module = None
    if module is None or module.origin is None:
        raise UserError(f"The algorithm {name!r} is registered as {known[key]}, which cannot be imported.")
    return Source(key, module.origin, read_code(Path(module.origin), "algorithm"), known[key])


@cache
def part_class(source: Source) -> type[Part]:
    module_name, _, attribute = (source.target or "").partition(":")
    if reach := next((each for each in reaches(texts_of([source])) if each.is_into_engine), None):
        raise UserCodeError(f"{reach}, so the file was not run. An algorithm uses only the names of `import rlzoo`.")
    with traces_undone() as changed, guarded(texts_of([source])):
        module = import_module(module_name) if module_name else execute(source.path, source.text, dict(source.helpers))
    if changed:
        del sys.modules[module.__name__]
        raise UserCodeError(
            f"{source.path} changes {changed[0]} as it loads, and other runs rely on that. Remove this."
        )
    defined = [
        value
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Part)
        if (name == attribute if attribute else value.__module__ == module.__name__)
    ]
    leaves = [each for each in dict.fromkeys(defined) if not any(each in other.__mro__[1:] for other in defined)]
    if len(leaves) != 1:
        raise UserError(
            f"{source.path} must define one subclass of rlzoo.Objective, Correction or RateRule, "
            f"but has {len(leaves)}. `rlzoo new NAME` writes an example."
        )
    if missing := sorted(leaves[0].__abstractmethods__):
        raise UserError(f"{source.path}: {leaves[0].__name__} lacks the method {missing[0]}(self, batch).")
    return leaves[0]


def texts_of(sources: Iterable[Source]) -> dict[str, str]:
    return {path: text for source in sources for path, text in ((source.path, source.text), *source.helpers)}


def source_hash(sources: Iterable[Source]) -> str:
    """Of each part's text, the user's modules that it imports, and the files of its base classes."""
    texts = []
    for source in sources:
        bases = [each for each in part_class(source).__mro__[1:] if issubclass(each, Part)]
        files = {getattr(sys.modules.get(each.__module__), "__file__", None) or "" for each in bases}
        others = {path for path in files - {"", source.path} if Path(path).parent != Path(__file__).parent}
        inherited = sorted(read_code(Path(path), "imported") for path in others - dict(source.helpers).keys())
        texts += [source.text, *(text for _, text in source.helpers), *inherited]
    return digest("".join(map(digest, texts)))
