"""Decoding with a model of transformers, without copying its cache or repeating its keys at every token."""

from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.cache_utils import DynamicLayer

SPARE_TOKENS = 64


class RoomyLayer(DynamicLayer):
    """Its keys and values are the start of larger tensors, which are replaced only when they are full."""

    _rooms: tuple[Tensor, ...] = ()

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        held, new = self.get_seq_length(), (key_states, value_states)
        end = held + key_states.shape[2]
        if not self._rooms or end > self._rooms[0].shape[2]:
            self._rooms = tuple(each.new_empty(*each.shape[:2], end + SPARE_TOKENS, each.shape[3]) for each in new)
            earlier: Any = (self.keys, self.values) if held else ()
            for room, old in zip(self._rooms, earlier, strict=False):
                room[:, :, :held] = old
        for room, each in zip(self._rooms, new, strict=True):
            room[:, :, held:end] = each
        self.keys, self.values = (room[:, :, :end] for room in self._rooms)
        return self.keys, self.values

    def reorder_cache(self, beam_idx: Any) -> None:
        self._rooms = tuple(room[beam_idx] for room in self._rooms)
        self.keys, self.values = (room[:, :, : self.get_seq_length()] for room in self._rooms)


def attend_to_cache(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *, visible: Tensor, **named: Any
) -> tuple[Tensor, None]:
    """For one new token. The heads that share a key go in as that key's queries, so it is read once for them all."""
    grouped = query.reshape(*key.shape[:2], -1, query.shape[3])
    attended = scaled_dot_product_attention(grouped, key, value, visible[:, None, None], scale=named.get("scaling"))
    return attended.reshape(len(query), 1, query.shape[1], -1), None
