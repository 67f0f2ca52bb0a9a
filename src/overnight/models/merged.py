"""A `transformers` model whose tuned weights are made one at a time. The others stay mapped from their files."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.utils import parametrize

from overnight.errors import OvernightError
from overnight.models import base, folders
from overnight.models.device import Device
from overnight.models.loading import LoadedModel, build_model, require_model
from overnight.models.markers import token_tables
from overnight.models.pretrained import Pretrained
from overnight.models.stored import read_run_tokenizer
from overnight.models.weights import Tensors, map_into, save_tensors, trainable_weights
from overnight.run import Run, read_record

# A run that starts from another keeps that one's weights in fp32, and under this key the precision of the first base.
_FIRST_DTYPE = "first_dtype"
_MULTI_TOKEN_LAYERS = ("mtp_num_hidden_layers", "num_mtp_layers", "num_nextn_predict_layers")
_CHUNK = 1 << 16
_CPU = Device(torch.device("cpu"), "fp32")


@dataclass(frozen=True)
class MergedModel(LoadedModel):
    """Its weights are right only as `value` gives them, so it is for writing out, and not for running."""

    model: Pretrained
    tuned: dict[Tensor, Callable[[Tensor], Tensor]]
    """For each parameter that training changed, what makes its value of the one that the model holds, in fp32."""

    @classmethod
    def of_folder(cls, folder: Path, name: str) -> Self:
        tokenizer, dtype = folders.read_tokenizer(folder, name), folders.read_config(folder, name).dtype
        return cls(
            folders.read_pretrained(folder, name, tokenizer, dtype or torch.float32), tokenizer, _CPU, {}
        )

    @classmethod
    def of_run(cls, run: Run) -> Self:
        require_model(run)
        config = run.read_config()
        unrounded = config.replace(training=config.training.replace(base_bits=None))
        model = build_model(run, unrounded, for_training=False, compact=True)
        assert isinstance(model, Pretrained)
        map_into(model, run.model_path)
        trained = trainable_weights(model)
        tuned: dict[Tensor, Callable[[Tensor], Tensor]] = {
            weight: Tensor.detach for name, weight in model.named_parameters() if name in trained
        }
        for table in token_tables(model):
            if parametrize.is_parametrized(table, "weight"):
                (rows,) = table.parametrizations.weight
                parametrize.remove_parametrizations(table, "weight", leave_parametrized=False)
                tuned[table.weight] = rows
        adapted = [(name, module) for name, module in model.named_modules() if hasattr(module, "lora_A")]
        for name, layer in reversed(adapted):  # Inner ones come first, where one wraps another.
            beneath = layer.get_base_layer()
            tuned[getattr(beneath, getattr(layer, "parameter_name", "weight"))] = partial(_adapted, layer)
            model.set_submodule(name, beneath)
        return cls(model, read_run_tokenizer(run), _CPU, tuned)

    @torch.no_grad()
    def value(self, weight: Tensor) -> Tensor:
        return (self.tuned[weight](weight.float()) if weight in self.tuned else weight).detach()

    def save(self, origin: Path, folder: Path, fp32: bool = False) -> torch.dtype:
        """Write the files of the base, `origin`, with the tuned weights in their places. Return the main precision.

        `save_pretrained` would hold the whole model, and drop what it did not load, such as a tower for images.
        """
        config = read_record(origin / "config.json", dict)
        first = config.pop(_FIRST_DTYPE, None)
        dtype = torch.float32 if fp32 else first and getattr(torch, first)
        files = folders.stored_weights(origin, str(origin))
        shards = {file: _names_in(origin / file) for file in files if file.endswith(".safetensors")}
        names = {name for shard in shards.values() for name in shard}
        read, sizes = self._by_stored_name(names), Counter[torch.dtype]()
        for file in shards:
            tensors = load_file(origin / file)
            for name, stored in tensors.items():
                if stored.is_floating_point():
                    value = read[name]() if name in read else stored
                    tensors[name] = rounded(value, dtype or stored.dtype, name).contiguous()
                    if name in read and value.dtype == tensors[name].dtype:
                        tensors[name] = tensors[name].clone()  # Tied tables may be stored twice.
                sizes[tensors[name].dtype] += tensors[name].nbytes
            save_tensors(tensors, folder / file)
        for file in set(files) - shards.keys():
            index = read_record(origin / file, dict) | {"metadata": {"total_size": sizes.total()}}
            _write_json(folder / file, index)
        base.copy_files(base.small_files(origin), origin, folder)
        _write_json(folder / "config.json", self._true_config(config, names, dtype))
        return sizes.most_common(1)[0][0]

    def save_as_base(self, origin: Path, folder: Path) -> None:
        """Write the model unrounded for a run that starts from it, whose export then has the first base's precision."""
        self.save(origin, folder, fp32=True)
        first = read_record(origin / "config.json", dict).get(_FIRST_DTYPE)
        first = first or _dtype_name(folders.read_config(origin, str(origin)).dtype or torch.float32)
        _write_json(folder / "config.json", read_record(folder / "config.json", dict) | {_FIRST_DTYPE: first})

    def _by_stored_name(self, stored: set[str]) -> dict[str, Callable[[], Tensor]]:
        """Return what reads each tuned tensor. `transformers` renames, splits and joins a layer's as it loads."""
        from transformers.core_model_loading import revert_weight_conversion

        model, layers = self.model.model, dict[str, Tensors]()
        parameters = dict(model.named_parameters(remove_duplicate=False))
        for name, weight in parameters.items():
            layers.setdefault(_layer_of(name), {})[name] = weight

        def as_stored(layer: str, value: Callable[[Tensor], Tensor]) -> Tensors:
            tensors = revert_weight_conversion(
                model, {name: value(each) for name, each in layers[layer].items()}
            )
            prefix = f"{model.base_model_prefix}."
            return {
                name if name in stored else name.removeprefix(prefix): each for name, each in tensors.items()
            }

        merged = lru_cache(1)(partial(as_stored, value=self.value))
        uses, read = Counter(parameters.values()), dict[str, Callable[[], Tensor]]()
        for layer, weights in layers.items():
            if any(weight in self.tuned for weight in weights.values()):
                names = as_stored(layer, partial(torch.empty_like, device="meta")).keys()
                # Tied tables are stored under one of their names.
                if (lost := names - stored) and all(uses[weight] == 1 for weight in weights.values()):
                    raise OvernightError(
                        f"The files of this model's base have no place for {min(lost)}.",
                        "Save the base again with `transformers`' save_pretrained, and tune that.",
                    )
                read |= {
                    name: partial(lambda layer, name: merged(layer)[name], layer, name) for name in names
                }
        return read

    def _true_config(
        self, config: dict[str, Any], names: set[str], dtype: torch.dtype | None
    ) -> dict[str, Any]:
        """Return the base's configuration as it is true of the tensors with these names."""
        parts = [config, *(each for each in config.values() if isinstance(each, dict))]
        # Layers that predict further tokens have names of their own, or follow the last block.
        layers = len(self.model.transformer_blocks())
        predicts_more = any(re.search(rf"mtp|nextn|^model\.layers\.{layers}\.", name) for name in names)
        if dtype:
            config.setdefault("dtype")
        for part in parts:
            changes: dict[str, Any] = {} if predicts_more else dict.fromkeys(_MULTI_TOKEN_LAYERS, 0)
            changes |= dict.fromkeys(["dtype", "torch_dtype"], _dtype_name(dtype)) if dtype else {}
            part |= {key: value for key, value in changes.items() if key in part}
        # A chat template's markers may have added rows.
        config.get("text_config", config)["vocab_size"] = self.model.model.config.get_text_config().vocab_size
        return config


