"""Reserving GPUs, starting workers on them, and waiting for workers without ever hanging."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rlzoo.backends.cluster.connection import inherited
from rlzoo.backends.cluster.host import Host
from rlzoo.backends.cluster.plan import Slot
from rlzoo.config.run import Workload
from rlzoo.errors import UserError, WorkerError, first_line

TRACEBACK = "worker-error.txt"
Pending = dict[Any, str]
"""Calls under way, each with its worker's name."""


def _resource(settings: Workload) -> str:
    return "CPU" if settings.engine.device == "cpu" else "GPU"


def runs_at_a_time(settings: Workload) -> int:
    cluster, kind = settings.cluster, _resource(settings)
    held = [int(node["Resources"].get(kind, 0)) for node in ray.nodes() if node["Alive"]]
    room = [count // cluster.gpus_per_node for count in held]
    if sum(map(bool, room)) < cluster.nodes:
        raise UserError(
            f"A run takes {cluster.nodes} x {cluster.gpus_per_node} {kind}s, but the nodes here have {held}. "
            "Change cluster.nodes or cluster.gpus_per_node, or pass another --ray-address."
        )
    return max(runs for runs in range(1, sum(room) + 1) if sum(min(n, runs) for n in room) >= runs * cluster.nodes)


class Reservation:
    """One run's share of the cluster."""

    def __init__(self, settings: Workload, group: Any, run_folder: Path) -> None:
        self._group, self._folder, self._timeout = group, run_folder, 60 * settings.cluster.timeout_minutes
        self.actors: list[Any] = []
        self._nodes, self._count = (
            settings.cluster.nodes,
            settings.cluster.gpus_per_node * (_resource(settings) == "GPU"),
        )

    def hold(self) -> None:
        try:
            ray.get(self._group.ready(), timeout=self._timeout)
        except GetTimeoutError:
            raise WorkerError("The run's GPUs did not come free within cluster.timeout_minutes.") from None
        # One actor on each node holds its GPUs, so that two workers can then be given the same one.
        holders = [self.actor(node, self._count) for node in range(self._nodes if self._count else 0)]
        self._gpus = self.wait({each.gpus.remote(): f"node {node}" for node, each in enumerate(holders)})

    def visible(self, node: int, gpus: Sequence[int] | None) -> str:
        held = self._gpus[node] if self._gpus else []
        return ",".join(gpu for index, gpu in enumerate(held) if gpus is None or index in gpus)

    def actor(self, node: int, gpus: int = 0) -> Any:
        strategy = PlacementGroupSchedulingStrategy(self._group, node)
        host: Any = ray.remote(Host).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=strategy)
        self.actors.append(host.remote())
        return self.actors[-1]

    def wait(self, pending: Pending) -> list[Any]:
        """The first failure ends the wait, since the other workers may be blocked on the one that failed."""
        results, left, deadline = {}, list(pending), time.monotonic() + self._timeout
        while left:
            ready, left = ray.wait(left, timeout=max(0, deadline - time.monotonic()))
            if not ready:
                raise WorkerError(f"{pending[left[0]]} did not answer within cluster.timeout_minutes.")
            try:
                results[ready[0]] = ray.get(ready[0])
            except RayError as error:
                raise self._explain(error, pending[ready[0]], {call: pending[call] for call in left}) from None
        return [results[call] for call in pending]

    def _explain(self, error: RayError, name: str, others: Pending) -> Exception:
        if isinstance(error, RayTaskError) and isinstance(error.cause, UserError):
            return UserError(str(error.cause))
        (self._folder / TRACEBACK).write_text(f"{name}\n{error}\n", encoding="utf-8")
        if isinstance(error, RayTaskError):
            # A rank often notices its peer's death before Ray does.
            ended = ray.wait(list(others), num_returns=len(others), timeout=3)[0] if others else []
            dead = [others[call] for call in ended if _died(call)]
            if not dead:
                cause = f"{type(error.cause).__name__}: {first_line(error.cause)}"
                return WorkerError(f"{name} failed with {cause} (the traceback is in {self._folder / TRACEBACK}).")
            name = dead[0]
        return WorkerError(f"{name} died: it was killed, ran out of memory or lost its node.")


def _died(call: Any) -> bool:
    try:
        ray.get(call)
    except RayError as error:
        return not isinstance(error, RayTaskError)
    return False


@contextmanager
def reserved(settings: Workload, run_folder: Path) -> Iterator[Reservation]:
    runs_at_a_time(settings)
    bundles = [{_resource(settings): float(settings.cluster.gpus_per_node)}] * settings.cluster.nodes
    group = placement_group(bundles, "STRICT_SPREAD")
    reservation = Reservation(settings, group, run_folder)
    try:
        reservation.hold()
        yield reservation
    finally:
        for actor in reservation.actors:
            ray.kill(actor)
        remove_placement_group(group)


class Workers:
    """The learner's ranks, or the sampler's engines."""

    def __init__(self, reservation: Reservation, role: str, slots: Sequence[Sequence[Slot]]) -> None:
        self.reservation, self._slots = reservation, slots
        self._actors = [reservation.actor(each[0].node) for each in slots]
        self._names = [f"The {role} {number} on node {each[0].node}" for number, each in enumerate(slots)]

    def __len__(self) -> int:
        return len(self._actors)

    def start(
        self, kind: str, needed: list[Path], arguments: Sequence[tuple[Any, ...]], whole_node: bool = False
    ) -> Pending:
        """`whole_node` shows a worker all of the run's GPUs on its node, which NCCL needs to link them directly."""
        pending = {}
        for actor, name, slots, own in zip(self._actors, self._names, self._slots, arguments, strict=True):
            gpus = self.reservation.visible(slots[0].node, None if whole_node else [slot.gpu for slot in slots])
            pending[actor.start.remote(inherited() | {"CUDA_VISIBLE_DEVICES": gpus}, needed, kind, *own)] = name
        return pending

    def submit(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> Pending:
        """With fewer arguments than workers, the last workers sit idle."""
        calls = zip(self._actors, self._names, arguments, strict=False)
        return {actor.call.remote(method, *own): name for actor, name, own in calls}

    def each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.reservation.wait(self.submit(method, arguments))

    def all(self, method: str, *arguments: Any) -> list[Any]:
        return self.each(method, [arguments] * len(self))
