"""One GGUF file, for llama.cpp and the programs that are built on it.

llama.cpp's converter knows tokenizers by a checksum, and so refuses every one that is freshly learned.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import CHATML, CHATML_WITH_TAGS, ChatTemplate
from overnight.data.tokenizer.splits import known_split
from overnight.errors import OvernightError, import_extra
from overnight.export.hf_mapping import hf_config, hf_weights
from overnight.models.gpt import GPT
from overnight.models.loading import LoadedModel
from overnight.models.pretrained import Pretrained

_EXTRAS = ("attention_bias", "mlp_bias", "sliding_window", "quantization_config")
_USE_THE_CONVERTER = "Export it with --hf DIR, then run llama.cpp's convert_hf_to_gguf.py on that folder."
_Q8_BLOCK = 32


def write_gguf(loaded: LoadedModel, name: str, dtype: str, path: Path) -> None:
    config, weights = _as_stock(loaded)
    layout = json.loads(loaded.tokenizer.to_json())
    split = _split_name(loaded.tokenizer, layout)
    gguf = import_extra("gguf", "gguf")
    family = config["model_type"]
    writer = gguf.GGUFWriter(path, family)
    try:
        writer.add_name(name)
        writer.add_file_type(gguf.LlamaFileType["ALL_F32" if dtype == "f32" else f"MOSTLY_{dtype.upper()}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_shape(writer, config)
        writer.add_tokenizer_pre(split)
        _add_vocabulary(gguf, writer, loaded, layout, config["vocab_size"])
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
        for key, weight in weights.items():
            if family == "llama" and key.endswith(("q_proj.weight", "k_proj.weight")):
                weight = _interleave(weight, config["head_dim"])
            kind = gguf.GGMLQuantizationType[_tensor_type(weight, dtype)]
            stored = gguf.quantize(np.ascontiguousarray(weight.numpy()), kind)
            writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), stored, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _as_stock(loaded: LoadedModel) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A `transformers` model is taken if it has the very block of one of our recipes."""
    model = loaded.model
    if isinstance(model, GPT):
        return hf_config(model.config), hf_weights(model)
    assert isinstance(model, Pretrained)
    config = model.model.config.to_dict()
    family, rope = config["model_type"], config.get("rope_parameters") or {}
    if family not in ("llama", "qwen3"):
        raise OvernightError(
            f"--gguf writes Llama and Qwen3 models, and this is {family}.", _USE_THE_CONVERTER
        )
    plain_rope = rope.get("rope_type") == "default" and rope.get("partial_rotary_factor", 1) == 1
    if not plain_rope or config["hidden_act"] != "silu" or any(map(config.get, _EXTRAS)):
        raise OvernightError(
            f"--gguf writes the plain {family} block, and this one has biases, a window, scaled positions"
            " or another activation.",
            _USE_THE_CONVERTER,
        )
    # Unlike the state, the parameters name a tied head only once.
    return config | rope, {name: weight.detach() for name, weight in model.model.named_parameters()}


def _split_name(tokenizer: Tokenizer, layout: dict[str, Any]) -> str:
    if tokenizer.kind == "char":
        raise OvernightError(
            "llama.cpp has no tokenizer of single characters, so a `char` model cannot go into GGUF.",
            "Export it with --hf DIR, or train with --tokenizer bpe.",
        )
    # A GGUF file holds no pattern, only the name of one.
    split = known_split(layout)
    if split is None:
        raise OvernightError(
            "llama.cpp is not proven to give the same ids as this model's tokenizer."
            " It is proven for --tokenizer bpe, and for the tokenizers of GPT-2 and SmolLM.",
            _USE_THE_CONVERTER,
        )
    return split


def _add_shape(writer: Any, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_vocabulary(gguf: Any, writer: Any, loaded: LoadedModel, layout: dict[str, Any], size: int) -> None:
    tokenizer, kinds = loaded.tokenizer, gguf.TokenType
    special = {token["id"] for token in layout["added_tokens"]}
    # An embedding may have more rows than there are tokens.
    tokens = [tokenizer.backend.id_to_token(index) for index in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([token or f"[PAD{index}]" for index, token in enumerate(tokens)])
    writer.add_token_types(
        [
            kinds.CONTROL if index in special else kinds.NORMAL if token else kinds.UNUSED
            for index, token in enumerate(tokens)
        ]
    )
    if not layout["model"]["merges"]:
        raise OvernightError(
            "This tokenizer has no merges, and llama.cpp needs at least one.", "Export it with --hf DIR."
        )
    writer.add_token_merges([" ".join(pair) for pair in layout["model"]["merges"]])
    writer.add_bos_token_id(loaded.model.bos_ids[0] if loaded.model.bos_ids else tokenizer.start_id)
    writer.add_add_bos_token(bool(loaded.model.bos_ids))
    if tokenizer.chat:
        _add_chat(writer, tokenizer, tokenizer.chat)
    else:
        writer.add_eos_token_id(tokenizer.eot_id)


def _add_chat(writer: Any, tokenizer: Tokenizer, chat: ChatTemplate) -> None:
    # Ollama knows ChatML by its spelling, which the tags for `transformers` would spoil.
    writer.add_chat_template(chat.source.replace(CHATML_WITH_TAGS, CHATML))
    # llama.cpp stops at three tokens, and gives a template the first of them as `eos_token`.
    spelled = chat.template.variables.get("eos_token") if "eos_token" in chat.source else None
    eos = tokenizer.backend.token_to_id(spelled) if spelled else chat.end_ids[0]
    writer.add_eos_token_id(eos)
    writer.add_eot_token_id(chat.end_ids[0])
    if others := [end for end in chat.end_ids[1:] if end != eos]:
        writer.add_eom_token_id(others[0])


def _interleave(weight: Tensor, head_size: int) -> Tensor:
    """For Llama, llama.cpp rotates neighbouring channels, where `transformers` pairs a head's two halves."""
    return weight.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).reshape(weight.shape)


def _tensor_type(weight: Tensor, dtype: str) -> str:
    if weight.ndim == 1:
        return "F32"
    return "F16" if dtype == "q8_0" and weight.size(1) % _Q8_BLOCK else dtype.upper()
