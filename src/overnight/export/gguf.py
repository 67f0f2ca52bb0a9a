"""One GGUF file, for llama.cpp and the programs that are built on it. It is written one tensor at a time."""

import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from overnight.errors import OvernightError, import_extra
from overnight.export.hf_mapping import hf_config, hf_weights
from overnight.export.vocabulary import add_vocabulary
from overnight.models.gguf_support import ARCHITECTURES, check_config, rope_of
from overnight.models.gpt import GPT
from overnight.models.loading import LoadedModel
from overnight.models.merged import MergedModel, rounded
from overnight.reporter import Reporter

DTYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_k_m")
QUANTIZER = "llama-quantize"
_BLOCK = 32
_ROWS_AT_ONCE = 1024
_HALVES = {"F16": torch.float16, "BF16": torch.bfloat16}
_EMBEDDING, _HEAD = "token_embd.weight", "output.weight"
_GEMMA_27B_LAYERS = 62


@dataclass(frozen=True)
class _Weight:
    shape: torch.Size
    read: Callable[[], Tensor]
    is_tuned: bool = False


def write_gguf(
    loaded: LoadedModel,
    name: str,
    dtype: str,
    path: Path,
    system: str | None = None,
    reporter: Reporter | None = None,
) -> None:
    reporter = reporter or Reporter()
    if dtype == "q4_k_m":  # The `gguf` package cannot make the K types.
        write_gguf(loaded, name, "f16", wide := path.with_name(f"{path.name}.f16"), system, reporter)
        with reporter.task("Quantising"):
            _quantize(wide, path)
        return
    gguf = import_extra("gguf", "gguf")
    config, weights = _as_stock(gguf, loaded)
    writer = gguf.GGUFWriter(path, architecture := ARCHITECTURES[config["model_type"]])
    try:
        # llama.cpp changes how a model's text is split if it finds Phi-3 in its name.
        writer.add_name(re.sub("(?i)(phi)-?3", r"\1 3", name))
        writer.add_file_type(gguf.LlamaFileType["ALL_F32" if dtype == "f32" else f"MOSTLY_{dtype.upper()}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_shape(gguf, writer, config)
        add_vocabulary(gguf, writer, loaded, config["vocab_size"], system)
        kinds = {
            key: gguf.GGMLQuantizationType[kind] for key, kind in _types(weights, dtype, reporter).items()
        }
        for key, weight in weights.items():
            block, block_bytes = gguf.GGML_QUANT_SIZES[kinds[key]]
            size = weight.shape.numel() // block * block_bytes
            writer.add_tensor_info(key, weight.shape, np.float32, size, kinds[key])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        total = sum(weight.shape.numel() for weight in weights.values())
        with reporter.task("Writing", unit="fraction") as task:
            for key, weight in weights.items():
                values = _for_llama_cpp(key, weight.read(), architecture, config)
                if half := _HALVES.get(kinds[key].name):
                    values = rounded(values, half, key) if weight.is_tuned else values.to(half)
                    writer.write_tensor_data(values.contiguous().view(torch.int16).numpy())
                else:
                    parts = torch.atleast_2d(values).split(_ROWS_AT_ONCE)
                    stored = [gguf.quantize(part.float().numpy(), kinds[key]) for part in parts]
                    writer.write_tensor_data(np.concatenate(stored))
                task.advance(weight.shape.numel() / total)
    finally:
        writer.close()


def _as_stock(gguf: Any, loaded: LoadedModel) -> tuple[dict[str, Any], dict[str, _Weight]]:
    """Return the `transformers` configuration of the part that reads text, and its weights by llama.cpp's names."""
    if isinstance(loaded.model, GPT):
        config = hf_config(loaded.model.config)
        weights = {key: _Weight(each.shape, each.detach) for key, each in hf_weights(loaded.model).items()}
    else:
        assert isinstance(loaded, MergedModel)
        model = loaded.model.model
        check_config(model.config.to_dict())
        config, body = model.config.get_text_config().to_dict(), model.get_decoder()
        config["head_dim"] = body.layers[0].self_attn.head_dim
        parameters = dict(body.named_parameters("model"))
        if loaded.model.head_weight is not body.embed_tokens.weight:
            parameters["lm_head.weight"] = loaded.model.head_weight
        weights = {
            key: _Weight(each.shape, partial(loaded.value, each), each in loaded.tuned)
            for key, each in parameters.items()
        }
        if (rope := rope_of(config))["rope_type"] == "llama3":
            # llama.cpp takes this scaling as a divisor for each frequency.
            plain = rope["rope_theta"] ** -(torch.arange(0, config["head_dim"], 2) / config["head_dim"])
            divisors = plain / body.rotary_emb.inv_freq
            weights["rope_freqs.weight"] = _Weight(divisors.shape, divisors.detach)
    architecture = gguf.MODEL_ARCH[ARCHITECTURES[config["model_type"]].upper()]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    return config, {names.get_name(key, [".weight", ".bias"]): weight for key, weight in weights.items()}


def _add_shape(gguf: Any, writer: Any, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if writer.arch == "gemma3":
        writer.add_sliding_window(config["sliding_window"])
    rope = rope_of(config)
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def _for_llama_cpp(name: str, weight: Tensor, architecture: str, config: dict[str, Any]) -> Tensor:
    size = config["head_dim"]
    if architecture in ("llama", "smollm3") and name.endswith(("attn_q.weight", "attn_k.weight")):
        # For these, llama.cpp rotates neighbouring channels, where `transformers` pairs a head's two halves.
        return weight.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).reshape(weight.shape)
    if architecture == "gemma3" and name.endswith("norm.weight"):
        weight = 1 + weight.float()  # Gemma stores how far its gains are from 1.
        if name.endswith("attn_q_norm.weight"):
            # llama.cpp reads no scale for the attention, and infers it from the number of layers.
            if config["num_hidden_layers"] == _GEMMA_27B_LAYERS:
                size = config["hidden_size"] // config["num_attention_heads"]
            return weight * (size / config["query_pre_attn_scalar"]) ** 0.5
    return weight


def _types(weights: dict[str, _Weight], dtype: str, reporter: Reporter) -> dict[str, str]:
    kinds = {key: dtype.upper() if len(weight.shape) > 1 else "F32" for key, weight in weights.items()}
    if dtype == "q4_0":  # The head loses most by rounding, so llama.cpp's own q4_0 gives it more bits too.
        kinds[_HEAD if _HEAD in kinds else _EMBEDDING] = "Q8_0"
    if uneven := [key for key, kind in kinds.items() if kind[0] == "Q" and weights[key].shape[1] % _BLOCK]:
        reporter.info(
            f"{len(uneven)} of the matrices stay in f16, as their rows are no multiple of {_BLOCK} long."
        )
    return kinds | dict.fromkeys(uneven, "F16")


def _quantize(wide: Path, path: Path) -> None:
    """Rows that are no multiple of 256 long get the nearest type that fits them."""
    command = [shutil.which(QUANTIZER) or QUANTIZER, str(wide), str(path), "Q4_K_M"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    finally:
        wide.unlink()
    if done.returncode:
        raise OvernightError(
            f"{QUANTIZER} failed: {' '.join(done.stderr.strip().splitlines()[-2:])}",
            "Check the free disk and that llama.cpp is recent, or give --dtype q4_0.",
        )
