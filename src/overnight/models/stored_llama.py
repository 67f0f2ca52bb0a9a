"""A plain Llama or Qwen, read straight from its files: importing `transformers` doubles the wait for a first token.

Only a packed `Decoder` can use one. Any setting or weight that is not named here leaves the model to `transformers`.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel, PositiveFloat, PositiveInt
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from overnight.errors import OvernightError
from overnight.models import base, folders
from overnight.models.lora import ALPHA
from overnight.models.weights import Tensors
from overnight.run import Run, read_record

# These change nothing that the model computes, given the values that `_Config` allows.
_IDLE_KEYS = """
    _name_or_path architectures attention_dropout bos_token_id dtype eos_token_id initializer_range
    is_llama_config max_window_layers pad_token_id pretraining_tp rope_interleaved torch_dtype
    transformers.js_config transformers_version use_cache use_mrope
""".split()  # noqa: SIM905
_ADAPTERS = ("lora_A.default.weight", "lora_B.default.weight")


class _Rope(BaseModel, extra="forbid"):
    rope_type: Literal["default"] = "default"
    rope_theta: PositiveFloat


class _Config(BaseModel, extra="forbid", protected_namespaces=()):
    model_type: Literal["llama", "qwen2", "qwen3"]
    vocab_size: PositiveInt
    num_hidden_layers: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt
    rms_norm_eps: PositiveFloat
    rope_parameters: _Rope
    tie_word_embeddings: bool
    hidden_act: Literal["silu"]
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    rope_scaling: None = None
    use_sliding_window: Literal[False] = False
    layer_types: list[Literal["full_attention"]] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = read_record(folder / "config.json", dict)
        if "rope_parameters" not in values:  # `transformers` 4 wrote it.
            values["rope_parameters"] = {"rope_theta": values.pop("rope_theta", None)}
        if values.get("model_type") != "llama":  # Qwen's window counts only with `use_sliding_window`.
            values.pop("sliding_window", None)
        return cls.model_validate({key: value for key, value in values.items() if key not in _IDLE_KEYS})

    @property
    def head_size(self) -> int:
        return self.head_dim or (
            128 if self.model_type == "qwen3" else self.hidden_size // self.num_attention_heads
        )

    def shapes(self, stores_head: bool) -> dict[str, tuple[int, ...]]:
        width, inner, table = self.hidden_size, self.intermediate_size, (self.vocab_size, self.hidden_size)
        heads = {"q": self.num_attention_heads, "k": self.num_key_value_heads, "v": self.num_key_value_heads}
        rows = {each: count * self.head_size for each, count in heads.items()}
        block = {
            **{f"{each}_layernorm.weight": (width,) for each in ("input", "post_attention")},
            **{f"self_attn.{each}_proj.weight": (rows[each], width) for each in rows},
            **{f"self_attn.{each}_proj.bias": (rows[each],) for each in rows if self.model_type == "qwen2"},
            **{
                f"self_attn.{each}_norm.weight": (self.head_size,)
                for each in "qk"
                if self.model_type == "qwen3"
            },
            "self_attn.o_proj.weight": (width, rows["q"]),
            **{f"mlp.{each}_proj.weight": (inner, width) for each in ("gate", "up")},
            "mlp.down_proj.weight": (width, inner),
        }
        return {
            "model.embed_tokens.weight": table,
            **{
                f"model.layers.{n}.{name}": block[name]
                for n in range(self.num_hidden_layers)
                for name in block
            },
            "model.norm.weight": (width,),
            **({"lm_head.weight": table} if stores_head or not self.tie_word_embeddings else {}),
        }


@dataclass(frozen=True)
class _Module:
    """A module's weights, and its children, under the attributes that `transformers` gives them."""

    weights: Tensors
    name: str
    head_dim: int

    def __getattr__(self, child: str) -> "_Module":
        return _Module(self.weights, f"{self.name}.{child}", self.head_dim)

    @property
    def weight(self) -> Tensor:
        """An adapter is merged only now, so that few matrices are in fp32 at a time."""
        stored, (down, up) = (
            self.weights[f"{self.name}.weight"],
            (f"{self.name}.{each}" for each in _ADAPTERS),
        )
        if down not in self.weights:
            return stored
        return stored + self.weights[up] @ self.weights[down] * (ALPHA / len(self.weights[down]))

    @property
    def bias(self) -> Tensor | None:
        return self.weights.get(f"{self.name}.bias")


class StoredLlama:
    """It has what a `Decoder` and an `Engine` read of a `Pretrained`. The weights stay mapped from their files."""

    bos_ids: tuple[int, ...] = ()

    def __init__(self, config: _Config, weights: Tensors) -> None:
        self.context, self.vocab_size = config.max_position_embeddings, config.vocab_size
        self.parameters = sum(map(Tensor.numel, weights.values()))
        self.head_weight = weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
        size = config.head_size
        top, halves = _Module(weights, "model", size), torch.arange(0, size, 2) / size
        body = SimpleNamespace(
            embed_tokens=top.embed_tokens,
            layers=[getattr(top.layers, str(number)) for number in range(config.num_hidden_layers)],
            norm=top.norm,
            rotary_emb=SimpleNamespace(
                inv_freq=1 / config.rope_parameters.rope_theta**halves, attention_scaling=1
            ),
        )
        self.model: Any = SimpleNamespace(config=config, model=body)

    @classmethod
    def read(cls, source: Run | Path) -> Self | None:
        """Return the model of a `transformers` folder, or of a run that tuned one, if it is a plain one."""
        if isinstance(source, Run) and not base.is_hf(source):
            return None
        # `transformers` says what is wrong with a folder.
        with suppress(ValueError, OSError, SafetensorError, OvernightError):
            config = _Config.read(source.base_path if isinstance(source, Run) else source)
            weights = _weights_of_run(source) if isinstance(source, Run) else _weights_in(source)
            found = {name: each.shape for name, each in weights.items() if not name.endswith(_ADAPTERS)}
            if found == config.shapes("lm_head.weight" in found):
                return cls(config, weights)
        return None


def _weights_in(folder: Path) -> Tensors:
    files = [
        folder / name for name in folders.stored_weights(folder, str(folder)) if name.endswith(".safetensors")
    ]
    return {name: weight for file in files for name, weight in load_file(file).items()}


def _weights_of_run(run: Run) -> Tensors:
    trained = {name.removeprefix("model."): each for name, each in load_file(run.model_path).items()}
    return _weights_in(run.base_path) | trained if run.settings.training.lora else trained
