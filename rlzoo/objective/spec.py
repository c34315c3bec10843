"""From `NAME[+NAME...][:key=value,...]` to an Algorithm."""

import copyreg
import re
from dataclasses import replace
from itertools import combinations
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from rlzoo.errors import UserError, unknown
from rlzoo.objective.algorithm import Algorithm, Description
from rlzoo.objective.parts import Correction, Objective, Part
from rlzoo.objective.ratios import weights_by_rho
from rlzoo.objective.sources import Source, find, installed, part_class
from rlzoo.settings import parse_value


def algorithm(spec: str | PathLike[str], /, **settings: Any) -> Algorithm:
    """For example `algorithm("gspo+tis", is_high=3)`, `algorithm("grpo:eps_high=0.28")` or `algorithm("mine.py")`."""
    spec = fspath(spec).strip()
    # A colon that a path separator follows belongs to a path.
    names, *listed = re.split(r":(?![\\/])", spec, maxsplit=1)
    for item in listed[0].split(",") if listed else ():
        key, equals, value = item.partition("=")
        if not equals or not value.strip():
            raise UserError(f"In {spec!r}, write each setting as key=value, not {item!r}.")
        if key.strip() in settings:
            raise UserError(f"In {spec!r}, {key.strip()} is set twice.")
        settings[key.strip()] = parse_value(value)
    whole_path = names.endswith(".py") and Path(names).is_file()
    sources = [find(name.strip()) for name in ([names] if whole_path else names.split("+"))]
    return build(Description(spec, _objective_first(spec, sources), settings))


def _objective_first(spec: str, sources: list[Source]) -> tuple[Source, ...]:
    objectives = [source for source in sources if issubclass(part_class(source), Objective)]
    corrections = [source for source in sources if source not in objectives]
    if len(objectives) > 1:
        raise UserError(f"{spec!r} names two objectives, {objectives[0].name} and {objectives[1].name}. Keep one.")
    if len({source.name for source in sources}) < len(sources):
        raise UserError(f"{spec!r} names a part twice.")
    if not objectives:
        bases = sorted({getattr(part_class(source), "base", "grpo") for source in corrections})
        kinds = {base: part_class(find(base)) for base in bases}
        # Where one base refines another, the refined one serves both.
        bases = [base for base in bases if not any(kinds[base] in other.__mro__[1:] for other in kinds.values())]
        if len(bases) > 1:
            raise UserError(f"The parts of {spec!r} run on {' and '.join(bases)}. Name one: {bases[0]}+{spec}.")
        objectives = [find(bases[0])]
    return (*objectives, *corrections)


def build(description: Description) -> Algorithm:
    name, settings = description.name, description.settings
    classes = {source.name: part_class(source) for source in description.parts}
    for (first, one), (second, other) in combinations(classes.items(), 2):
        if weights_by_rho(one) and weights_by_rho(other):
            raise UserError(f"{first} and {second} both weight by rho, which would count twice. Keep one.")
        if shared := sorted(one.model_fields.keys() & other.model_fields.keys()):
            raise UserError(f"{first} and {second} both have a setting named {shared[0]}. Rename one.")
    known = [key for kind in classes.values() for key in kind.model_fields]
    for key in settings:
        if key not in known:
            raise _unused_setting(name, key, known)
    parts = {
        part: kind.parse({key: value for key, value in settings.items() if key in kind.model_fields}, name)
        for part, kind in classes.items()
    }
    built = Algorithm(description, parts)
    for part, correction in parts.items():
        if isinstance(correction, Correction) and (reason := built.objective.conflict(correction)):
            raise UserError(f"{description.parts[0].name} cannot take {part}: {reason}.")
    return built


# Another process builds it afresh, since a class from a user's file cannot be imported there.
copyreg.pickle(Algorithm, lambda built: (build, (built.description,)))


def _unused_setting(name: str, key: str, known: list[str]) -> UserError:
    owners = [other for other, kind in catalogue().items() if key in kind.model_fields]
    if owners:
        return UserError(f"{key} would have no effect on {name}: it is a setting of {', '.join(owners)}.")
    return UserError(f"{name}: {unknown('setting', key, known)}")


def catalogue() -> dict[str, type[Part]]:
    return {name: part_class(find(name)) for name in installed()}


def widened(original: Algorithm, factor: float) -> Algorithm:
    """Widen the default bounds on per-response means. What the user set stays as typed."""
    scaled = {
        name: float(f"{part.widened(name, factor):.6g}")
        for part in original.parts.values()
        for name in part.length_scaled
        if factor != 1 and name not in part.model_fields_set
    }
    return build(replace(original.description, settings={**original.description.settings, **scaled}))
