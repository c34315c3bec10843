"""The settings of a run's engine. A suite file has a table for each class."""

import re
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rlzoo.engine.cluster_settings import ClusterSettings, MegatronSettings, VllmSettings
from rlzoo.errors import unknown
from rlzoo.machine import cores
from rlzoo.settings import Settings
from rlzoo.tasks.settings import TaskSettings

NUMBER_FORMATS = ("exact", "bf16", "fp16", "fp8", *(f"int{bits}" for bits in range(2, 17)))


def _number_format(name: str) -> str:
    if name.lower() not in NUMBER_FORMATS:
        raise unknown("number format", name, NUMBER_FORMATS)
    return name.lower()


def _weight_format(name: str) -> str:
    if levels := re.fullmatch(r"levels(\d{1,9})", name.lower()):
        if not 2 <= int(levels[1]) < 2**16:
            raise ValueError(f"{name} needs from 2 to 65535 levels")
        return f"levels{int(levels[1])}"
    if name.lower() not in NUMBER_FORMATS:
        raise unknown("number format", name, (*NUMBER_FORMATS, "levels5"))
    return name.lower()


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name.lower()):
        raise unknown("device", name, ("auto", "cpu", "cuda", "cuda:N"))
    return name.lower()


NumberFormat = Annotated[str, AfterValidator(_number_format)]


class ModelSettings(Settings):
    source: str = "start"
    """`start` for the embedded checkpoint, or a Hugging Face id or folder."""
    trainable: tuple[str, ...] = ("*",)
    """Glob patterns of the weights to train; the rest stay frozen."""


class RolloutSettings(Settings):
    prompts: int = Field(default=16, ge=1)
    """Prompts in a step."""
    group_size: int = Field(default=8, ge=1)
    """Responses to each prompt."""
    max_tokens: int = Field(default=40, ge=1)
    """The generation limit."""
    temperature: float = Field(default=1.0, gt=0)
    """Used by the sampler and the learner alike."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Nucleus sampling. The sampler reports the tokens that it kept, and the learner normalises over the same ones."""
    top_k: int | None = Field(default=None, ge=1)
    """Likewise. It bounds what the sampler must report, so with a `top_p` under 1 it is 64 by default."""
    max_rounds: int = Field(default=10, ge=1)
    """Rounds of sampling in a step, for an algorithm that drops groups."""

    @property
    def most_kept(self) -> int:
        """0 where sampling is not truncated."""
        return self.top_k or (64 if self.top_p < 1 else 0)


class OptimiserSettings(Settings):
    learning_rate: float = Field(default=5e-4, ge=0)
    """Held constant after the warm-up."""
    rate_factor: float = Field(default=1.0, ge=0)
    """Multiplies it, so that a track can state its rate as a multiple of the suite's."""
    kind: Literal["adamw", "sgd"] = "adamw"
    """`adamw`, or `sgd` without momentum."""
    warmup_updates: int = Field(default=0, ge=0)
    """Updates over which the rate rises linearly from 0."""
    updates: int = Field(default=4, ge=1)
    """Updates in an epoch, on disjoint mini-batches."""
    epochs: int = Field(default=1, ge=1)
    """Passes over each step's responses."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.999)
    """AdamW's."""
    weight_decay: float = Field(default=0.0, ge=0)
    """Decoupled from the gradient, as in AdamW."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """Larger gradients are scaled down to this norm."""
    max_grad_ratio: float | None = Field(default=None, gt=1)
    """In place of `max_grad_norm`, clip at this many times the run's recent norm, whatever the scale of its loss."""

    def rate_after(self, updates: int) -> float:
        return self.learning_rate * self.rate_factor * min(1.0, (updates + 1) / (self.warmup_updates + 1))


class EvaluationSettings(Settings):
    every: int = Field(default=25, ge=0)
    """Steps between measurements of held-out accuracy; 0 turns them off."""
    problems: int = Field(default=256, ge=1)
    """Most test problems to use."""
    samples: int = Field(default=2, ge=1)
    """The k of avg@k."""
    temperature: float | None = Field(default=None, gt=0)
    """For held-out accuracy. By default, the rollout's."""
    max_tokens: int | None = Field(default=None, ge=1)
    """Likewise."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """Likewise."""
    probes: int = Field(default=128, ge=0)
    """Fixed sequences on which the discrepancy is measured too, as `probe_gap`."""
    base_every: int = Field(default=10, ge=1)
    """Steps between measurements of `kl_to_base`, each of which takes a pass under the start weights."""
    stop_on_collapse: bool = False
    """End a run once it has collapsed and two evaluations running are under half of its start accuracy."""


class EngineSettings(Settings):
    outside_identity: ClassVar[set[str]] = {"cache_share", "checkpoint_seconds", "portable", "recompute", "timings"}

    sampler: Literal["embedded", "vllm"] = "embedded"
    """`embedded` or `vllm`."""
    learner: Literal["embedded", "megatron"] = "embedded"
    """`embedded` or `megatron`."""
    replay: Literal["off", "r2", "r3"] = "off"
    """Routing replay: the learner's old routes (r2) or the sampler's (r3)."""
    device: Annotated[str, AfterValidator(_device)] = "auto"
    """`auto` takes CUDA when there is one, unless the model fits the compiled kernel."""
    threads: int = Field(default=1, ge=0)
    """CPU threads of one run; 0 takes every core."""
    compiled: bool = True
    """Use the compiled kernel where the model fits it and a C++ compiler exists."""
    portable: bool = False
    """Have the commands compute as every x86-64 CPU with AVX2 does. It slows a model that does not fit the kernel."""
    micro_batch_tokens: int = Field(default=8192, ge=1)
    """Token budget of one pass of the learner, padding included."""
    decode_tokens: int = Field(default=65536, ge=1)
    """Token budget of the sampler's key-value cache, on a CPU."""
    cache_share: float = Field(default=0.6, gt=0, le=1)
    """In place of that on a GPU, the share of its free memory that the cache may take."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """With `bf16`, a GPU computes in it wherever the track's activations are bf16 or coarser. Weights stay fp32."""
    recompute: bool = True
    """On a GPU, keep only each layer's input, and compute the layer again in the backward pass."""
    checkpoint_seconds: float = Field(default=30.0, ge=0)
    """Least time between checkpoints."""
    timings: bool = False
    """Add each phase's time, tokens a second and memory to the metrics, which a rerun then no longer repeats."""

    @property
    def thread_count(self) -> int:
        return self.threads or cores()

    @property
    def on_cluster(self) -> bool:
        return (self.sampler, self.learner) != ("embedded", "embedded")

    @property
    def unused_tables(self) -> set[str]:
        used = {self.sampler, self.learner, "cluster"} if self.on_cluster else set()
        return {"cluster", "vllm", "megatron"} - used


