"""A model's sizes, from its config alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlzoo.errors import UserError, first_line, optional_import

# The models of the built-in suites, so that a dry run needs no network.
_KNOWN: dict[str, dict[str, Any]] = {
    "Qwen/Qwen3-30B-A3B": {
        "kind": "qwen3_moe",
        **{"layers": 48, "width": 2048, "heads": 32, "kv_heads": 4, "head_size": 128},
        **{"vocabulary": 151936, "inner": 768, "experts": 128, "active_experts": 8},
    },
    "Qwen/Qwen3-1.7B": {
        "kind": "qwen3",
        **{"layers": 28, "width": 2048, "heads": 16, "kv_heads": 8, "head_size": 128, "tied": True},
        **{"vocabulary": 151936, "inner": 6144},
    },
    "Qwen/Qwen3-0.6B": {
        "kind": "qwen3",
        **{"layers": 28, "width": 1024, "heads": 16, "kv_heads": 8, "head_size": 128, "tied": True},
        **{"vocabulary": 151936, "inner": 3072},
    },
    "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B": {
        "kind": "qwen2",
        **{"layers": 28, "width": 1536, "heads": 12, "kv_heads": 2, "head_size": 128},
        **{"vocabulary": 151936, "inner": 8960},
    },
    "ibm-granite/granite-3.1-1b-a400m-instruct": {
        "kind": "granitemoe",
        **{"layers": 24, "width": 1024, "heads": 16, "kv_heads": 8, "head_size": 64, "tied": True},
        **{"vocabulary": 49155, "inner": 512, "experts": 32, "active_experts": 8},
    },
}
_UNUSUAL = ("attention_bias", "mlp_only_layers", "use_sliding_window", "quantization_config")


@dataclass(frozen=True)
class Architecture:
    kind: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    inner: int
    """The width of one expert, or of the dense feed-forward layer."""
    experts: int = 0
    active_experts: int = 0
    tied: bool = False
    norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    renormalised_gates: bool = True
    unusual: tuple[str, ...] = ()
    """Options of the config that the Megatron learner does not implement."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            config = json.loads(path.read_text(encoding="utf-8"))
            rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
            width, heads = config["hidden_size"], config["num_attention_heads"]
            usual = {
                "rope_type": rope.get("rope_type", rope.get("type", "default")) == "default",
                "hidden_act": config.get("hidden_act", "silu") == "silu",
                "decoder_sparse_step": config.get("decoder_sparse_step", 1) == 1,
            } | {option: not config.get(option) for option in _UNUSUAL}
            return cls(
                kind=config["model_type"],
                layers=config["num_hidden_layers"],
                width=width,
                heads=heads,
                kv_heads=config.get("num_key_value_heads") or heads,
                head_size=config.get("head_dim") or width // heads,
                vocabulary=config["vocab_size"],
                inner=config.get("moe_intermediate_size") or config["intermediate_size"],
                experts=config.get("num_experts") or config.get("num_local_experts") or 0,
                active_experts=config.get("num_experts_per_tok") or 0,
                tied=config.get("tie_word_embeddings", False),
                norm_eps=config.get("rms_norm_eps", 1e-6),
                rope_theta=(config | rope).get("rope_theta", 10000.0),
                renormalised_gates=config.get("norm_topk_prob", False),
                unusual=tuple(option for option, plain in usual.items() if not plain),
            )
        except KeyError as error:
            raise UserError(f"{path} has no {error.args[0]}, which placing the model on a cluster needs.") from None
        except (OSError, ValueError, AttributeError, TypeError) as error:
            raise UserError(f"Cannot read {path}: {first_line(error)}") from None

    @classmethod
    def without_weights(cls, source: str) -> Self:
        from rlzoo.engine.models.load_model import model_folder

        if (config := Path(source).expanduser() / "config.json").is_file():
            return cls.read(config)
        if source in _KNOWN:
            return cls(**_KNOWN[source])
        if source.count("/") != 1 or source.startswith((".", "/", "~")) or Path(source).exists():
            return cls.read(model_folder(source) / "config.json")
        hub = optional_import("huggingface_hub", "hf", "A model from the hub")
        try:
            config = Path(hub.hf_hub_download(source, "config.json"))
        except Exception as error:  # the hub's errors share no base class
            raise UserError(f"The hub did not provide the config of {source}: {first_line(error)}") from None
        return cls.read(config)

    @property
    def expert_parameters(self) -> int:
        """In one layer."""
        return 3 * self.width * self.inner * self.experts

    @property
    def dense_parameters(self) -> int:
        """In one layer, without the norms."""
        attention = 2 * self.width * self.head_size * (self.heads + self.kv_heads)
        return attention + self.width * (self.experts or 3 * self.inner)

    @property
    def parameters(self) -> int:
        embeddings = self.vocabulary * self.width * (1 if self.tied else 2)
        return embeddings + self.layers * (self.dense_parameters + self.expert_parameters)


def parameter_shapes(folder: Path) -> dict[str, tuple[int, ...]]:
    """The weights that transformers expects, which is what a sync must bring."""
    import torch

    transformers = optional_import("transformers", "cluster", "A cluster")
    with torch.device("meta"):
        module = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    return {name: tuple(parameter.shape) for name, parameter in module.named_parameters()}
