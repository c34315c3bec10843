"""A dump: one batch of another trainer's log-probs, as safetensors, `.npz` or `.pt`."""

import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlzoo.errors import UserError, first_line
from rlzoo.files.dump_rows import PACKING_NAMES, aligned, rows_of, unpacked
from rlzoo.files.tensors import disk_errors
from rlzoo.files.writing import make_folder, replacing

FORMAT = "1"
# Ours first, then verl's, TRL's, SkyRL's and slime's. Where a file has several, the first is taken.
NAMES = {
    "old_logp": ("old_logp", "old_log_probs", "old_log_prob", "old_per_token_logps", "action_log_probs", "log_probs"),
    "rollout_logp": (
        "rollout_logp",
        "rollout_log_probs",
        "rollout_log_prob",
        "sampling_per_token_logps",
        "rollout_logprobs",
    ),
    "mask": ("mask", "response_mask", "completion_mask", "loss_mask", "loss_masks"),
}
MOST_BYTES, LONGEST_RESPONSE = 2 * 10**9, 2**18
_BLOCK_CELLS = 2**16
ROUNDING = 0.05
"""A half-precision softmax can leave a certain token's log-prob this far above 0."""


class Block(NamedTuple):
    """Some responses, as [seq, tok], with log-probs in float64."""

    old_logp: Tensor
    rollout_logp: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Dump:
    """Each tensor holds the responses end to end, in the file's own precision, with any padding that it gave them."""

    old_logp: Tensor
    rollout_logp: Tensor
    mask: Tensor
    lengths: Tensor
    """[seq]: the cells of each response."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """What the file called each."""

    def blocks(self) -> Iterator[Block]:
        """A few responses at a time, so that no working copy is as large as the dump."""
        start, widest, lengths = 0, 0, list[int]()
        for length in self.lengths.tolist():
            if lengths and max(widest, length) * (len(lengths) + 1) > _BLOCK_CELLS:
                yield self._block(start, lengths)
                start, widest, lengths = start + sum(lengths), 0, []
            widest = max(widest, length)
            lengths.append(length)
        yield self._block(start, lengths)

    def _block(self, start: int, lengths: list[int]) -> Block:
        old, rollout, mask = (
            pad_sequence(list(each[start : start + sum(lengths)].split(lengths)), batch_first=True)
            for each in (self.old_logp, self.rollout_logp, self.mask)
        )
        return Block(old.double(), rollout.double(), mask)


def write_dump(path: str | Path, old_logp: Tensor, rollout_logp: Tensor, mask: Tensor) -> None:
    path = Path(path)
    tensors = {"old_logp": old_logp.float(), "rollout_logp": rollout_logp.float(), "mask": mask.bool()}
    make_folder(path.parent)
    with replacing(path) as partial, disk_errors():
        own = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
        save_file(own, partial, metadata={"rlzoo_dump": FORMAT})


def read_dump(path: Path) -> Dump:
    """Log-probs may be NaN, infinite or placeholders anywhere."""
    stored = _stored(path)
    keys = {role: _key(path, role, stored) for role in NAMES}
    # TRL marks a tool's tokens, which nobody sampled, in a second mask.
    if keys["mask"] == "completion_mask" and stored.get("tool_mask") is not None:
        keys["tool_mask"] = "tool_mask"
    packing = next((name for name in PACKING_NAMES if stored.get(name) is not None), None)
    try:
        read = {key: rows_of(key, stored.pop(key), bool(packing), MOST_BYTES) for key in keys.values()}
        (old, rollout, *masks), lengths = aligned(read, keys["mask"])
        if any(((each != 0) & (each != 1)).any() for each in masks):
            raise UserError(f"{keys['mask']} must hold only 0 and 1, or true and false.")
        mask = masks[0].bool() & masks[-1].bool()
        if packing and (split := unpacked(packing, stored[packing], lengths, mask)):
            (lengths, mask), keys["packing"] = split, packing
        dump = Dump(old, rollout, mask, lengths[lengths > 0], keys)
        _require_log_probs(dump)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return dump


def _require_log_probs(dump: Dump) -> None:
    if not (tokens := int(dump.mask.count_nonzero())):
        raise UserError(f"{dump.keys['mask']} marks no token. It must be 1 on the responses' tokens.")
    if (longest := int(dump.lengths.max())) > LONGEST_RESPONSE:
        raise UserError(
            f"a row has {longest:,} tokens, over the limit of {LONGEST_RESPONSE:,} for one response. "
            "If it packs several, save cu_seqlens or segment_ids beside it."
        )
    for role in ("old_logp", "rollout_logp"):
        values = getattr(dump, role)
        above = values[dump.mask & (values > ROUNDING) & (values < torch.inf)]
        # One value that repeats is a placeholder, however common.
        if len(above) > 0.05 * tokens and (above.min() != above.max() or len(above) == tokens):
            raise UserError(
                f"{dump.keys[role]} reaches {float(above.max()):.3g}, but a log-prob is never above 0. "
                "Save log-probs, not probabilities, logits or losses."
            )


@contextmanager
def memory_errors(path: Path) -> Iterator[None]:
    """torch reports a lack of memory as a RuntimeError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        raise MemoryError(f"out of memory for {path}, which may need eight times its size") from None


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(re.search("allocate memory|bad_alloc", str(error)))


