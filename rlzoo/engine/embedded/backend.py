"""Puts the embedded sampler and learner together."""

from dataclasses import replace

from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.load_model import Loaded
from rlzoo.engine.phases import peak_gb
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RunSettings, Track
from rlzoo.errors import UserError


def embedded_learner(loaded: Loaded, settings: RunSettings) -> EmbeddedLearner:
    engine = settings.engine
    if engine.replay != "off" and not loaded.model.experts:
        raise UserError(
            f"Routing replay needs a mixture of experts, but {settings.model.source} is dense, or routes in a way "
            "that rlzoo cannot read. Set engine.replay to off."
        )
    return EmbeddedLearner(
        loaded, settings.optimiser, settings.rollout, settings.model.trainable, engine.micro_batch_tokens
    )


def embedded_backend(loaded: Loaded, settings: RunSettings) -> Backend:
    engine, learner = settings.engine, embedded_learner(loaded, settings)
    synced = [name for name, _ in learner.weights()]
    return Backend(
        sampler=EmbeddedSampler(loaded, settings.sampler, synced, engine.decode_tokens, settings.seed),
        learner=learner,
        evaluator=EmbeddedSampler(replace(loaded, weights=learner.current), Track(), (), engine.decode_tokens),
        implementation=loaded.model.kind,
        peak_memory=lambda _: peak_gb(loaded.device),
    )
