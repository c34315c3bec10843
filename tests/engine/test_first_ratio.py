"""Which device a run takes, and that a pass's neighbours change nothing that an update reads."""

from dataclasses import replace

import pytest
import torch
from support import START, assert_near, request, trainer
from tiny_models import tiny_model

from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.load_model import device_for, load_model
from rlzoo.engine.models.logprobs import token_logprobs
from rlzoo.engine.models.packed_attention import _FAMILIES
from rlzoo.engine.settings import EngineSettings, OptimiserSettings, RolloutSettings, Track


def test_auto_keeps_the_cpu_for_a_model_that_fits_the_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    tiny_model("llama", tmp_path)
    assert load_model(START, EngineSettings()).device.type == "cpu"
    for folder, changes in ((tmp_path, {}), (START, {"compiled": False}), (START, {"device": "cuda"})):
        assert device_for(folder, EngineSettings(**changes)).type == "cuda"


class Sociable:
    """A model whose rounding depends on a response's neighbours, as bf16 on a GPU does, but by far more."""

    def __init__(self, model):
        self._model = model

    def __getattr__(self, name):
        return getattr(self._model, name)

    def forward(self, weights, rollout, replay):
        out = self._model.forward(weights, rollout, replay)
        return out._replace(hidden=out.hidden * (1 + 0.01 * rollout.ids.sum().sin()))


@pytest.mark.parametrize("model", ["kernel", "pytorch", "transformers", "sociable"])
@pytest.mark.parametrize(
    ("spec", "changes"),
    [
        ("gspo", ["engine.micro_batch_tokens=200"]),
        ("dapo", ["engine.replay=r2", "optimiser.epochs=2"]),
        ("grpo:kl_beta=0.1", ["engine.replay=r3"]),
    ],
)
def test_the_first_updates_log_probs_are_the_old_ones_bit_for_bit(tmp_path, model, spec, changes):
    if model == "transformers":
        tiny_model("qwen3_moe", tmp_path, vocab_size=112)
    engine = EngineSettings(compiled=model == "kernel", device="cpu")
    loaded = load_model(tmp_path if model == "transformers" else START, engine)
    loaded = replace(loaded, model=Sociable(loaded.model)) if model == "sociable" else loaded
    run, gaps = trainer(spec, "quantized", "optimiser.updates=2", *changes, loaded=loaded), []
    grade, loss, update = run.task.grade, run.algorithm.loss, run.backend.learner.update

    def some_groups_flat(*given):
        graded = grade(*given)
        graded.correct[:] = [row % 2 and row // run.settings.rollout.group_size % 3 for row in range(len(given[0]))]
        return graded

    def watching(batch):
        gaps.append(float((batch.logp.detach() - batch.old_logp)[batch.mask].abs().max()))
        return loss(batch)

    def once(*given):
        metrics, run.algorithm.loss = update(*given), loss
        norms.append(metrics["grad_norm"])
        return metrics

    run.task.grade, run.algorithm.loss, run.backend.learner.update, norms = some_groups_flat, watching, once, []
    run.step()
    assert norms[0] > 0
    assert set(gaps) == {0}


@pytest.mark.parametrize("family", _FAMILIES)
def test_a_packed_pass_gives_the_gradient_of_transformers_own(tmp_path, family):
    plain = tiny_model(family, tmp_path)
    loaded = load_model(tmp_path, EngineSettings(device="cpu"))
    rollout = EmbeddedSampler(loaded, Track()).generate(request(2, 3, max_tokens=6, stop_ids=range(60)))
    assert getattr(loaded.model, "packs", True)
    assert len(rollout.lengths.unique()) > 1
    weights = EmbeddedLearner(loaded, OptimiserSettings(), RolloutSettings()).current
    hidden, tokens = loaded.model.forward(weights, rollout, None).hidden, rollout.tokens[rollout.mask][:, None]
    got = token_logprobs(loaded.model, weights, hidden, tokens, 1.0).logp
    logits = plain(rollout.ids).logits[torch.arange(len(rollout))[:, None], rollout.predictors][rollout.mask]
    wanted = logits.log_softmax(-1).gather(1, tokens)
    assert_near(got, wanted, 1e-5)
    (got.sum() + wanted.sum()).backward()
    for name, parameter in plain.named_parameters():
        assert_near(weights[name].grad, parameter.grad, 1e-3)
