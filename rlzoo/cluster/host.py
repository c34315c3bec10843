"""The one Ray actor. It imports a worker's code only after setting its environment, which CUDA and vLLM read once."""

import os
import platform
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from rlzoo.cluster import node
from rlzoo.errors import UserError


class Host:
    def __init__(self) -> None:
        self._stores: list[Any] = []

    def gpus(self) -> list[str]:
        import ray

        mask = ray._private.worker.global_worker.original_visible_accelerator_ids.get("GPU")
        return node.in_mask_order(ray.get_gpu_ids(), mask)

    def whereabouts(self) -> tuple[str, str, list[str]]:
        import ray

        return platform.node(), ray.util.get_node_ip_address(), self.gpus()

    def facts(self, sign: Path, needed: Sequence[Path]) -> node.Facts:
        return node.facts(bool(self.gpus()), sign, needed)

    def serve_store(self, address: str) -> str:
        from rlzoo.cluster.rendezvous import serve

        place, store = serve(address)
        self._stores.append(store)
        return place

    def log_to(self, path: Path) -> None:
        """The file outlives the worker and its node, and takes the output of its child processes too."""
        if path.parent.is_dir():
            with path.open("ab") as file:
                for descriptor in (1, 2):
                    os.dup2(file.fileno(), descriptor)

    def start(self, environment: dict[str, str], needed: list[Path], kind: str, *arguments: Any) -> None:
        require_shared(*needed)
        os.environ.update(environment)
        if environment.get("CUDA_VISIBLE_DEVICES"):
            node.require_cuda()
        module, _, name = kind.partition(":")
        self._worker = getattr(import_module(module), name)(*arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)


def require_shared(*folders: Path) -> None:
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The node {platform.node()} cannot see {folder}. Put it on a shared file system.")
