"""Our GPT as a stock `transformers` class: `portable` is Qwen3, and `classic` is Llama."""

from typing import Any

import torch
from torch import Tensor

from overnight.models.gpt import GPT
from overnight.models.shape import NORM_EPSILON, ROPE_BASE, Shape

_FAMILIES = {"portable": ("qwen3", "Qwen3ForCausalLM"), "classic": ("llama", "LlamaForCausalLM")}
_NAMES = {
    "embedding": "model.embed_tokens",
    "blocks": "model.layers",
    "attention_norm": "input_layernorm",
    "attention": "self_attn",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "output": "o_proj",
    "feed_forward_norm": "post_attention_layernorm",
    "feed_forward": "mlp",
    "gate": "gate_proj",
    "up": "up_proj",
    "down": "down_proj",
    "norm": "model.norm",
    "head": "lm_head",
}


def stock_config(shape: Shape) -> dict[str, Any]:
    """A config.json, in the spelling that `transformers` 4 and 5 both read."""
    family, architecture = _FAMILIES[shape.recipe]
    return {
        "architectures": [architecture],
        "model_type": family,
        "vocab_size": shape.vocab_size,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_size,
        "intermediate_size": shape.ffn_width,
        "max_position_embeddings": shape.context,
        "hidden_act": "silu",
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROPE_BASE,
        "tie_word_embeddings": shape.tied,
        "dtype": "float32",
    }


def stock_name(name: str) -> str:
    return ".".join(_NAMES.get(part, part) for part in name.split("."))


def stock_weights(network: GPT) -> dict[str, Tensor]:
    shape = network.shape
    weights = {stock_name(name): weight for name, weight in network.state_dict().items()}
    if shape.recipe == "portable":  # Its norms have no gains, and Qwen3's do.
        sizes = {"input_layernorm": shape.width, "post_attention_layernorm": shape.width}
        sizes |= {"self_attn.q_norm": shape.head_size, "self_attn.k_norm": shape.head_size}
        weights["model.norm.weight"] = torch.ones(shape.width)
        for layer in range(shape.layers):
            weights |= {
                f"model.layers.{layer}.{name}.weight": torch.ones(size) for name, size in sizes.items()
            }
    return weights
