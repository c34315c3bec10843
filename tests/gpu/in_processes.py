"""A cluster's workers in plain processes, for a machine that has one GPU and no Ray."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import cloudpickle

from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.connection import ON_LOOPBACK
from rlzoo.cluster.host import Host
from rlzoo.cluster.plan import plan
from rlzoo.cluster.startup import start_backend

_HOST = Host()


def _answer(question):
    function, arguments = pickle.loads(question)
    return cloudpickle.dumps(function(_HOST, *arguments))


def _wait(pending, brief=False):
    return [pickle.loads(call.result(300)) for call in pending]


class Worker:
    """Answers as `Workers` does for one rank. Values travel as copies, where torch's own pickling would share them."""

    reservation = SimpleNamespace(wait=_wait, meeting_place=lambda folder: str(folder / "group"))

    def __init__(self, pool, name):
        self._pool, self.names = pool, [name]

    def __len__(self):
        return 1

    def _ask(self, function, *arguments):
        return {self._pool.submit(_answer, cloudpickle.dumps((function, arguments))): self.names[0]}

    def start(self, kind, needed, arguments, whole_node=False, environment=None):
        return self._ask(Host.start, ON_LOOPBACK | (environment or {}), needed, kind, *arguments[0])

    def inside(self, function):
        return _wait(self._ask(function))[0]

    def stored_once(self, value):
        return value

    def submit(self, method, arguments):
        return self._ask(Host.call, method, *arguments[0])

    def each(self, method, arguments):
        return _wait(self.submit(method, arguments))

    def all(self, method, *arguments):
        return self.each(method, [arguments])


@contextmanager
def backend_in_processes(model, settings, folder):
    """The embedded sampler and either learner, which take turns on one device."""
    spawn, placed = multiprocessing.get_context("spawn"), plan(settings, Architecture.read(model / "config.json"))
    with ProcessPoolExecutor(1, spawn) as learning, ProcessPoolExecutor(1, spawn) as sampling:
        yield start_backend(Worker(learning, "learner"), Worker(sampling, "sampler"), model, settings, placed, folder)
