"""Which `transformers` models `export --gguf` writes. `plan` asks too, so nothing here loads torch."""

import json
from typing import Any

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.splits import is_sentencepiece, known_split
from overnight.errors import OvernightError

# The values are llama.cpp's names.
ARCHITECTURES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "smollm3": "smollm3",
    "gemma3": "gemma3",
    "gemma3_text": "gemma3",
}
USE_THE_CONVERTER = (
    "Export it with --hf DIR, run llama.cpp's `convert_hf_to_gguf.py DIR --outfile model.gguf` if that knows the"
    " family, and give `ollama create` a Modelfile that says FROM ./model.gguf."
)
_EXTRAS = {
    "attention_bias": "biases",
    "mlp_bias": "biases",
    "quantization_config": "quantised weights",
    "attn_logit_softcapping": "capped attention",
    "final_logit_softcapping": "capped logits",
    "use_bidirectional_attention": "attention in both directions",
}
_ROPE_SCALINGS = {"llama": ("linear", "yarn", "llama3"), "gemma3": ("linear",)}
_YARN_KEYS = {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings"}
# llama.cpp or Ollama has these built in.
_GEMMA_PERIOD, _GEMMA_LOCAL_BASE, _SMOLLM3_PERIOD = 6, 10_000, 4


def check_config(config: dict[str, Any]) -> None:
    """Refuse a config.json, as `transformers` 4 or 5 spells it, that llama.cpp would read as another model."""
    family = config.get("model_type")
    if family not in ARCHITECTURES:
        raise OvernightError(
            f"--gguf writes Llama, Qwen2, Qwen3, Gemma 3 and SmolLM3 models, and this is {family}.",
            USE_THE_CONVERTER,
        )
    if extra := _extra(config | config.get("text_config", {}), ARCHITECTURES[family]):
        raise OvernightError(
            f"--gguf writes the usual {family} block, and this one has {extra}.", USE_THE_CONVERTER
        )


def check_tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    """Refuse a tokenizer for which llama.cpp may give other ids. Return its tokenizer.json."""
    if tokenizer.kind == "char":
        raise OvernightError(
            "llama.cpp has no tokenizer of single characters, so a `char` model cannot go into GGUF.",
            "Export it with --hf DIR, or train with --tokenizer bpe.",
        )
    layout, template = json.loads(tokenizer.backend.to_str()), tokenizer.chat.source if tokenizer.chat else ""
    # llama.cpp finds an added token wherever it is spelled, and leaves the spaces around it.
    is_choosy = any(
        (token["lstrip"] or token["rstrip"] or token["single_word"])
        and (not token["special"] or token["content"] in template)
        for token in layout["added_tokens"]
    )
    # A GGUF file holds no pattern to split by, only the name of one.
    if is_choosy or not (known_split(layout) or is_sentencepiece(layout)):
        raise OvernightError(
            "llama.cpp is not proven to give the same ids as this model's tokenizer. It is proven for"
            " --tokenizer bpe, and for the tokenizers of GPT-2, SmolLM, Llama 3, Qwen and Gemma.",
            USE_THE_CONVERTER,
        )
    if not layout["model"]["merges"]:
        raise OvernightError(
            "This tokenizer has no merges, and llama.cpp needs at least one.", "Export it with --hf DIR."
        )
    return layout


def rope_of(config: dict[str, Any]) -> dict[str, Any]:
    """Return the RoPE of the layers that see the whole context."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope = rope.get("full_attention", rope)
    return {"rope_type": rope.get("type", "default"), "rope_theta": config.get("rope_theta")} | rope


def _extra(config: dict[str, Any], architecture: str) -> str | None:
    if found := next(filter(config.get, _EXTRAS), None):
        return _EXTRAS[found]
    is_gemma, rope = architecture == "gemma3", rope_of(config)
    key, usual = ("hidden_activation", "gelu_pytorch_tanh") if is_gemma else ("hidden_act", "silu")
    if config.get(key, usual) != usual:
        return "another activation"
    if (
        rope["rope_type"] not in ("default", *_ROPE_SCALINGS.get(architecture, ("linear", "yarn")))
        or (rope["rope_type"] == "yarn" and rope.keys() - _YARN_KEYS)
        or (config | rope).get("partial_rotary_factor", 1) != 1
    ):
        return "another kind of RoPE"
    windows = [kind == "sliding_attention" for kind in config.get("layer_types") or []]
    if is_gemma:
        local = {"rope_theta": config.get("rope_local_base_freq", _GEMMA_LOCAL_BASE), "rope_type": "default"}
        local |= (config.get("rope_parameters") or {}).get("sliding_attention", {})
        if (local["rope_type"], local["rope_theta"]) != ("default", _GEMMA_LOCAL_BASE):
            return "another kind of RoPE"
        is_usual = _skips_each(_GEMMA_PERIOD, windows, config.get("sliding_window_pattern"))
        return None if is_usual else "its windows in other layers"
    if any(windows or [config.get("use_sliding_window")]):
        return "a sliding window"
    is_usual = _skips_each(
        _SMOLLM3_PERIOD, config.get("no_rope_layers"), config.get("no_rope_layer_interval")
    )
    return None if is_usual else "RoPE in other layers"


def _skips_each(period: int, layers: list[Any] | None, stated_period: int | None) -> bool:
    """Tell whether all layers have a feature but the last of each period, by their list or else by its period."""
    if layers:
        return all(bool(has) == bool(number % period) for number, has in enumerate(layers, 1))
    return stated_period in (None, period)
