"""What each algorithm says of itself, for `rlzoo list` and the zoo's page."""

import inspect
from typing import Any

from rlzoo.board.templates import render
from rlzoo.objective.parts import Correction, Objective, Part, RateRule
from rlzoo.objective.spec import catalogue


def setting_help(kind: type[Part]) -> dict[str, str]:
    """A subclass that only changes a default keeps its parent's help."""
    parents = [parent for parent in reversed(kind.__mro__) if issubclass(parent, Part)]
    return {
        name: field.description
        for parent in parents
        for name, field in parent.model_fields.items()
        if field.description
    }


def _kind_in_words(kind: type[Part]) -> str:
    words = "objective"
    if issubclass(kind, Correction | RateRule):
        words = f"{'correction' if issubclass(kind, Correction) else 'rate rule'}, on {kind.base}"
    return f"control: {words}" if kind.control else words


def describe_zoo() -> list[dict[str, Any]]:
    described = []
    for name, kind in catalogue().items():
        summary, _, notes = inspect.cleandoc(kind.__doc__ or "").partition("\n")
        described.append(
            {
                "name": name,
                "kind": _kind_in_words(kind),
                "control": kind.control,
                "paper": kind.paper,
                "summary": summary,
                "notes": notes.strip(),
                "formula": kind.formula,
                "settings": {
                    key: field.default if not field.is_required() else None for key, field in kind.model_fields.items()
                },
                "help": setting_help(kind),
            }
        )
    return sorted(described, key=lambda each: (each["control"], each["kind"] != "objective", "rate" in each["kind"]))


def zoo_page() -> str:
    common = {name: field.default for name, field in Objective.model_fields.items()}
    return render("zoo.md.jinja", algorithms=describe_zoo(), common=common, common_help=setting_help(Objective))
