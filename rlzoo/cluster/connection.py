"""Joining a Ray cluster, or starting one that stays on this machine."""

import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rlzoo.engine.settings import Workload
from rlzoo.errors import UserError, first_line, optional_import
from rlzoo.machine import cores

LOOPBACK = "127.0.0.1"
NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # or Ray reports that statistics are off
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, or Ray swaps 127.0.0.1 for a routable address
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": LOOPBACK,
    "VLLM_LOOPBACK_IP": LOOPBACK,
}
# Other users of this machine can reach loopback too. Ray reads these once, on import.
_TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
TOKEN_FIX = "Export RAY_AUTH_MODE=token and one RAY_AUTH_TOKEN, for `ray start` on every node and for this command."


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


@contextmanager
def quiet_home() -> Iterator[Path]:
    """A head that starts without this file in its home asks cloud metadata servers where it is."""
    with tempfile.TemporaryDirectory(prefix="rlzoo-", ignore_cleanup_errors=True) as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}\n")
        yield Path(home)


def inherited() -> dict[str, str]:
    """What a worker takes from the command. The home of our own cluster's processes is a temporary one."""
    local = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0"
    network = {name: value for name, value in os.environ.items() if name.startswith(("NCCL_", "GLOO_", "TORCH_NCCL_"))}
    return network | NO_REPORTS | (ON_LOOPBACK | {"HOME": str(Path.home())} if local else {})


@contextmanager
def connected(address: str | None, settings: Workload) -> Iterator[str]:
    """Yields the address at which other processes can join. `local` starts a cluster, and so does no address."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    here = address == "local" or address.startswith((f"{LOOPBACK}:", "localhost:"))
    with ExitStack() as stack:
        stack.enter_context(environment(NO_REPORTS | (ON_LOOPBACK if here else {})))
        if address == "local" and "RAY_AUTH_MODE" not in os.environ and "ray" not in sys.modules:
            os.environ.update(_TOKEN)
        ray = optional_import("ray", "cluster", "A cluster")
        if not ray.is_initialized():
            # Ray's own handler would make a stopped run look like a failed one.
            handler = signal.getsignal(signal.SIGTERM)
            _start(ray, settings, stack) if address == "local" else _join(ray, address)
            stack.callback(ray.shutdown)
            signal.signal(signal.SIGTERM, handler)
        yield ray.get_runtime_context().gcs_address


def _join(ray: Any, address: str) -> None:
    if "://" in address:
        raise UserError(f"--ray-address takes HOST:PORT or auto, not {address}. From afar, use `ray job submit`.")
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except ray.exceptions.AuthenticationError:
        raise UserError(f"The Ray cluster at {address} did not accept this command's token. {TOKEN_FIX}") from None
    except (ConnectionError, ValueError, RuntimeError) as error:
        # Given an address, Ray never turns authentication on by itself, even where it has a token.
        hint = "" if authenticates() else f" It may want a token. {TOKEN_FIX}"
        raise UserError(f"No Ray cluster answers at {address}: {first_line(error).rstrip('.')}.{hint}") from None


def authenticates() -> bool:
    return os.environ.get("RAY_AUTH_MODE", "").lower() == "token"


def _start(ray: Any, settings: Workload, stack: ExitStack) -> None:
    cluster, engine = settings.cluster, settings.engine
    if engine.on_cluster and cluster.nodes > 1:
        raise UserError(f"A run takes {cluster.nodes} nodes. Start Ray on them, and pass --ray-address.")
    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise UserError(
            "Ray was imported before rlzoo could hold it to this machine. "
            "Call ray.init yourself, or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0."
        )
    home = stack.enter_context(quiet_home())
    with environment({"HOME": str(home)}):
        ray.init(
            "local",
            num_cpus=max(cores(), cluster.gpus_per_node if engine.device == "cpu" else 0),
            include_dashboard=False,
            log_to_driver=False,
            logging_level="ERROR",
            _node_ip_address=LOOPBACK,
            _temp_dir=str(home),
        )
