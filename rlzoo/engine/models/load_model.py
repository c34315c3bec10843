"""From a model's name to its implementation and its weights."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import torch
from torch import Tensor

from rlzoo.engine.models.compiler import load_kernel
from rlzoo.engine.models.model import Model
from rlzoo.engine.models.native import NativeQwen3Moe, fits_kernel, fits_positions
from rlzoo.engine.models.pretrained import load_pretrained
from rlzoo.engine.models.qwen3_files import Qwen3MoeConfig, read_config, read_weights
from rlzoo.engine.models.qwen3_moe import Qwen3Moe
from rlzoo.engine.settings import EngineSettings
from rlzoo.errors import UserError, first_line, optional_import
from rlzoo.settings import flatten

START_MODELS = {"start": "", "start-dense": "dense", "start-long": "long", "start-long-dense": "long-dense"}
"""The shipped checkpoints' folders, by the name that `model.source` gives them."""


@dataclass(frozen=True)
class Loaded:
    model: Model
    weights: dict[str, Tensor]
    device: torch.device


def model_folder(source: str) -> Path:
    """The model's files on this machine, downloaded if `source` is a hub id."""
    if source in START_MODELS:
        return Path(str(files("rlzoo.start"))) / START_MODELS[source]
    folder = Path(source).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or source.startswith(".") or source.count("/") > 1 or folder.exists():
            raise UserError(f"There is no model folder {source}.")
        folder = _download(source)
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise UserError(
            f"{source} needs a config.json and weights in .safetensors files. Pickled weights are never loaded."
        )
    _refuse_hub_kernels(folder / "config.json")
    return folder


def _refuse_hub_kernels(config: Path) -> None:
    """transformers takes an implementation named OWNER/NAME for code to fetch from the hub."""
    try:
        settings = flatten(json.loads(config.read_bytes()))
    except (ValueError, AttributeError):
        return  # loading the model reports it
    for key, value in settings.items():
        if "implementation" in key and "/" in str(value):
            raise UserError(f"{config} names code to download ({key}: {value}). Remove that setting.")


@cache
def _download(source: str) -> Path:
    hub = optional_import("huggingface_hub", "hf", "A model from the hub")
    patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
    try:
        return Path(hub.snapshot_download(source, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub's errors share no base class
        raise UserError(
            f"{source!r} is not a folder here, and the hub did not provide it: {first_line(error)}"
        ) from None


def weights_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        digest.update(_file_digest(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size))
    return digest.hexdigest()


@cache
def _file_digest(path: Path, *_unchanged: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"engine.device is {name}, but PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    return device


def device_for(folder: Path, engine: EngineSettings) -> torch.device:
    """A model that fits the kernel is so small that a GPU would spend its time launching operations."""
    config = read_config(folder) if engine.device == "auto" and engine.compiled else None
    return choose_device("cpu" if config and fits_kernel(config) else engine.device)


def qwen3_model(config: Qwen3MoeConfig, compiled: bool, source: Path | None = None) -> Qwen3Moe:
    kernel = load_kernel(config) if compiled and fits_kernel(config) else None
    return NativeQwen3Moe(config, kernel, source) if kernel else Qwen3Moe(config, source)


def load_model(folder: Path, engine: EngineSettings, max_tokens: int = 0) -> Loaded:
    """`max_tokens` is the longest response that it will be asked for."""
    device, config = device_for(folder, engine), read_config(folder)
    if config is None:
        return Loaded(*load_pretrained(folder, device), device)
    weights = {name: weight.to(device) for name, weight in read_weights(config, folder).items()}
    compiled = engine.compiled and device.type == "cpu" and fits_positions(max_tokens)
    return Loaded(qwen3_model(config, compiled, folder), weights, device)
