"""A copy of an algorithm that shares nothing with it, down to its classes and its files' globals."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec
from types import ModuleType

from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.parts import Part
from rlzoo.objective.sources import Source, part_class, texts_of


def loaded_modules(algorithm: Algorithm) -> dict[str, ModuleType]:
    """Those that came from the parts' files, and from their authors' helpers."""
    paths = texts_of(algorithm.description.parts)
    modules = list(sys.modules.items())
    return {name: module for name, module in modules if getattr(module, "__dict__", {}).get("__file__") in paths}


def _same_origin(one: type, other: type) -> bool:
    return (one.__module__, one.__qualname__) == (other.__module__, other.__qualname__)


def _fresh_class(source: Source, kind: type[Part]) -> type[Part]:
    if source.target is None:
        return part_class.__wrapped__(source)
    spec = getattr(sys.modules.get(kind.__module__), "__spec__", None)
    if spec is None:
        return kind
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, kind.__name__, kind)


@contextmanager
def fresh_copy(algorithm: Algorithm) -> Iterator[Algorithm]:
    """Runs each part's file again, so that earlier calls cannot hide a fault, and later ones never feel the check."""
    described, originals, parts = algorithm.description, loaded_modules(algorithm), {}
    try:
        for source, (name, part) in zip(described.parts, algorithm.parts.items(), strict=True):
            if _same_origin(type(part), part_class(source)):
                kind = _fresh_class(source, type(part))
                own = {key: value for key, value in described.settings.items() if key in kind.model_fields}
                parts[name] = kind.parse(own, described.name)
            else:  # put together by hand, so that no file makes it
                parts[name] = part.model_copy(deep=True)
        yield type(algorithm)(described, parts)
    finally:
        for name in loaded_modules(algorithm).keys() - originals.keys():
            del sys.modules[name]
        sys.modules.update(originals)