def rounded(weight: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """Round fp32 to 16 bits stochastically (Gupta et al. 2015), and always alike for one name.

    A base lies on the grid of its precision, so rounding to the nearest would undo every change of under half a step.
    """
    if weight.dtype != torch.float32 or dtype.itemsize != 2:
        return weight.to(dtype)
    step, generator = 1 << (16 if dtype == torch.bfloat16 else 13), torch.Generator()
    generator.manual_seed(zlib.crc32(name.encode()))
    result = torch.empty(weight.shape, dtype=dtype)
    # One draw of noise, shifted anew for each chunk, is independent in pairs and far quicker than fresh noise.
    noise = torch.randint(step, (min(_CHUNK, weight.numel()),), generator=generator, dtype=torch.int32)
    for part, out in zip(weight.reshape(-1).split(_CHUNK), result.view(-1).split(_CHUNK), strict=True):
        shifted = (noise[: len(part)] + torch.randint(step, (), generator=generator)).bitwise_and_(step - 1)
        out.copy_(shifted.add_(part.view(torch.int32)).bitwise_and_(-step).view(torch.float32))
    return result


def _adapted(layer: Any, weight: Tensor) -> Tensor:
    return weight + layer.get_delta_weight("default")


def _layer_of(name: str) -> str:
    """Return the name of a parameter's block, or its own if it lies in none."""
    return block[0] if (block := re.match(r".*?\.\d+\.", name)) else name


def _names_in(path: Path) -> list[str]:
    with safe_open(path, "pt") as stored:
        return stored.keys()


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
