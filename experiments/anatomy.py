"""What routing flips do to one set of weights: how often they come, how hard they hit, and where."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rlzoo.engine.embedded.backend import embedded_learner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.groups import sample_groups
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.models.qwen3_moe import Pass, Qwen3Moe
from rlzoo.objective.advantages import group_advantages
from rlzoo.runs.checkpoints import learner_state
from rlzoo.runs.suite import Suite
from rlzoo.tasks.load_task import load_task

TRACK, PROMPTS = "routing", 96


class Anatomy(NamedTuple):
    kl: float
    """What k3 estimates, summed over the vocabulary, so that it is less noisy."""
    near_tie: float
    apart: float
    from_prompt: float
    overrated: float
    their_gradient: float


class _Watched(Pass):
    """Keeps each router's lead over the first expert left out, and what taking that one instead would change."""

    leads: tuple[Tensor, ...] = ()
    changes: tuple[Tensor, ...] = ()

    def _mix(
        self, name: str, stream: Tensor, normed: Tensor, forced: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        logits = functional.linear(normed, self.weights[f"{name}.gate.weight"])
        values, experts = logits.topk(self.config.num_experts_per_tok + 1)
        own, chosen = super()._mix(name, stream, normed, forced, noise)
        other, _ = super()._mix(name, stream, normed, torch.cat([experts[:, :-2], experts[:, -1:]], 1), None)
        self.leads += ((values[:, -2] - values[:, -1]) / logits.std(-1, correction=0),)
        self.changes += ((other - own).norm(dim=-1) / own.norm(dim=-1),)
        return own, chosen


@torch.no_grad()
def anatomy(suite: Suite, checkpoint: Path | None, seed: int) -> Anatomy:
    """Of a kept checkpoint or of the start model, on the seed's first prompts and under the noise of `routing`."""
    settings, folder = suite.run_settings(TRACK, 0), model_folder(suite.model.source)
    task, loaded = load_task(suite.task, lambda: folder), load_model(folder, suite.engine)
    assert isinstance(loaded.model, Qwen3Moe)
    learner = embedded_learner(loaded, settings)
    if checkpoint:
        learner.load_state_dict(learner_state(checkpoint))
    config, weights = loaded.model.config, learner.current
    sampler = EmbeddedSampler(replace(loaded, weights=weights), settings.sampler, (), settings.engine)
    prompts = task.training_prompts(seed, 0, PROMPTS)
    groups = sample_groups(sampler, task, prompts, settings.rollout, ("anatomy", seed), loaded.model.vocabulary)
    rollout, watched = groups.rollout, _Watched(config, weights)
    positions, (row, column) = torch.arange(rollout.ids.shape[1]), rollout.mask.nonzero(as_tuple=True)
    free, routes = watched.run(rollout.ids, positions)
    assert rollout.top_logp is not None
    assert rollout.routes is not None
    assert routes is not None
    in_prompt = (positions < rollout.prompt_lengths[:, None])[..., None, None]
    replayed, _ = Pass(config, weights).run(rollout.ids, positions, replay=rollout.routes.where(in_prompt, routes))
    logq = rollout.top_logp[row, column]
    logp, mended = (
        loaded.model.logits(weights, hidden[row, rollout.predictors[row, column]]).log_softmax(-1)
        for hidden in (free, replayed)
    )
    kl, left = (float((logq.exp() * (logq - each)).sum(-1).mean()) for each in (logp, mended))
    sampled = functional.one_hot(rollout.tokens[row, column], logp.shape[1])
    overrated = ((logp - logq) * sampled).sum(-1) < math.log(0.5)
    scale = group_advantages(groups.rewards, "grpo").flatten().abs() / rollout.lengths
    pulls = scale[row] * (sampled - logp.exp()).norm(dim=-1)
    real = (positions < (rollout.prompt_lengths + rollout.lengths)[:, None]).flatten()
    return Anatomy(
        kl=kl,
        near_tie=float((torch.stack(watched.leads)[:, real] < settings.sampler.route_jitter).float().mean()),
        apart=float(torch.stack(watched.changes)[:, real].mean()),
        from_prompt=1 - left / kl,
        overrated=float(overrated.float().mean()),
        their_gradient=float(pulls[overrated].sum() / pulls.sum().clamp(min=1e-12)),
    )
