"""Both sets of workers: the sync between them, and their turns on shared GPUs."""

from pathlib import Path
from typing import TYPE_CHECKING

from rlzoo.cluster.checksums import SyncFault, require_equal
from rlzoo.cluster.plan import Plan
from rlzoo.cluster.transfer import Address, buckets, size_of
from rlzoo.engine.settings import RunSettings

if TYPE_CHECKING:
    from rlzoo.cluster.workers import Workers


class Sides:
    def __init__(
        self, learners: "Workers", samplers: "Workers", plan: Plan, settings: RunSettings, folder: Path
    ) -> None:
        self.learners, self.samplers, self._shared, self._sampling = learners, samplers, plan.shared, True
        self._wait, self._offloads = learners.reservation.wait, plan.shared and settings.cluster.offload
        self._discards = settings.engine.sampler == "vllm" and settings.vllm.sleep_level == 2
        self.held: tuple[bool, int | None] | None = None
        """The arguments of the sync whose weights the sampler still has."""
        shapes, dtype, self.device_name = learners.all("describe")[0]
        self.buckets = buckets(shapes, settings.cluster.bucket_mb * 1e6 / dtype.itemsize)
        size, gpus = max(map(size_of, self.buckets)), [slot for slots in plan.samplers for slot in slots]
        linking = {}
        if plan.shared:
            addresses: list[Address] = learners.all("share_bucket", size)
        else:
            store = learners.reservation.meeting_place(folder)
            link = {"store": store, "members": 1 + len(gpus), "minutes": settings.cluster.short_minutes}
            first, *addresses = (link | {"rank": rank} for rank in range(1 + len(gpus)))
            linking = learners.submit("link_bucket", [(size, first), *[(size, None)] * (len(learners) - 1)])
        common = {"size": size, "dtype": str(dtype).removeprefix("torch.")}
        by_engine = [([addresses[gpus.index(slot)] | common for slot in slots],) for slots in plan.samplers]
        self._wait(linking | samplers.submit("open_buckets", by_engine), brief=True)

    def turn(self, sampling: bool) -> None:
        if not self._shared or sampling == self._sampling:
            return
        if sampling:
            self.learners.all("offload" if self._offloads else "release")
            self.samplers.all("wake")
        else:
            self.samplers.all("sleep")
            self.held = None if self._discards else self.held
            if self._offloads:
                self.learners.all("reload")
        self._sampling = sampling

    def recall_learner(self) -> None:
        """Before its state is read or written."""
        if self._offloads:
            self.turn(sampling=False)

    def sync(self, distorted: bool, step: int | None = None) -> None:
        """Send the weights as they were after `step` if the learner has kept those, and else its current ones."""
        self.turn(sampling=True)
        self.held = None
        self.samplers.all("begin_sync", distorted, step)
        for entries in self.buckets:
            sending = self.learners.submit("send", [(entries, step)] * len(self.learners))
            if self._shared:
                self._wait(sending, brief=True)
            self._wait(sending | self.samplers.submit("receive", [(entries,)] * len(self.samplers)), brief=True)
        self.samplers.all("finish_sync")
        self.held = (distorted, step)

    def peak_memory(self, phase: str) -> float | None:
        workers = self.samplers if phase in ("sampling", "evaluating") else self.learners
        return max(filter(None, workers.all("peak_gb")), default=None)

    def check_sync(self) -> None:
        """Each sampler has read the model's files by itself. Blanked, it must get the same from the learner."""
        loaded = self.samplers.all("checksums")
        self.samplers.all("blank")
        self.sync(distorted=False)
        for name, before, after in zip(self.samplers.names, loaded, self.samplers.all("checksums"), strict=True):
            try:
                require_equal(before, after)
            except SyncFault as error:
                raise SyncFault(f"{name}: {error}") from None
