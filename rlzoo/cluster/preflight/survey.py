"""The checks of `rlzoo preflight` that need Ray but no model: nodes, storage, memory and collectives."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rlzoo.cluster.connection import LOOPBACK, TOKEN_FIX, authenticates
from rlzoo.cluster.plan import Slot
from rlzoo.cluster.preflight.findings import Checklist, Needs, judge
from rlzoo.cluster.workers import Reservation, Workers, reserved
from rlzoo.engine.settings import RunSettings

EXCHANGER = "rlzoo.cluster.collectives:Exchanger"
_WITHIN = "Check `nvidia-smi topo -m` and the size of /dev/shm there, and read the workers' logs with NCCL_DEBUG=INFO."
_BETWEEN = (
    "Export NCCL_SOCKET_IFNAME as the interface that links the nodes, open their firewalls to each other, "
    "and read the workers' logs with NCCL_DEBUG=INFO."
)


def check_authentication(address: str, findings: Checklist) -> None:
    if authenticates():
        findings.add("authentication", "passed", "The cluster wants a token.")
    else:
        who = "user of this machine" if address.startswith(f"{LOOPBACK}:") else "machine that reaches it"
        findings.add("authentication", "warning", f"Any {who} can run code on the cluster.", address, TOKEN_FIX)


def survey(settings: RunSettings, needs: Needs, model: Path, folder: Path, findings: Checklist) -> None:
    with findings.trying("ray", "Wait for other jobs to end; `ray status` lists them."):  # noqa: SIM117
        with reserved(settings, folder) as reservation:
            _check_nodes(reservation, needs, model, folder, findings)
            if not findings.failed:
                _check_collectives(reservation, settings, folder, findings)


def _check_nodes(reservation: Reservation, needs: Needs, model: Path, folder: Path, findings: Checklist) -> None:
    (ours := folder / "from-the-command").touch()
    needed, signs = [ours, model / "config.json"], [folder / f"from-node-{n}" for n in range(len(reservation.holders))]
    asked = {
        holder.facts.remote(signs[node], needed): f"The worker on {reservation.node_name(node)}"
        for node, holder in enumerate(reservation.holders)
    }
    with findings.trying("versions", "Start Ray there from the same environment."):
        answers = reservation.wait(asked, brief=True)
    for node, facts in enumerate(answers):
        findings.nodes.append(asdict(facts))
        # A listing, since a network file system may remember that a name was absent.
        findings.made += judge(facts, node, needs, signs[node] in folder.iterdir())


def _check_collectives(reservation: Reservation, settings: RunSettings, folder: Path, findings: Checklist) -> None:
    """Each node alone, then each with the first, then all: the first group to fail shows where the fault is."""
    cluster = settings.cluster
    slots = [Slot(node, gpu) for node in range(cluster.nodes) for gpu in range(cluster.gpus_per_node)]
    if len(slots) == 1:
        findings.add("collectives", "skipped", "A run takes one GPU.")
        return
    workers = Workers(reservation, "collective's rank", [[slot] for slot in slots])
    with findings.trying("collectives", _WITHIN):
        reservation.wait(workers.start(EXCHANGER, [folder], [(slot.gpu,) for slot in slots], True), brief=True)
    groups: list[Sequence[int]] = [(node,) for node in range(cluster.nodes) if cluster.gpus_per_node > 1]
    groups += [(0, node) for node in range(1, cluster.nodes)] + [range(cluster.nodes)] * (cluster.nodes > 2)
    for nodes in groups:
        members, where = [slot for slot in slots if slot.node in nodes], ", ".join(map(reservation.node_name, nodes))
        with findings.trying("collectives", _WITHIN if len(nodes) == 1 else _BETWEEN, where):
            minutes = min(2, cluster.short_minutes)
            link = {"store": reservation.meeting_place(folder), "members": len(members), "minutes": minutes}
            addresses = [(link | {"rank": members.index(slot)} if slot in members else None,) for slot in slots]
            speed = min(filter(None, reservation.wait(workers.submit("exchange", addresses), brief=True)))
        detail = f"{len(members)} ranks exchange values, and sum them at {speed:.2g} GB a second."
        findings.add("collectives", "passed", detail, where)