@dataclass(frozen=True)
class Words:
    """How a setting of a track reads on the board, when it is not at its default."""

    form: str


class Track(Settings):
    """How the sampler differs from the learner."""

    weights: Annotated[str, AfterValidator(_weight_format), Words("{} weights")] = "exact"
    """The format of the sampler's projection weights. `levels5`, say, is integers with 5 levels."""
    activations: Annotated[NumberFormat, Words("{} activations")] = "exact"
    """The format of those projections' inputs."""
    lag: Annotated[int, Words("weights that are {} steps old")] = Field(default=0, ge=0)
    """The sampler's weights are this many steps old."""
    sync_every: Annotated[int, Words("new weights every {} steps")] = Field(default=1, ge=1)
    """The sampler is sent new weights only every so many steps."""
    weight_noise: Annotated[float, Words("fresh noise of {:.0%} on its weights")] = Field(default=0.0, ge=0)
    """Gaussian noise on the projection weights, drawn at each sync, as a share of each row's root mean square."""
    weight_offset: Annotated[float, Words("a lasting error of {:.0%} in its weights")] = Field(default=0.0, ge=0)
    """The same noise, but drawn once from the seed and kept for the whole run: an error that lasts."""
    offset_seed: Annotated[int | None, Words("the error of seed {}")] = Field(default=None, ge=0)
    """The seed of that draw, in place of the run's. With it, a fork on another seed keeps its parent's error."""
    rounded: Annotated[str, AfterValidator(_weight_format), Words("the lasting error of {} start weights")] = "exact"
    """A lasting error of another shape: what rounding the start weights to this format would add to them."""
    route_jitter: Annotated[float, Words("noise of {:g} on its choice of experts")] = Field(default=0.0, ge=0, le=100)
    """Fresh Gaussian noise on each token's choice of experts, as a share of the spread of its router's logits."""

    def in_words(self) -> str:
        """What the sampler has."""
        told = [
            words.form.format(value)
            for name, value in self.model_dump(exclude_defaults=True).items()
            for words in type(self).model_fields[name].metadata
            if isinstance(words, Words)
        ]
        return ", ".join(told) or "no error"

    @property
    def staleness(self) -> int:
        """The most steps by which the sampler can be behind."""
        return self.lag + self.sync_every - 1

    def steps_behind(self, step: int) -> int:
        """Those that the learner has made since the weights with which this step samples."""
        return step - 1 - max(0, step - 1 - self.lag) // self.sync_every * self.sync_every


class Workload(Settings):
    """What a suite fixes for all of its runs."""

    steps: int = Field(default=100, ge=1)
    """Rollout steps in a run."""
    model: ModelSettings = ModelSettings()
    task: TaskSettings = TaskSettings()
    rollout: RolloutSettings = RolloutSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    engine: EngineSettings = EngineSettings()
    cluster: ClusterSettings = ClusterSettings()
    vllm: VllmSettings = VllmSettings()
    megatron: MegatronSettings = MegatronSettings()

    @property
    def evaluation_sampling(self) -> RolloutSettings:
        own = self.evaluation.model_dump(include={"temperature", "max_tokens", "top_p"}, exclude_none=True)
        return self.rollout.model_copy(update=own | {"group_size": self.evaluation.samples})

    @property
    def longest_response(self) -> int:
        return max(self.rollout.max_tokens, self.evaluation.max_tokens or 0)

    @property
    def longest_sequence(self) -> int:
        return self.task.max_prompt_tokens + self.longest_response

    @property
    def total_updates(self) -> int:
        return self.steps * self.optimiser.updates * self.optimiser.epochs

    @model_validator(mode="after")
    def _every_update_has_data(self) -> Self:
        responses = self.rollout.prompts * self.rollout.group_size
        if self.optimiser.updates > responses:
            raise ValueError(
                f"optimiser.updates is {self.optimiser.updates}, but a step has only {responses} responses"
            )
        return self


class RunSettings(Workload):
    sampler: Track = Track()
    seed: int = 0
