"""What an algorithm's files reach for, by their text. Python cannot be fenced in, so a maintainer reads them too."""

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import rlzoo

_ENGINE = {"api", "board", "cli", "cluster", "diagnosis", "engine", "files", "machine", "runs", "seeding", "tasks"}
_PUBLIC = (*(f"rlzoo.{name}." for name in rlzoo.__all__), "rlzoo.algorithms.", "rlzoo.objective.ratios.")
_HARMLESS = {
    *("__future__", "abc", "bisect", "cmath", "collections", "contextlib", "copy", "dataclasses", "decimal", "enum"),
    *("fractions", "functools", "heapq", "itertools", "json", "logging", "math", "numbers", "operator", "random", "re"),
    *("statistics", "string", "time", "typing", "warnings"),
}
_BUILTINS = {"__builtins__", "__import__", "compile", "delattr", "eval", "exec", "globals", "open", "setattr", "vars"}
_THROUGH_LIBRARIES = {"builtins", "ctypes", "gc", "importlib", "inspect", "load", "os", "save", "sys"}
_INSIDES = {
    *("__bases__", "__builtins__", "__closure__", "__code__", "__dict__", "__getattribute__", "__globals__", "__mro__"),
    *("__self__", "__setattr__", "__subclasses__", "__traceback__", "f_back", "f_globals", "f_locals", "gi_frame"),
}


class Reach(NamedTuple):
    place: str
    what: str

    @property
    def is_into_engine(self) -> bool:
        package, _, rest = self.what.partition(".")
        return package == "rlzoo" and rest.partition(".")[0] in _ENGINE

    def __str__(self) -> str:
        return f"{self.place}: {self.what} is outside the public interface"


def reaches(texts: Mapping[str, str]) -> Iterator[Reach]:
    """`texts` are by path. One that does not parse is passed over, since running it reports that."""
    for path, text in texts.items():
        try:
            nodes = list(ast.walk(ast.parse(text)))
        except SyntaxError:
            continue
        imported = {name: origin for node in nodes for name, origin, _ in _imports(node)}
        inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            for what in _outside(node, imported, node not in inner):
                yield Reach(f"{path}:{getattr(node, 'lineno', 1)}", what)


def unportable(texts: Mapping[str, str]) -> Iterator[str]:
    """PyTorch's square root of a float32 is not rounded alike by every maker's CPU."""
    for path, text in texts.items():
        for number, line in enumerate(text.splitlines(), 1):
            if re.search(r"(?<!math)\.r?sqrt_?\(|(?:\*\* ?|\.pow\()-?0?\.5\b", line) and "double" not in line:
                yield (
                    f"{path}:{number}: the square root of a tensor may differ in its last bit on another CPU, and the "
                    "run would then not verify. Write x.double().sqrt().float()."
                )


def _imports(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """The name that it binds, what that name stands for, and what it loads."""
    for alias in node.names if isinstance(node, ast.Import) else ():
        package = alias.name.partition(".")[0]
        yield alias.asname or package, alias.name if alias.asname else package, alias.name
    if isinstance(node, ast.ImportFrom):
        for alias in node.names:
            whole = f"{'.' * node.level}{node.module or ''}.{alias.name}"
            yield alias.asname or alias.name, whole, whole


def _dotted(node: ast.AST, imported: Mapping[str, str]) -> str | None:
    """The full name of something that is reached from an import."""
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value, imported)) and f"{owner}.{node.attr}"
    return imported.get(node.id) if isinstance(node, ast.Name) else None


def _is_allowed(name: str) -> bool:
    package, *rest = name.split(".")
    if _THROUGH_LIBRARIES.intersection(rest):
        return False
    if package == "rlzoo":
        return rest in ([], ["*"]) or f"{name}.".startswith(_PUBLIC)
    return package in _HARMLESS or package not in sys.stdlib_module_names


def _outside(node: ast.AST, imported: Mapping[str, str], is_whole: bool) -> Iterator[str]:
    yield from (loaded for _, _, loaded in _imports(node) if not _is_allowed(loaded))
    if isinstance(node, ast.Name) and node.id in _BUILTINS:
        yield node.id
    elif isinstance(node, ast.Attribute):
        name = _dotted(node, imported)
        if node.attr in _INSIDES:
            yield node.attr
        elif name and is_whole and not _is_allowed(name):
            yield name
        elif name and not isinstance(node.ctx, ast.Load):
            yield f"changing {name}"
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "getattr":
        yield from (f"getattr on {name}" for each in node.args[:1] if (name := _dotted(each, imported)))
