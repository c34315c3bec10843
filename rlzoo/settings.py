"""The base of every group of settings: typed, immutable and strict about names."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from rlzoo.errors import UserError, unknown


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_names_and_choices_in_any_case(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        choices, spelt = _choices(cls), dict(values)
        for name, value in values.items():
            if name not in choices:
                raise unknown("setting", name, choices)
            if isinstance(value, str):
                spelt[name] = choices[name].get(value.lower(), value)
        return spelt

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"{source}: " + "; ".join(map(_explain, error.errors()))) from None


@cache
def _choices(kind: type[Settings]) -> dict[str, dict[str, Any]]:
    """For each setting, its choices by their lower case."""
    literals = {name: field.annotation for name, field in kind.model_fields.items()}
    return {
        name: {str(choice).lower(): choice for choice in get_args(each)} if get_origin(each) is Literal else {}
        for name, each in literals.items()
    }


def _explain(problem: Any) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing"):
        message += f", not {problem['input']!r}"
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {message}" if place else message


def parse_value(text: str) -> Any:
    """A setting's value as typed on a command line: JSON where it is JSON, else the text."""
    text = text.strip()
    if text.lower() in ("none", "null"):
        return None
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (json.JSONDecodeError, RecursionError):
        return text


def flatten(values: Mapping[str, Any], prefix: str = "", separator: str = ".") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= (
            flatten(value, prefix + name + separator, separator)
            if isinstance(value, Mapping)
            else {prefix + name: value}
        )
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = flatten(old), flatten(new)
    return [
        f"{name}: {before.get(name)!r} -> {after.get(name)!r}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]
