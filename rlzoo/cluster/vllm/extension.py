"""Methods that vLLM adds to each of its GPU workers, to take the learner's weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader.reload import finalize_layerwise_reload, initialize_layerwise_reload

from rlzoo.cluster.checksums import checksums
from rlzoo.cluster.transfer import Address, Entries, Receiver
from rlzoo.engine.faults import SamplerWeights
from rlzoo.engine.phases import peak_gb
from rlzoo.engine.settings import Track
from rlzoo.errors import UserError


class WeightLoader:
    def rlzoo_open(self: Any, addresses: list[Address], expected: Mapping[str, Sequence[int]]) -> None:
        device = next(self.get_model().parameters()).device
        self.rlzoo_receiver = Receiver(addresses[self.rank], expected, device)

    def rlzoo_begin(self: Any) -> None:
        # Kernels keep weights in layouts of their own, which this undoes and `rlzoo_finish` restores.
        with set_current_vllm_config(self.vllm_config):
            initialize_layerwise_reload(self.get_model())

    def rlzoo_receive(
        self: Any,
        entries: Entries,
        number_format: str,
        track: dict[str, Any] | None = None,
        key: Sequence[int] = (0, 0),
    ) -> None:
        """`track` has the faults other than the number format, and `key` is the run's seed with the step."""
        arrived, (seed, step) = self.rlzoo_receiver.receive(entries), key
        applied = Track.model_validate((track or {}) | {"weights": number_format})
        faults = SamplerWeights(applied, seed)
        with set_current_vllm_config(self.vllm_config), torch.no_grad():
            for name, weight in arrived.items():
                if applied != Track():
                    weight = faults.distorted(name, weight.float(), step)
                # One at a time, since vLLM's loaders pass over some names in silence.
                if not self.get_model().load_weights([(name, weight)]):
                    raise UserError(f"The weight sync brought {name}, which vLLM's model did not take.")

    def rlzoo_finish(self: Any) -> None:
        with set_current_vllm_config(self.vllm_config):
            finalize_layerwise_reload(self.get_model(), self.model_config)
        self.rlzoo_receiver.finish()

    def rlzoo_checksums(self: Any) -> dict[str, int]:
        return checksums(_learned(self.get_model()))

    def rlzoo_peak_gb(self: Any) -> float | None:
        return peak_gb(next(self.get_model().parameters()).device)

    def rlzoo_blank(self: Any) -> None:
        for _, weight in _learned(self.get_model()):
            weight.data.fill_(0)


def _learned(model: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """Without the scales and such that vLLM adds for its kernels."""
    return [(name, weight) for name, weight in model.named_parameters() if name.endswith(("weight", "bias"))]
