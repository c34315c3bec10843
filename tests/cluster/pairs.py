"""A cluster back end beside an embedded one that serves as its reference."""

import socket
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import ray
from support import START

from rlzoo.cluster.backend import cluster_backend
from rlzoo.cluster.workers import Reservation
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.models.load_model import load_model
from rlzoo.engine.settings import EngineSettings, RunSettings
from rlzoo.runs.suite import load_suite

SUITE = Path(__file__).parent / "small.toml"
WARY = str(Path(__file__).parent / "wary.py")


@dataclass
class Pair:
    remote: object
    local: object
    settings: RunSettings

    @property
    def sides(self):
        return self.remote.learner.sides

    def inside(self, side, function, *arguments):
        actors = getattr(self.sides, side)._actors
        return ray.get([actor.__ray_call__.remote(function, *arguments) for actor in actors], timeout=120)


@contextmanager
def pair(folder, *changes, track="exact", model=START):
    settings = load_suite(str(SUITE), changes).run_settings(track, 0)
    local = embedded_backend(load_model(model, EngineSettings(device="cpu", compiled=False)), settings)
    # The nodes share an address, so they would meet in a file. A port is opened only where nothing can reach it.
    apart = settings.cluster.nodes > 1 and [name for _, name in socket.if_nameindex()] == ["lo"]
    with (
        patch.object(Reservation, "spans_machines", lambda _: apart),
        cluster_backend(model, settings, folder) as remote,
    ):
        yield Pair(remote, local, settings)
