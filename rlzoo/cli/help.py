"""A command's help, from the fields and docstrings of its options."""

import ast
import inspect
import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import Field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

_COLUMN = 26
_VALUES = {
    **{"set": "KEY=VALUE", "column": "SIGNAL=KEY", "grid": "KEY=V1,V2", "template": "KEY=VALUE,...", "out": "DIR"},
    **{"fork": "RUN[@STEP]", "reward": "FILE", "ray_address": "ADDRESS", "instruction": "TEXT", "entries": "A B [DIR]"},
    **dict.fromkeys(("table", "figure"), "FILE"),
}
_FLAGS = {"fork": "from"}


def _docstrings(owner: type) -> Iterator[tuple[str, str]]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    for one, after in pairwise(getattr(definition, "body", ())):
        if isinstance(one, ast.AnnAssign) and isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant):
            yield ast.unparse(one.target), " ".join(str(after.value.value).split())


def _kinds(annotation: Any) -> list[Any]:
    """The annotation, and all that is nested in it."""
    nested = () if get_origin(annotation) is Literal else get_args(annotation)
    return [annotation, *(kind for each in nested for kind in _kinds(each))]


def _value(field: Field[Any]) -> str:
    kinds = _kinds(field.type)
    choices = next(("|".join(get_args(kind)) for kind in kinds if get_origin(kind) is Literal), None)
    several = any(get_origin(kind) is tuple for kind in kinds)
    word = field.name.rpartition("_")[2].removesuffix("s" * several).upper()
    plain = (
        "N"
        if int in kinds
        else "X"
        if float in kinds
        else "PATH"
        if Path in kinds and not _is_positional(field)
        else word
    )
    return (_VALUES.get(field.name) or choices or plain) + "..." * several


def _is_positional(field: Field[Any]) -> bool:
    return "Positional" in repr(field.type)


def help_text(command: str, options: type) -> str:
    width = min(shutil.get_terminal_size().columns, 110)
    owners = [owner for owner in options.__mro__ if "__dataclass_fields__" in vars(owner)]
    described = {name: text for owner in reversed(owners) for name, text in _docstrings(owner)}
    own = vars(options).get("__annotations__", {})

    def line(field: Field[Any]) -> str:
        flag = "" if _is_positional(field) else f"--{_FLAGS.get(field.name, field.name).replace('_', '-')}"
        left = f"  {flag if field.type is bool else f'{flag} {_value(field)}'.strip()}"
        usual = field.default is not False and field.default not in (None, (), "")
        text = described.get(field.name, "") + (f" Default: {field.default}." if usual else "")
        wrapped = textwrap.fill(
            text, width, initial_indent=" " * _COLUMN, subsequent_indent=" " * _COLUMN, break_on_hyphens=False
        )
        return left + wrapped[len(left) :] if len(left) < _COLUMN - 1 else f"{left}\n{wrapped}"

    positional = [field for field in fields(options) if _is_positional(field)]
    flags = [field for field in fields(options) if not _is_positional(field)]
    sections = {
        "Arguments": positional,
        "Options": [field for field in flags if field.name in own],
        "Shared options": [field for field in reversed(flags) if field.name not in own],
    }
    summary, _, example = inspect.cleandoc(options.__doc__ or "").partition("Example:")
    usage = " ".join(["usage: rlzoo", command, *(f"[{_value(field)}]" for field in positional), "[options]"])
    parts = [usage, textwrap.fill(" ".join(summary.split()), width), f"Example:\n  {example.strip()}"]
    return "\n\n".join(
        [*parts, *(f"{title}:\n" + "\n".join(map(line, each)) for title, each in sections.items() if each)]
    )
