"""A cluster back end beside an embedded one that serves as its reference."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ray
from support import START

from rlzoo.backends.cluster.backend import cluster_backend
from rlzoo.backends.embedded.backend import embedded_backend
from rlzoo.config.run import EngineSettings, RunSettings
from rlzoo.config.suite import load_suite
from rlzoo.models.load_model import load_model

SUITE = Path(__file__).parent / "small.toml"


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
    with cluster_backend(model, settings, folder) as remote:
        yield Pair(remote, local, settings)
