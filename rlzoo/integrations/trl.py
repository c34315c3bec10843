"""The zoo in TRL: `ZooTrainer` trains with any spec, and `Watch` measures, warns and stops any `GRPOTrainer`."""

from rlzoo.errors import optional_import

optional_import("trl", "trl", "rlzoo.integrations.trl")

from rlzoo.integrations.trl_trainer import ZooTrainer  # noqa: E402
from rlzoo.integrations.trl_watch import Watch  # noqa: E402

__all__ = ["Watch", "ZooTrainer"]
