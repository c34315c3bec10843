"""A learner and a sampler in two processes on one device, against the embedded learner on the CPU."""

from contextlib import contextmanager

import pytest
import torch
from cluster.on_workers import megatron_gradient
from in_processes import backend_in_processes
from support import ROOT, START, assert_near, experience, request, start_model

import rlzoo
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.loop import Trainer
from rlzoo.runs.suite import load_suite
from rlzoo.tasks.wordy import WordyTask

GPU = pytest.mark.gpu
COMMON = ("engine.sampler=embedded", "engine.compiled=false", "engine.replay=r2", "optimiser.warmup_updates=0")


@contextmanager
def pair(folder, device, learner, *changes):
    if learner == "megatron":
        pytest.importorskip("transformers")
    chosen = [*COMMON, f"engine.device={device}", f"engine.learner={learner}", *changes]
    settings = load_suite(str(ROOT / "tests/cluster/small.toml"), chosen).run_settings("exact", 0)
    with backend_in_processes(START, settings, folder) as remote:
        yield remote, embedded_backend(start_model(compiled=False), settings), settings


def replayed_experience(local, **changes):
    """The routes are replayed, since rounding may break a router's tie the other way."""
    rollout = local.sampler.generate(request(5, 3, **changes))
    return experience(local.learner, rollout, local.learner.logprobs(rollout).routes)


def allocated(_):
    return torch.cuda.memory_allocated()


@pytest.mark.parametrize(
    ("device", "kind"),
    [("cpu", "embedded"), pytest.param("cuda", "embedded", marks=GPU), pytest.param("cuda", "megatron", marks=GPU)],
)
def test_updates_an_offload_a_sync_and_a_checkpoint(tmp_path, device, kind):
    with pair(tmp_path, device, kind, "cluster.offload=true") as (remote, local, _):
        learner, workers, algorithm = remote.learner, remote.learner.sides.learners, rlzoo.algorithm("grpo")
        batch = replayed_experience(local)
        rollout, routes = batch.rollout, batch.replay
        start = local.learner.logprobs(rollout, routes).logp
        for _ in range(3):
            wanted = local.learner.update(batch, algorithm, 0)
            assert learner.update(batch, algorithm, 0) == pytest.approx(wanted, rel=1e-3, abs=1e-5)
        trained = learner.logprobs(rollout, routes).logp
        assert_near(trained - start, local.learner.logprobs(rollout, routes).logp - start, 0.01)
        assert_near(learner.base_logp(rollout, routes), start)

        unreplayed = learner.logprobs(rollout).logp
        before = workers.inside(allocated)
        remote.sampler.sync(learner.weights())
        if device == "cuda":
            # Weights, gradients and Adam's two moments.
            assert before - workers.inside(allocated) >= 4 * local.learner.gradient.nbytes
        assert_near(remote.sampler.logprobs(rollout, 1.0) - start, unreplayed - start, 0.01)

        saved = learner.state_dict()
        learner.update(batch, algorithm, 0)
        unbroken = learner.logprobs(rollout, routes).logp
        learner.load_state_dict(saved)
        assert_near(learner.logprobs(rollout, routes).logp, trained)
        learner.update(batch, algorithm, 0)
        assert_near(learner.logprobs(rollout, routes).logp - trained, unbroken - trained, 0.01)


@GPU
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.2)])
def test_megatrons_gradient(tmp_path, device, precision, tolerance):
    with pair(tmp_path, device, "megatron", f"megatron.precision={precision}") as (remote, local, _):
        for spec in ("grpo:eps_low=0.99,eps_high=9", "tis:eps_low=0.99,eps_high=9", "score-centering"):
            algorithm = rlzoo.algorithm(spec)
            batch = replayed_experience(local, top_logprobs=algorithm.needs_top_logprobs)
            for each in (remote, local):
                each.learner.backward(batch, algorithm, 7)
            got = remote.learner.sides.learners.inside(megatron_gradient)
            assert_near(
                torch.cat([got[name].flatten() for name in local.learner.current]), local.learner.gradient, tolerance
            )


@GPU
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("replay", ["off", "r3"])
def test_megatrons_first_ratio_is_1_in_bf16(tmp_path, device, replay):
    changes = ("megatron.precision=bf16", "optimiser.updates=4", "optimiser.learning_rate=1e-30", "rollout.prompts=8")
    with pair(tmp_path, device, "megatron", *changes, f"engine.replay={replay}") as (remote, _, settings):
        # With no room between its bounds, it clips every response whose ratio has moved its advantage's way.
        metrics = Trainer(rlzoo.algorithm("gspo:eps_low=0,eps_high=0"), WordyTask(), remote, settings).step()
    assert metrics["grad_norm"] > 0
    assert metrics["clip_fraction"] == 0
