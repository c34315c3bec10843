"""The base of every group of settings: typed, immutable and strict about names."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator

from rlzoo.errors import UserError, unknown


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, Mapping) else ():
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields)
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _choices_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        choices = get_args(annotation) if get_origin(annotation) is Literal else ()
        if value in choices or not isinstance(value, str):
            return value
        return next((choice for choice in choices if str(choice).lower() == value.lower()), value)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"{source}: " + "; ".join(map(_explain, error.errors()))) from None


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
