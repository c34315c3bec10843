"""How far an objective drifts towards a faulty sampler, on the start model. It takes seconds, and no training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

import torch
from torch import Tensor

from rlzoo.engine.batches import wanted_ids
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.groups import sample_groups
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.models.logprobs import token_logprobs
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch
from rlzoo.objective.samples import gradient
from rlzoo.objective.spec import widened
from rlzoo.runs.suite import Suite
from rlzoo.tasks.load_task import load_task

TRACK, PROMPTS = "quantized", 64


@dataclass(frozen=True)
class Probe:
    """One batch, whose candidates are the whole vocabulary."""

    batch: Batch
    along: Tensor
    """[seq, tok, vocabulary]: how far a push on each candidate's log-prob moves the logits along the error."""
    along_sampled: Tensor
    length_factor: float = 1.0

    @classmethod
    @torch.no_grad()
    def of(cls, suite: Suite, seed: int) -> Self:
        settings, folder = suite.run_settings(TRACK, seed), model_folder(suite.model.source)
        task, loaded = load_task(suite.task, lambda: folder), load_model(folder, suite.engine)
        sampler, prompts = embedded_backend(loaded, settings).sampler, task.training_prompts(seed, 0, PROMPTS)
        rollout = sample_groups(sampler, task, prompts, settings.rollout, ("drift",), loaded.model.vocabulary).rollout
        assert rollout.top_ids is not None
        assert rollout.top_logp is not None
        hidden, places = loaded.model.forward(loaded.weights, rollout, None).hidden, rollout.mask.nonzero(as_tuple=True)
        read = token_logprobs(loaded.model, loaded.weights, hidden, wanted_ids(rollout), 1.0, True)
        logp = rollout.logp.index_put(places, read.logp[:, 0])
        batch = Batch(
            *(logp, logp, rollout.logp, rollout.mask, torch.ones(len(logp))),
            ref_logp=logp,
            top_logp=rollout.top_logp.index_put(places, read.logp[:, 1:]),
            rollout_top_logp=rollout.top_logp,
            max_length=settings.rollout.max_tokens,
            entropy=torch.zeros_like(logp).masked_scatter(rollout.mask, read.entropy),
            screened=True,
        )
        learner = read.logp[:, 1:].exp()
        error = rollout.top_logp[places].exp() - learner
        along = torch.zeros_like(rollout.top_logp).index_put_(places, error - (learner * error).sum(-1, keepdim=True))
        sampled = (rollout.top_ids == rollout.tokens[..., None]).byte().argmax(-1, keepdim=True)
        return cls(batch, along, along.gather(-1, sampled)[..., 0], suite.length_factor)

    def drift(self, algorithm: Algorithm) -> float | None:
        """How far an advantage that says nothing moves the logits along the sampler's error. REINFORCE has 1."""
        algorithm, batch = widened(algorithm, self.length_factor), self.batch
        own, rho, sizes = self.along_sampled, (batch.logp - batch.rollout_logp).exp(), []
        for sign in (1, -1):
            signed = replace(batch, advantages=sign * batch.advantages)
            exact = _pulls(algorithm, replace(signed, rollout_logp=batch.logp, rollout_top_logp=batch.top_logp))[0]
            on_sampled, on_candidates = _pulls(algorithm, signed)
            # The fully corrected update has no drift, so taking it away removes only noise.
            moved = ((on_sampled - exact * rho) * own).sum()
            moved += (on_candidates * self.along[..., : on_candidates.shape[-1]]).sum()
            if uncorrected := float((exact * (1 - rho) * own).sum()):
                sizes.append(abs(float(moved) / uncorrected))
        return fmean(sizes) if sizes else None


def drifts(algorithms: Sequence[Algorithm], suite: Suite) -> list[float | None]:
    """Each one's mean over the errors that the suite's own seeds give the sampler."""
    probes = (Probe.of(suite, seed) for seed in suite.seeds)
    by_seed = [[probe.drift(algorithm) for algorithm in algorithms] for probe in probes]
    return [None if None in own else round(fmean(own), 2) for own in zip(*by_seed, strict=True)]


def _pulls(algorithm: Algorithm, batch: Batch) -> tuple[Tensor, Tensor]:
    """What the update adds to each sampled token's log-prob, and to those of the candidates that it reads."""
    assert batch.top_logp is not None
    assert batch.rollout_top_logp is not None
    read = slice(max(1, algorithm.needs_top_logprobs))
    logp, top_logp = (each.clone().requires_grad_() for each in (batch.logp, batch.top_logp[..., read]))
    batch = replace(batch, logp=logp, top_logp=top_logp, rollout_top_logp=batch.rollout_top_logp[..., read])
    loss = algorithm.loss(algorithm.prepare(replace(batch, state=algorithm.initial_state()), 0)).loss
    return -gradient(loss, logp), -gradient(loss, top_logp)
