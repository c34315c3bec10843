"""A dump: one batch of another trainer's log-probs, as safetensors, `.npz` or `.pt`."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlzoo.errors import UserError, first_line
from rlzoo.files.tensors import disk_errors
from rlzoo.files.writing import make_folder, replacing

FORMAT = "1"
# Ours first, then verl's, TRL's and SkyRL's. Where a file has several, the first is taken.
NAMES = {
    "old_logp": ("old_logp", "old_log_probs", "old_log_prob", "old_per_token_logps", "action_log_probs"),
    "rollout_logp": (
        "rollout_logp",
        "rollout_log_probs",
        "rollout_log_prob",
        "sampling_per_token_logps",
        "rollout_logprobs",
    ),
    "mask": ("mask", "response_mask", "completion_mask", "loss_mask"),
}
# A half-precision softmax can leave a certain token's log-prob a little above 0.
_ROUNDING = 0.05


@dataclass(frozen=True)
class Dump:
    """Each tensor is [seq, tok]."""

    old_logp: Tensor
    rollout_logp: Tensor
    mask: Tensor
    keys: Mapping[str, str] = field(default_factory=dict)
    """What the file called each."""


def write_dump(path: str | Path, old_logp: Tensor, rollout_logp: Tensor, mask: Tensor) -> None:
    path = Path(path)
    tensors = {"old_logp": old_logp.float(), "rollout_logp": rollout_logp.float(), "mask": mask.bool()}
    make_folder(path.parent)
    with replacing(path) as partial, disk_errors():
        own = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
        save_file(own, partial, metadata={"rlzoo_dump": FORMAT})


def read_dump(path: Path) -> Dump:
    """Log-probs come back in float64. They may be NaN or infinite anywhere."""
    stored = _stored(path)
    keys = {role: _key(path, role, stored) for role in NAMES}
    # TRL marks a tool's tokens, which nobody sampled, in a second mask.
    if keys["mask"] == "completion_mask" and stored.get("tool_mask") is not None:
        keys["tool_mask"] = "tool_mask"
    tensors = {role: _matrix(path, key, stored[key]) for role, key in keys.items()}
    if len({each.shape for each in tensors.values()}) > 1:
        shapes = ", ".join(f"{keys[role]} is {list(each.shape)}" for role, each in tensors.items())
        raise UserError(f"{path}: {shapes}. Save the responses' columns alone, so that all have one [seq, tok] shape.")
    mask = tensors["mask"] * tensors.get("tool_mask", 1)
    if not ((mask == 0) | (mask == 1)).all():
        raise UserError(f"{path}: {keys['mask']} must hold only 0 and 1, or true and false.")
    if not mask.any():
        raise UserError(f"{path}: {keys['mask']} marks no token. It must be 1 on the responses' tokens.")
    for role in ("old_logp", "rollout_logp"):
        real = tensors[role][mask.bool()]
        if (above := real[real.isfinite() & (real > _ROUNDING)]).numel() > 0.05 * len(real):
            raise UserError(
                f"{path}: {keys[role]} reaches {float(above.max()):.3g}, but a log-prob is never above 0. "
                "Save log-probs, not probabilities, logits or losses."
            )
    return Dump(tensors["old_logp"], tensors["rollout_logp"], mask.bool(), keys)


def _stored(path: Path) -> dict[str, Any]:
    readers = {".safetensors": _safetensors, ".npz": _npz, ".pt": _pt, ".pth": _pt}
    if not path.is_file():
        raise UserError(f"{path} is {'a folder. Name one dump in it' if path.is_dir() else 'not there'}.")
    if path.suffix.lower() not in readers:
        raise UserError(f"{path}: a dump's name must end in .safetensors, .npz or .pt.")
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
    with path.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as file:
        return {name: file[name].astype(np.float64) if _is_read(name) else None for name in file}


def _pt(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)


def _is_read(name: str) -> bool:
    """A whole batch may also hold logits or pixels, which are large."""
    return any(name.strip().lower() in names for names in (*NAMES.values(), ("tool_mask",)))


def _key(path: Path, role: str, stored: Mapping[str, Any]) -> str:
    for name in NAMES[role]:
        if stored.get(name) is not None:
            return name
    found = ", ".join(list(stored)[:30]) or "nothing"
    raise UserError(f"{path} has no {role}. Save it under one of {', '.join(NAMES[role])}. The file holds: {found}.")


def _matrix(path: Path, key: str, value: Any) -> Tensor:
    try:
        if isinstance(value, list | tuple) or getattr(value, "is_nested", False):
            value = torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row).double() for row in value], batch_first=True)
        tensor = torch.as_tensor(value).detach().double()
    except (TypeError, ValueError, RuntimeError, IndexError):
        raise UserError(f"{path}: {key} must be a [seq, tok] array of numbers, or a list of rows.") from None
    if tensor.dim() != 2:
        raise UserError(f"{path}: {key} has shape {list(tensor.shape)}, but must be [seq, tok]: a row a response.")
    return tensor
