"""Each family of transformers' models on a GPU, against the same on the CPU."""

import pytest
import torch
from support import assert_near, experience, request

import rlzoo
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.models.load_model import load_model
from rlzoo.engine.settings import EngineSettings, RunSettings

pytest.importorskip("transformers")
from tiny_models import FAMILIES, tiny_model

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("device", ["cuda"])]


@pytest.mark.parametrize("family", FAMILIES)
def test_it_samples_scores_and_learns_alike(tmp_path, device, family):
    tiny_model(family, tmp_path)
    cpu, gpu = (
        embedded_backend(load_model(tmp_path, EngineSettings(device=each)), RunSettings()) for each in ("cpu", device)
    )
    rollout = gpu.sampler.generate(request(3, 2, max_tokens=12))
    wanted = cpu.learner.logprobs(rollout)
    torch.testing.assert_close(rollout.logp, wanted.logp, atol=1e-3, rtol=0)
    torch.testing.assert_close(gpu.learner.logprobs(rollout).logp, wanted.logp, atol=1e-3, rtol=0)
    batch = experience(cpu.learner, rollout, wanted.routes)
    for each in (cpu, gpu):
        each.learner.backward(batch, rlzoo.algorithm("grpo"), 0)
    assert_near(gpu.learner.gradient.cpu(), cpu.learner.gradient, 1e-3)
