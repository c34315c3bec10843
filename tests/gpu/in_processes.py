"""A cluster's workers in plain processes, for a machine that has one GPU and no Ray."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import cloudpickle

from rlzoo.backends.cluster.architecture import Architecture
from rlzoo.backends.cluster.connection import ON_LOOPBACK
from rlzoo.backends.cluster.host import Host
from rlzoo.backends.cluster.megatron.learner import MegatronLearner
from rlzoo.backends.cluster.plan import plan
from rlzoo.backends.cluster.remote import RemoteEvaluator, RemoteLearner, RemoteSampler
from rlzoo.backends.cluster.sides import Sides
from rlzoo.engine.protocols import Backend

_HOST = Host()


def _answer(question):
    function, arguments = pickle.loads(question)
    return cloudpickle.dumps(function(_HOST, *arguments))


def _wait(pending, brief=False):
    return [pickle.loads(call.result(300)) for call in pending]


class Worker:
    """Answers as `Workers` does for one rank. Values travel as copies, where torch's own pickling would share them."""

    reservation = SimpleNamespace(wait=_wait)

    def __init__(self, pool, kind, *arguments):
        self._pool, self.names = pool, [kind]
        self.starting = self._ask(Host.start, ON_LOOPBACK | {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}, [], kind, *arguments)

    def __len__(self):
        return 1

    def _ask(self, function, *arguments):
        return {self._pool.submit(_answer, cloudpickle.dumps((function, arguments))): self.names[0]}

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
    spawn, megatron = multiprocessing.get_context("spawn"), settings.engine.learner == "megatron"
    with ProcessPoolExecutor(1, spawn) as learning, ProcessPoolExecutor(1, spawn) as sampling:
        if megatron:
            place = (folder / "group", 0, 1, 0)
            learners = Worker(learning, "rlzoo.backends.cluster.megatron.rank:MegatronRank", model, settings, *place)
        else:
            learners = Worker(learning, "rlzoo.backends.embedded_workers:LearnerWorker", model, settings)
        samplers = Worker(sampling, "rlzoo.backends.embedded_workers:SamplerWorker", model, settings)
        _wait(learners.starting | samplers.starting)
        learners.all("offload" if settings.cluster.offload else "release")
        sides = Sides(learners, samplers, plan(settings, Architecture.read(model / "config.json")), settings, folder)
        sides.check_sync()
        sampler = RemoteSampler(sides, settings, folder / "sampler")
        learner = (MegatronLearner if megatron else RemoteLearner)(sides, settings, folder / "learner")
        sampler.sync(learner.weights(), 0)
        yield Backend(sampler, learner, RemoteEvaluator(sampler), sides.device_name, sides.peak_memory)
