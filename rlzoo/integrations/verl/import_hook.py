"""Wraps a function of a trainer's module that is too heavy to import before the trainer itself does."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class _Wrapping(MetaPathFinder):
    module: str
    function: str
    wrapper: Callable[[Any], Any]

    def wrap(self, module: ModuleType) -> None:
        # Another release may lack it, and must still import for jobs that do not use rlzoo.
        if hasattr(module, self.function):
            setattr(module, self.function, self.wrapper(getattr(module, self.function)))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.module or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def execute_and_wrap(module: ModuleType) -> None:
            execute(module)
            self.wrap(module)

        spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def wrap_on_import(module: str, function: str, wrapper: Callable[[Any], Any]) -> None:
    wrapping = _Wrapping(module, function, wrapper)
    if module in sys.modules:
        wrapping.wrap(sys.modules[module])
    else:
        sys.meta_path.insert(0, wrapping)