def _require_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{path} holds {size:,} bytes, over the limit of {MOST_BYTES:,}. Save fewer responses.")


def _stored(path: Path) -> dict[str, Any]:
    readers = {".safetensors": _safetensors, ".npz": _npz, ".pt": _pt, ".pth": _pt}
    if not path.is_file():
        raise UserError(f"{path} is {'a folder. Name one dump in it' if path.is_dir() else 'not there'}.")
    if path.suffix.lower() not in readers:
        raise UserError(f"{path}: a dump's name must end in .safetensors, .npz or .pt.")
    _require_size(path, path.stat().st_size)
    try:
        stored = readers[path.suffix.lower()](path)
    except UserError:
        raise
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} is damaged, or holds objects whose loading could run code. "
            "Save a plain dict of tensors: torch.save(dict(batch), path)."
        ) from None
    except Exception as error:  # each library has errors of its own for a damaged file
        if _is_out_of_memory(error):
            raise MemoryError from None
        raise UserError(f"Cannot read {path} as {path.suffix}: {first_line(error)[:200]}. Save it again.") from None
    if not isinstance(stored, Mapping):
        raise UserError(f"{path} holds a {type(stored).__name__}. Save a dict with {', '.join(NAMES)}.")
    return {str(key).strip().lower(): value for key, value in stored.items()}


def _safetensors(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        if (version := (file.metadata() or {}).get("rlzoo_dump", FORMAT)) != FORMAT:
            raise UserError(f"{path} has format {version}, but this rlzoo reads {FORMAT}. Upgrade rlzoo.")
        return {name: file.get_tensor(name) if _is_read(name) else None for name in file.keys()}  # noqa: SIM118


def _npz(path: Path) -> dict[str, Any]:
    with ZipFile(path) as archive:
        _require_size(path, sum(each.file_size for each in archive.infolist()))
    with path.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as file:
        return {name: file[name] if _is_read(name) else None for name in file}


def _pt(path: Path) -> Any:
    """slime nests its batch in a dict, and may keep a dict for each response."""
    stored = torch.load(path, map_location="cpu", weights_only=True)
    for held in (stored, *(stored.values() if isinstance(stored, Mapping) else ())):
        if isinstance(held, list) and held and all(isinstance(each, Mapping) for each in held):
            # These are whole responses, so a length beside them marks no packing.
            held = {key: [each.get(key) for each in held] for key in held[0] if key not in PACKING_NAMES}
        elif held is not stored and isinstance(held, Mapping):
            held = {key: value for key, value in held.items() if key != "response_lengths"}
        if isinstance(held, Mapping) and any(str(key).strip().lower() in NAMES["rollout_logp"] for key in held):
            return held
    return stored


def _is_read(name: str) -> bool:
    """A whole batch may also hold logits or pixels, which are large."""
    return any(name.strip().lower() in names for names in (*NAMES.values(), ("tool_mask",), PACKING_NAMES))


def _key(path: Path, role: str, stored: Mapping[str, Any]) -> str:
    for name in NAMES[role]:
        if stored.get(name) is not None:
            return name
    found = ", ".join(list(stored)[:30]) or "nothing"
    raise UserError(f"{path} has no {role}. Save it under one of {', '.join(NAMES[role])}. The file holds: {found}.")
