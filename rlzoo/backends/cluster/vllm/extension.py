"""Methods that vLLM adds to each of its GPU workers, to take the learner's weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader.reload import finalize_layerwise_reload, initialize_layerwise_reload

from rlzoo.backends.cluster.transfer import Address, Entries, Receiver
from rlzoo.errors import UserError
from rlzoo.models.precision import round_weight


class WeightLoader:
    def rlzoo_open(self: Any, addresses: list[Address], expected: Mapping[str, Sequence[int]]) -> None:
        device = next(self.get_model().parameters()).device
        self.rlzoo_receiver = Receiver(addresses[self.rank], expected, device)

    def rlzoo_begin(self: Any) -> None:
        # Kernels keep weights in layouts of their own, which this undoes and `rlzoo_finish` restores.
        with set_current_vllm_config(self.vllm_config):
            initialize_layerwise_reload(self.get_model())

    def rlzoo_receive(self: Any, entries: Entries, number_format: str) -> None:
        arrived = self.rlzoo_receiver.receive(entries)
        with set_current_vllm_config(self.vllm_config), torch.no_grad():
            for name, weight in arrived.items():
                if number_format != "exact":
                    weight = round_weight(name, weight.float(), number_format)
                # One at a time, since vLLM's loaders pass over some names in silence.
                if not self.get_model().load_weights([(name, weight)]):
                    raise UserError(f"The weight sync brought {name}, which vLLM's model did not take.")

    def rlzoo_finish(self: Any) -> None:
        with set_current_vllm_config(self.vllm_config):
            finalize_layerwise_reload(self.get_model(), self.model_config)
        self.rlzoo_receiver.finish()
