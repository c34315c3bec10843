"""What `rlzoo preflight` finds, and its judgement of each machine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from rlzoo.cluster.node import Facts, fp8_fault
from rlzoo.errors import RunError, UserError, first_line

CHECKS = (
    *("plan", "ray", "authentication", "driver", "versions", "cards", "shared storage", "disk", "host memory"),
    *("collectives", "workers", "weight sync", "generation", "repeated pass", "update", "opening", "checkpoint"),
)


@dataclass(frozen=True)
class Check:
    check: str
    result: Literal["passed", "warning", "failed", "skipped"]
    detail: str
    """What was seen; for a failure, its cause."""
    where: str = ""
    fix: str = ""


class Stopped(Exception):
    """A check failed, and the later ones depend on it."""


@dataclass
class Checklist:
    made: list[Check] = field(default_factory=list)
    nodes: list[dict[str, Any]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, check: str, result: Any, detail: str, where: str = "", fix: str = "") -> None:
        self.made.append(Check(check, result, detail, where, fix))

    @property
    def failed(self) -> list[Check]:
        return [each for each in self.made if each.result == "failed"]

    @contextmanager
    def trying(self, check: str, fix: str = "", where: str = "") -> Iterator[None]:
        """Any error is this check's failure. A worker's error names its node."""
        try:
            yield
        except Stopped:
            raise
        except Exception as error:
            ours = isinstance(error, UserError | RunError)
            self.add(
                check, "failed", str(error) if ours else f"{type(error).__name__}: {first_line(error)}", where, fix
            )
            raise Stopped from None


@dataclass(frozen=True)
class Needs:
    versions: Mapping[str, str]
    """The command's own."""
    card_gb: float
    fp8: bool
    disk_gb: float
    """Of one run."""
    all_disk_gb: float
    host_gb: Sequence[float]
    """By node."""


def judge(facts: Facts, node: int, needs: Needs, signed: bool) -> Iterator[Check]:
    """`signed` is whether the file that this node wrote reached the command."""
    where = f"node {node} ({facts.host})"

    def finding(check: str, good: bool, detail: str, fix: str) -> Check:
        return Check(check, "passed" if good else "failed", detail, where, "" if good else fix)

    if facts.cuda_fault:
        cause, _, fix = facts.cuda_fault.rpartition(". ")
        yield finding("driver", False, f"{cause}.", fix)
    elif facts.cards:
        yield finding("driver", True, f"CUDA starts, with driver {facts.driver}.", "")
        smallest, oldest = (
            min(each.memory_gb for each in facts.cards),
            min(facts.cards, key=lambda each: each.capability),
        )
        sizes = f"{len(facts.cards)} x {oldest.name}, of {smallest:.0f} GB; a card needs about {needs.card_gb:.0f} GB."
        fix = "Split the model further, or lower vllm.memory_share or engine.micro_batch_tokens."
        yield finding("cards", smallest >= needs.card_gb, sizes, fix)
        if needs.fp8 and (fault := fp8_fault(oldest.name, oldest.capability)):
            cause, _, fix = fault.rpartition(". ")
            yield finding("cards", False, f"{cause}.", fix)

    others = [
        f"{name} is {facts.versions.get(name, 'absent')}, where the command has {needs.versions.get(name, 'none')}"
        for name in sorted({*facts.versions, *needs.versions})
        if facts.versions.get(name) != needs.versions.get(name)
    ]
    same = ", ".join(f"{name} {version}" for name, version in facts.versions.items())
    yield finding("versions", not others, f"{'; '.join(others) or same}.", "Start Ray there from the same environment.")

    seen = "It reads the model, and reads and writes the runs' folder."
    seen = seen if signed else "A file that it wrote in the runs' folder did not arrive, or it could not write one."
    seen = f"It cannot see {facts.unseen[0]}." if facts.unseen else seen
    fix = "Put --out and the model (HF_HOME) on a file system that every node mounts at the same path."
    yield finding("shared storage", signed and not facts.unseen, seen, fix)

    if facts.disk_gb is not None:
        sizes = f"{facts.disk_gb:.4g} GB are free. A run needs {needs.disk_gb:.3g}, and all {needs.all_disk_gb:.4g}."
        short = needs.disk_gb <= facts.disk_gb < needs.all_disk_gb
        fix = "Delete the checkpoint-shards folder of each run that ends."
        yield (
            Check("disk", "warning", sizes, where, fix)
            if short
            else finding("disk", facts.disk_gb >= needs.disk_gb, sizes, "Make room, or choose another --out.")
        )
    if facts.memory_gb is not None:
        sizes = f"It grants {facts.memory_gb:.0f} GB, and a run needs about {needs.host_gb[node]:.0f}."
        fix = "Ask the scheduler for all of it (--mem=0), or set cluster.offload=false or vllm.sleep_level=2."
        yield finding("host memory", facts.memory_gb >= needs.host_gb[node], sizes, fix)
