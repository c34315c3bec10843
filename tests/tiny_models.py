"""Random models of transformers, with a byte-level tokenizer."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SIZES = {"vocab_size": 258, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
ENDS = {"eos_token_id": 1, "bos_token_id": 0, "pad_token_id": 1, "initializer_range": 0.2}
_LAYERS = {"num_key_value_heads": 1, "intermediate_size": 16}
KINDS = {
    "granitemoe": _LAYERS | {"num_local_experts": 6, "num_experts_per_tok": 2, "logits_scaling": 2.0},
    "qwen3_moe": _LAYERS | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
    "llama": _LAYERS | {"tie_word_embeddings": True},
    "qwen3": _LAYERS,
    "gpt2": {},
}
_ROUTED = _LAYERS | {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
_SHARED = _ROUTED | {"num_experts": 6, "shared_expert_intermediate_size": 8}
_HYBRID = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
_GROUPED = _ROUTED | {"n_routed_experts": 6, "n_group": 2, "topk_group": 1, "routed_scaling_factor": 2.5}
_LATENT = {
    "num_key_value_heads": 2,
    "q_lora_rank": 8,
    "kv_lora_rank": 8,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
READ_MOES = {
    "granitemoe": KINDS["granitemoe"],
    "qwen3_moe": KINDS["qwen3_moe"],
    "qwen2_moe": _SHARED,
    "qwen3_next": _SHARED | _HYBRID,
    "qwen3_5_moe_text": _SHARED | _HYBRID,
    "mixtral": _LAYERS | {"num_local_experts": 6},
    "olmoe": _LAYERS | {"num_experts": 6, "num_experts_per_tok": 2},
    "gpt_oss": _LAYERS | {"num_local_experts": 6, "num_experts_per_tok": 2, "head_dim": 16, "sliding_window": 4},
    "deepseek_v3": _GROUPED | _LATENT | {"num_hidden_layers": 3, "first_k_dense_replace": 1},
    "glm4_moe": _GROUPED | {"num_hidden_layers": 3, "first_k_dense_replace": 1, "norm_topk_prob": False},
    "glm4_moe_lite": _GROUPED | _LATENT | {"num_hidden_layers": 3},
}
UNREAD_MOES = {
    "phimoe": _LAYERS | {"num_local_experts": 6},
    "deepseek_v2": _ROUTED | _LATENT | {"n_routed_experts": 6},
}
FAMILIES = KINDS | READ_MOES | UNREAD_MOES
FAMILIES |= {
    "qwen2": _LAYERS,
    "qwen3_5_text": _LAYERS | _HYBRID,
    "gemma2": _LAYERS | {"head_dim": 16, "sliding_window": 4},
    "gemma3_text": _LAYERS | {"head_dim": 16, "sliding_window": 4},
}


def save_tokenizer(folder):
    vocabulary = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = "{% for turn in messages %}<s>{{ turn.content }}{% endfor %}{% if add_generation_prompt %}>{% endif %}"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained(folder)


def tiny_model(kind, folder, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | ENDS | FAMILIES[kind] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(std=0.3)  # it starts at zero, where losing it would not show
    for name, parameter in model.named_parameters():
        if kind == "qwen2" and name.endswith("bias"):
            parameter.data.normal_(std=0.3)  # likewise
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model
