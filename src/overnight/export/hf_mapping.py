"""Our GPT as a stock `transformers` class: Qwen3 if it has QK-norm, and else Llama."""

from typing import Any

import torch
from torch import Tensor

from overnight.config import ModelConfig, ModelSettings
from overnight.config.resolved import NORM_EPSILON
from overnight.errors import OvernightError
from overnight.export import smear_block
from overnight.models.gpt import GPT, normalise_embedding

# Our modules that hold weights, and theirs. In a block, both names follow the block's own.
_OUTER_MODULES = {"embedding": "model.embed_tokens", "norm": "model.norm", "head": "lm_head"}
_BLOCK_MODULES = {
    "attention_norm": "input_layernorm",
    "attention.query": "self_attn.q_proj",
    "attention.key": "self_attn.k_proj",
    "attention.value": "self_attn.v_proj",
    "attention.output": "self_attn.o_proj",
    "feed_forward_norm": "post_attention_layernorm",
    "feed_forward.gate": "mlp.gate_proj",
    "feed_forward.up": "mlp.up_proj",
    "feed_forward.down": "mlp.down_proj",
}
_CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "ffn_width": "intermediate_size",
    "context": "max_position_embeddings",
    "rope_base": "rope_theta",
}
# The functions below express these.
_IMPLIED_SETTINGS = {
    *("layers", "tied_embeddings", "qk_norm", "norm_weights", "zero_init"),
    *("embedding_norm", "smear", "attention_scale"),
}


def hf_config(config: ModelConfig) -> dict[str, Any]:
    """Return a config.json, in the spelling that `transformers` 4 and 5 both read."""
    for name, default in ModelSettings():
        if name not in _CONFIG_KEYS.keys() | _IMPLIED_SETTINGS and getattr(config, name) != default:
            raise _no_place_for(f"model.{name}={getattr(config, name)}")
    family = "Qwen3" if config.qk_norm else "Llama"
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        **{theirs: getattr(config, ours) for ours, theirs in _CONFIG_KEYS.items()},
        "num_hidden_layers": config.layers + config.smear,
        "tie_word_embeddings": config.tied_embeddings and not config.embedding_norm,
        "head_dim": config.head_size,
        "hidden_act": "silu",
        "rms_norm_eps": NORM_EPSILON,
        "dtype": "float32",
    }


def hf_module_name(name: str, config: ModelConfig) -> str:
    match name.split(".", 2):
        case ["blocks", layer, module] if module in _BLOCK_MODULES:
            return f"model.layers.{int(layer) + config.smear}.{_BLOCK_MODULES[module]}"
        case [module] if module in _OUTER_MODULES:
            return _OUTER_MODULES[module]
    raise _no_place_for(f"the weights of {name}")


def hf_scale(module: str, config: ModelConfig) -> float:
    """Return what a module's matrix is multiplied by. Without QK-norm, the query's carries the attention scale."""
    return config.attention_scale if module.endswith("attention.query") and not config.qk_norm else 1.0


def hf_weights(model: GPT) -> dict[str, Tensor]:
    """Return every weight under its stock name. A norm of ours that has no weights gets constant ones."""
    config = model.config
    norms = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (config.width, 1.0))
    if config.qk_norm:
        gain = config.attention_scale**0.5
        norms |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], (config.head_size, gain))
    weights = {"model.norm.weight": torch.ones(config.width)}
    for layer in range(config.layers + config.smear):
        for name, (size, value) in norms.items():
            weights[f"model.layers.{layer}.{name}.weight"] = torch.full((size,), value)
    own = model.state_dict()
    if config.smear:
        for name, weight in smear_block.weights(own.pop("smear.weight"), config).items():
            weights[f"model.layers.0.{name}.weight"] = weight
    for name, weight in own.items():
        module = name.removesuffix(".weight")
        scale = hf_scale(module, config)
        weights[f"{hf_module_name(module, config)}.weight"] = weight if scale == 1 else scale * weight
    if config.embedding_norm:
        weights["lm_head.weight"] = model.head_weight.detach()
        weights["model.embed_tokens.weight"] = normalise_embedding(model.embedding.weight.detach(), False)
    return weights


def _no_place_for(part: str) -> OvernightError:
    return OvernightError(
        f"Neither Qwen3 nor Llama has a place for {part}, so an export would be another model.",
        "Use the run with `sample` and `eval`, or map that part in overnight/export/hf_mapping.py.",
    )
