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
    config = transformers.AutoConfig.for_model(kind, **SIZES | ENDS | KINDS[kind] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model
