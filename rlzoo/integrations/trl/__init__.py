"""The zoo in TRL: `ZooTrainer` trains with any spec, and `Watch` measures, warns and stops any `GRPOTrainer`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlzoo.errors import optional_import

if TYPE_CHECKING:
    from rlzoo.integrations.trl.trainer import ZooTrainer
    from rlzoo.integrations.trl.watch import Watch

__all__ = ["Watch", "ZooTrainer"]
_HOME = {"Watch": "watch", "ZooTrainer": "trainer"}


def __getattr__(name: str) -> Any:
    """They load on first use, since `recipe` must import without TRL."""
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    optional_import("trl", "trl", __name__)
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
