"""Puts the embedded sampler and learner together."""

from dataclasses import replace

from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.engine.models.load_model import Loaded
from rlzoo.engine.models.precision import wide
from rlzoo.engine.models.pretrained import Pretrained
from rlzoo.engine.phases import peak_gb
from rlzoo.engine.protocols import Backend
from rlzoo.engine.settings import RunSettings, Track
from rlzoo.errors import UserError


def economise(model: Pretrained, settings: RunSettings) -> None:
    """bf16 would add an error to a track that has none, or one as fine as fp16's."""
    model.in_bf16 = settings.engine.precision == "bf16" and wide(settings.sampler.activations) == "bf16"
    model.recomputes = settings.engine.recompute


def embedded_learner(loaded: Loaded, settings: RunSettings) -> EmbeddedLearner:
    engine = settings.engine
    if engine.replay != "off" and not loaded.model.experts:
        raise UserError(
            f"Routing replay needs a mixture of experts, but {settings.model.source} is dense, or routes in a way "
            "that rlzoo cannot read. Set engine.replay to off."
        )
    if isinstance(loaded.model, Pretrained) and loaded.device.type == "cuda":
        economise(loaded.model, settings)
    return EmbeddedLearner(
        loaded, settings.optimiser, settings.rollout, settings.model.trainable, engine.micro_batch_tokens
    )


def embedded_backend(loaded: Loaded, settings: RunSettings) -> Backend:
    engine, learner = settings.engine, embedded_learner(loaded, settings)
    synced = [name for name, _ in learner.weights()]
    if isinstance(loaded.model, Pretrained):
        # So that the weights as they were loaded take no memory.
        loaded.model.adopt(learner.current)
        loaded.weights.update(learner.weights())
    return Backend(
        sampler=EmbeddedSampler(loaded, settings.sampler, synced, engine, settings.seed, beside_learner=True),
        learner=learner,
        evaluator=EmbeddedSampler(replace(loaded, weights=learner.current), Track(), (), engine),
        implementation=loaded.model.kind,
        peak_memory=lambda _: peak_gb(loaded.device),
    )
