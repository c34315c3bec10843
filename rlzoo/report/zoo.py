"""What each algorithm says of itself, for `rlzoo list` and the zoo's page."""

import inspect
from typing import Any

from rlzoo.objective.parts import Correction, Objective, Part
from rlzoo.objective.spec import catalogue
from rlzoo.report.templates import render


def setting_help(kind: type[Part]) -> dict[str, str]:
    """A subclass that only changes a default keeps its parent's help."""
    parents = [parent for parent in reversed(kind.__mro__) if issubclass(parent, Part)]
    return {
        name: field.description
        for parent in parents
        for name, field in parent.model_fields.items()
        if field.description
    }


def describe_zoo() -> list[dict[str, Any]]:
    described = []
    for name, kind in catalogue().items():
        summary, _, notes = inspect.cleandoc(kind.__doc__ or "").partition("\n")
        described.append(
            {
                "name": name,
                "kind": f"correction, on {kind.base}" if issubclass(kind, Correction) else "objective",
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
    return sorted(described, key=lambda each: each["kind"] != "objective")


def zoo_page() -> str:
    common = {name: field.default for name, field in Objective.model_fields.items()}
    return render("zoo.md.jinja", algorithms=describe_zoo(), common=common, common_help=setting_help(Objective))
