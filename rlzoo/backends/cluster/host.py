"""The one Ray actor. It imports a worker's code only after setting its environment, which CUDA and vLLM read once."""

import os
import platform
from importlib import import_module
from pathlib import Path
from typing import Any

from rlzoo.errors import UserError


class Host:
    def gpus(self) -> list[str]:
        import ray

        return [str(each) for each in ray.get_gpu_ids()]

    def start(self, environment: dict[str, str], needed: list[Path], kind: str, *arguments: Any) -> None:
        require_shared(*needed)
        os.environ.update(environment)
        module, _, name = kind.partition(":")
        self._worker = getattr(import_module(module), name)(*arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)


def require_shared(*folders: Path) -> None:
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The node {platform.node()} cannot see {folder}. Put it on a shared file system.")
