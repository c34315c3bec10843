"""Reserving GPUs, starting workers on them, and waiting for workers without ever hanging."""

import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rlzoo.cluster.connection import inherited
from rlzoo.cluster.host import Host
from rlzoo.cluster.plan import Slot
from rlzoo.engine.settings import Workload
from rlzoo.errors import RunError, UserError, WorkerError, first_line

TRACEBACK, LOGS = "worker-error.txt", "worker-logs"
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
        self._group, self._folder, self._settings = group, run_folder, settings.cluster
        self._count = settings.cluster.gpus_per_node * (_resource(settings) == "GPU")
        self.actors: list[Any] = []
        self.files: list[Path] = []

    def hold(self) -> None:
        try:
            ray.get(self._group.ready(), timeout=60 * self._settings.timeout_minutes)
        except GetTimeoutError:
            raise WorkerError("The run's GPUs did not come free within cluster.timeout_minutes.") from None
        # One actor on each node holds its GPUs, so that two workers can then be given the same one.
        self.holders = [self.actor(node, self._count) for node in range(self._settings.nodes)]
        asked = {each.whereabouts.remote(): f"Node {node}" for node, each in enumerate(self.holders)}
        self._hosts, self._addresses, self._gpus = zip(*self.wait(asked, brief=True), strict=True)

    def node_name(self, node: int) -> str:
        return f"node {node} ({self._hosts[node]})"

    def visible(self, node: int, gpus: Sequence[int] | None) -> str:
        return ",".join(gpu for index, gpu in enumerate(self._gpus[node]) if gpus is None or index in gpus)

    def spans_machines(self) -> bool:
        return len(set(self._addresses)) > 1

    def meeting_place(self, folder: Path) -> str:
        """For one new process group."""
        if self.spans_machines():
            return self.wait({self.holders[0].serve_store.remote(self._addresses[0]): "Node 0"}, brief=True)[0]
        self.files.append(folder / f"group-{uuid.uuid4().hex}")
        return str(self.files[-1])

    def log_of(self, name: str) -> Path:
        (self._folder / LOGS).mkdir(exist_ok=True)
        return self._folder / LOGS / (re.sub(r"\W+", "-", name.replace("'s", "")) + ".log")

    def actor(self, node: int, gpus: int = 0) -> Any:
        strategy = PlacementGroupSchedulingStrategy(self._group, node)
        host: Any = ray.remote(Host).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=strategy)
        self.actors.append(host.remote())
        return self.actors[-1]

    def wait(self, pending: Pending, brief: bool = False) -> list[Any]:
        """The first failure ends the wait, since the other workers may be blocked on the one that failed."""
        minutes = self._settings.short_minutes if brief else self._settings.timeout_minutes
        results, left, deadline = {}, list(pending), time.monotonic() + 60 * minutes
        while left:
            ready, left = ray.wait(left, timeout=max(0, deadline - time.monotonic()))
            if not ready:
                limit = "timeout" if minutes == self._settings.timeout_minutes else "stall"
                others = f", like {len(left) - 1} more," if left[1:] else ""
                raise WorkerError(f"{pending[left[0]]}{others} did not answer within cluster.{limit}_minutes.")
            try:
                results[ready[0]] = ray.get(ready[0])
            except RayError as error:
                raise self._explain(error, pending[ready[0]], {call: pending[call] for call in left}) from None
        return [results[call] for call in pending]

    def _explain(self, error: RayError, name: str, others: Pending) -> Exception:
        if isinstance(error, RayTaskError) and isinstance(error.cause, UserError):
            return UserError(f"{name}: {error.cause}")
        if re.search("No space left on device|Disk quota exceeded", str(error)):
            # No WorkerError, since new workers would find the disk as full.
            return RunError(f"{name} found the disk full. Make room, and run the same command again.")
        (self._folder / TRACEBACK).write_text(f"{name}\n{error}\n", encoding="utf-8")
        where = f"See {TRACEBACK} and {LOGS}/ in {self._folder}."
        if isinstance(error, RayTaskError):
            # A rank often notices its peer's death before Ray does.
            ended = ray.wait(list(others), num_returns=len(others), timeout=3)[0] if others else []
            dead = [others[call] for call in ended if _died(call)]
            if not dead:
                cause = first_line(error.cause).rstrip(".")
                return WorkerError(f"{name} failed with {type(error.cause).__name__}: {cause}. {where}")
            name = dead[0]
        return WorkerError(f"{name} died: it was killed, ran out of memory or lost its node. {where}")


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
        for path in reservation.files:
            path.unlink(missing_ok=True)


class Workers:
    """The learner's ranks, or the sampler's engines."""

    def __init__(self, reservation: Reservation, role: str, slots: Sequence[Sequence[Slot]]) -> None:
        self.reservation, self._slots = reservation, slots
        self._actors = [reservation.actor(each[0].node) for each in slots]
        self.names = [f"The {role} {n} on {reservation.node_name(each[0].node)}" for n, each in enumerate(slots)]
        for number, actor in enumerate(self._actors):
            actor.log_to.remote(reservation.log_of(f"{role} {number}"))

    def __len__(self) -> int:
        return len(self._actors)

    def start(
        self,
        kind: str,
        needed: list[Path],
        arguments: Sequence[tuple[Any, ...]],
        whole_node: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> Pending:
        """`whole_node` shows a worker all of the run's GPUs on its node, which NCCL needs to link them directly."""
        pending, common = {}, inherited() | dict(environment or {})
        for actor, name, slots, own in zip(self._actors, self.names, self._slots, arguments, strict=True):
            gpus = self.reservation.visible(slots[0].node, None if whole_node else [slot.gpu for slot in slots])
            pending[actor.start.remote(common | {"CUDA_VISIBLE_DEVICES": gpus}, needed, kind, *own)] = name
        return pending

    def stored_once(self, value: Any) -> Any:
        """An argument for several workers, of which each node then fetches one copy."""
        return ray.put(value)

    def submit(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> Pending:
        """With fewer arguments than workers, the last workers sit idle."""
        calls = zip(self._actors, self.names, arguments, strict=False)
        return {actor.call.remote(method, *own): name for actor, name, own in calls}

    def each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.reservation.wait(self.submit(method, arguments))

    def all(self, method: str, *arguments: Any) -> list[Any]:
        return self.each(method, [arguments] * len(self))
