"""Everything that an algorithm's own code can hold on to, as one number for each place."""

import inspect
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import FunctionType, GeneratorType, ModuleType

import torch
from torch import Tensor

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.check.fresh import loaded_modules
from rlzoo.objective.parts import Part

Places = Iterator[tuple[str, object]]
_PLAIN = (type(None), int, float, complex, str, bytes)


def holdings(algorithm: Algorithm) -> dict[str, int]:
    """Follows the parts' attributes, classes, globals, closures and defaults, and stops at libraries' code."""
    parts = algorithm.parts.values()
    packages = {kind.__module__.partition(".")[0] for part in parts for kind in type(part).__mro__}
    packages -= {kind.__module__.partition(".")[0] for kind in Part.__mro__}
    own = tuple(f"{name}." for name in (*packages, *loaded_modules(algorithm), "rlzoo.algorithms"))
    waiting: deque[tuple[str, object]] = deque((type(part).__name__, part) for part in parts)
    found: dict[str, list[object]] = defaultdict(list)
    visited: dict[int, object] = {}  # it keeps each value alive, so that no id is used twice
    while waiting:
        place, value = waiting.popleft()
        if isinstance(value, _PLAIN):
            found[place].append(value if isinstance(value, bytes) else repr(value))
        elif isinstance(value, Tensor):
            found[place].append(value.detach().to_dense().cpu().flatten().clone().view(torch.uint8).numpy().tobytes())
        else:
            found[place].append(getattr(value, "__qualname__", None) if callable(value) else type(value).__name__)
            if id(value) not in visited:
                visited[id(value)] = value
                waiting.extend(_inside(place, value, own))
    return {place: hash(tuple(values)) for place, values in found.items()}


def _named(label: str, namespace: Mapping[str, object]) -> Places:
    # Python and pydantic fill in double-underscore names as they go.
    return ((label + name, value) for name, value in list(namespace.items()) if not name.startswith("__"))


def _inside(place: str, value: object, own: tuple[str, ...]) -> Places:
    if isinstance(value, Part):
        for name, _ in inspect.getmembers_static(type(value), lambda member: isinstance(member, cached_property)):
            with suppress(Exception):  # filling it is no change; a hook that needs it will report an error
                getattr(value, name)
        yield place, type(value)
        yield from _named("self.", vars(value) | (value.__pydantic_private__ or {}))
    elif isinstance(value, ModuleType):
        if f"{value.__name__}.".startswith(own):
            yield from _named(f"{value.__name__}.", vars(value))
    elif isinstance(value, type):
        if f"{value.__module__}.".startswith(own):
            yield from ((place, parent) for parent in value.__bases__)
            yield from _named(f"{value.__name__}.", vars(value))
    elif isinstance(value, FunctionType):
        yield from _in_function(value, own)
    elif isinstance(value, GeneratorType):
        yield place, value.gi_frame and (value.gi_frame.f_lasti, dict(value.gi_frame.f_locals))
    elif type(value) in (list, tuple, dict):
        yield from ((place, each) for each in (value.items() if isinstance(value, dict) else value))  # type: ignore[attr-defined]
    else:
        yield from ((place, each) for each in _contents(value))


def _in_function(function: FunctionType, own: tuple[str, ...]) -> Places:
    name = function.__name__
    if not f"{function.__globals__.get('__name__')}.".startswith(own):
        yield name, getattr(function, "__wrapped__", None)
        return
    yield from _named("the global ", function.__globals__)
    yield from _named(f"{name}.", vars(function))
    yield f"a default argument of {name}", (function.__defaults__, function.__kwdefaults__)
    for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            yield f"{variable}, in the closure of {name},", cell.cell_contents


def _contents(value: object) -> list[object]:
    """What pickle would store of an object, and any function that it wraps."""
    wrapped = [inspect.getattr_static(value, "__wrapped__", None), type(value)]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    try:
        pieces = value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, say
        return wrapped
    return wrapped + [list(piece) if isinstance(piece, Iterator) else piece for piece in tuple(pieces)[1:]]
