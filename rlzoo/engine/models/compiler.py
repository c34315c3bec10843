"""Builds the kernel for one model shape and this CPU, once, into the user's cache folder."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
from functools import cache
from pathlib import Path

from filelock import FileLock

from rlzoo.engine.models.qwen3_files import Qwen3MoeConfig
from rlzoo.errors import first_line

_SOURCE = Path(__file__).parent / "kernel"
# Sums keep their written order, which rounding relies on. NaN and infinity keep their meaning.
_FLAGS = "-std=c++17 -O3 -fPIC -Wno-psabi -fno-math-errno -fno-trapping-math -fno-strict-aliasing"


@cache
def load_kernel(config: Qwen3MoeConfig) -> ctypes.CDLL | None:
    """None, after a warning, where it cannot be built."""
    try:
        return ctypes.CDLL(str(_build(config)))
    except (OSError, subprocess.CalledProcessError) as error:
        reason = (getattr(error, "stderr", None) or first_line(error)).strip()[-300:]
        logging.getLogger("rlzoo").warning(
            "The kernel did not compile (%s). The PyTorch path is slower, and its figures differ from the kernel's, "
            "so such a run cannot be verified or published. Install a C++ compiler to use the kernel.",
            reason,
        )
        return None


def compiler_command() -> list[str]:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    # On x86 the source fuses multiply-adds itself, so that no compiler's choice changes a result.
    tuning = "-march=native -mprefer-vector-width=512 -ffp-contract=off" if x86 else "-ffp-contract=fast"
    return [*shlex.split(os.environ.get("CXX", "c++")), *_FLAGS.split(), *tuning.split()]


def compile_library(command: list[str], source: Path, library: Path) -> None:
    _run([*command, "-shared", str(source), "-o", str(library)])


def _build(config: Qwen3MoeConfig) -> Path:
    sizes = {
        "LAYERS": config.num_hidden_layers,
        "HIDDEN": config.hidden_size,
        "HEADS": config.num_attention_heads,
        "KV_HEADS": config.num_key_value_heads,
        "HEAD": config.head_dim,
        "EXPERTS": config.num_experts,
        "TOP_K": config.num_experts_per_tok,
        "INNER": config.moe_intermediate_size,
        "VOCAB": config.vocab_size,
        "NORM_EPS": config.rms_norm_eps,
    }
    command = [
        *compiler_command(),
        *(f"-D{name}={float(size) if name == 'NORM_EPS' else int(size)}" for name, size in sizes.items()),
    ]
    # The predefined macros name the compiler and the CPU's features: machines may share a home folder.
    macros = _run([*command, "-dM", "-E", "-x", "c++", os.devnull])
    sources = [path.read_text() for path in sorted(_SOURCE.iterdir()) if path.suffix in (".h", ".cpp")]
    key = hashlib.sha256("\n".join([*command, *sorted(macros.splitlines()), *sources]).encode()).hexdigest()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rlzoo"
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / f"kernel-{key[:20]}.so"
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            partial = library.with_suffix(f".{os.getpid()}.partial")
            compile_library(command, _SOURCE / "exports.cpp", partial)
            partial.replace(library)
    return library


def _run(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
