"""Which weights vLLM is sent and when, with stand-ins for the workers. A set of weights is one number here."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import request

from rlzoo.cluster.host_memory import Keeper
from rlzoo.cluster.plan import Plan, Slot
from rlzoo.cluster.remote import RemoteVllm, WeightsOnWorkers
from rlzoo.cluster.sides import Sides
from rlzoo.engine.models.rollout import Rollout
from rlzoo.engine.settings import RunSettings


class Learner(Keeper):
    device = torch.device("cpu")

    def __init__(self, shared):
        super().__init__()
        self.weight, self.shared = torch.zeros(1), shared

    def parameters(self):
        return {"weight": self.weight}

    def on_device(self):
        return [self.weight], []

    def describe(self):
        return {"weight": (1,)}, torch.float32, "CPU"

    def share_bucket(self, *_):
        return {}

    link_bucket = share_bucket

    def send(self, _, step):
        self.shared["bucket"] = float(self.weights_after(step)["weight"])

    def save_kept(self, path):
        self.shared[path] = deepcopy(self.kept)

    def load_kept(self, path, steps):
        self.kept = {step: self.shared[path][step] for step in steps}


class Engine:
    def __init__(self, shared, level):
        self.shared, self.level, self.weight, self.drawn, self.syncs = shared, level, None, 0, 0
        self.open_buckets = self.finish_sync = self.wake = lambda *_: None

    def begin_sync(self, rounded, step):
        self.noise, self.syncs = (step + 1) / 100 * rounded, self.syncs + 1

    def receive(self, _):
        self.weight = self.shared["bucket"] + self.noise

    def sleep(self):
        self.weight = self.weight if self.level == 1 else None

    def generate(self, asked):
        self.drawn += 1
        return replace(Rollout.of([[1]], [[asked.max_tokens]]), logp=torch.tensor([[self.weight]]))

    evaluate = generate


class OneWorker(list):
    reservation = SimpleNamespace(wait=lambda calls, brief=False: list(calls.values()), meeting_place=str)

    def submit(self, method, arguments):
        return {object(): getattr(self[0], method)(*arguments[0])}

    def each(self, method, arguments):
        return list(self.submit(method, arguments).values())

    def all(self, method, *arguments):
        return self.each(method, [arguments])


def started(folder, shared, track, apart=False, level=1):
    values = {"engine": {"sampler": "vllm"}, "cluster": {"offload": True}, "vllm": {"sleep_level": level}}
    settings = RunSettings.parse(values | {"sampler": track}, "the test")
    learner, engine = Learner(shared), Engine(shared, level)
    placed = Plan((Slot(0, 0),), ((Slot(0, int(apart)),),), not apart)
    sides = Sides(OneWorker([learner]), OneWorker([engine]), placed, settings, folder)
    sampler = RemoteVllm(sides, settings, folder)
    sampler.sync(WeightsOnWorkers(), 0)
    return sides, sampler, learner, engine


@pytest.mark.parametrize(("apart", "level"), [(False, 1), (False, 2), (True, 1)])
@pytest.mark.parametrize(
    ("track", "wanted"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6, 7]),
        ({"lag": 2}, [0, 0, 0, 1, 2, 3, 4, 5]),
        ({"sync_every": 3}, [0, 0, 0, 3, 3, 3, 6, 6]),
        ({"lag": 1, "sync_every": 3}, [0, 0, 0, 0, 3, 3, 3, 6]),
    ],
)
@pytest.mark.parametrize("broken_after", [None, 4, 5])
def test_each_step_samples_from_the_weights_that_are_due(tmp_path, track, wanted, apart, level, broken_after):
    """The learner's weight is the number of its updates, and the noise tells which step it was drawn for."""
    shared, track, asked = {}, track | {"weight_noise": 0.1}, request(1, 1)
    sides, sampler, learner, _ = started(tmp_path, shared, track, apart, level)
    for step, due in enumerate(wanted, 1):
        rollout = sampler.generate(replace(asked, max_tokens=step))
        assert (int(rollout.tokens), float(rollout.logp)) == (step, pytest.approx(due + (due + 1) / 100))
        if apart:
            sampler.sample_ahead(replace(asked, max_tokens=step + 1))
        sides.turn(sampling=False)
        learner.weight += 1
        sampler.sync(WeightsOnWorkers(), step)
        assert len(learner.kept) <= 1 + track.get("lag", 0)
        if step % 2:
            assert float(sampler.evaluate(asked).logp) == step
            sides.turn(sampling=False)
        if step == broken_after:
            state = sampler.state_dict()
            sides, sampler, learner, _ = started(tmp_path, shared, track, apart, level)
            sides.recall_learner()
            learner.weight += step
            sampler.load_state_dict(state)


def test_with_a_lag_the_next_responses_are_under_way_before_the_update(tmp_path):
    _, sampler, learner, engine = started(tmp_path, {}, {"lag": 1}, apart=True)
    for step in range(1, 5):
        sampler.generate(request(1, 1, max_tokens=step))
        sampler.sample_ahead(request(1, 1, max_tokens=step + 1))
        assert (engine.drawn, engine.syncs) == (step + 1, step)
        learner.weight += 1
        sampler.sync(WeightsOnWorkers(), step)
    assert int(sampler.generate(request(1, 1, max_tokens=9)).tokens) == 9

    _, sampler, _, engine = started(tmp_path, {}, {}, apart=True)
    sampler.sample_ahead(request(1, 1))
    assert engine.drawn == 0
