"""Build a run's model, and open any trained model with its tokenizer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from overnight.config import RunConfig
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.models import base, folders
from overnight.models.decoder import Decoder, can_pack, is_llama
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.lora import add_adapters, merge_adapters, quantize_base
from overnight.models.markers import merge_rows, start_markers, token_tables, unfreeze_rows
from overnight.models.stored import read_run_tokenizer, require_sound_model
from overnight.models.stored_llama import StoredLlama
from overnight.models.weights import cast_weights, count_stored, load_into, trainable_weights
from overnight.reporter import Reporter
from overnight.run import Plan, Run

_USABLE_MEMORY_SHARE = 0.9
_EIGHT_BIT_BYTES = 1.15  # For each parameter: the embedding and the head stay wider.


@dataclass(frozen=True)
class LoadedModel:
    """Holds all that scoring and sampling need."""

    model: LanguageModel
    tokenizer: Tokenizer
    device: Device

    def __post_init__(self) -> None:
        self.tokenizer.embedding_rows = self.model.vocab_size


def load_model(name: str | Path, device: Device | None = None, to_pack: bool = False) -> LoadedModel:
    """`name` is a run folder, a `transformers` folder or `owner/name[@revision]` on the Hub.

    With `to_pack`, weights that a `Decoder` will copy may stay as they are stored, mapped from their files.
    """
    run = run_named(name)
    source = run or folders.find_folder(name)
    if to_pack and isinstance(source, Path) and (stored := _load_to_pack(source, str(name))):
        return stored
    for candidate, compact in [(device, device.precision != "fp32")] if device else _ways_to_load(source):
        if isinstance(source, Run):
            loaded = _load_run(source, source.model_path, candidate, compact)
        else:
            loaded = _load_pretrained(source, str(name), candidate)
        if candidate.precision != "fp16" or not _overflows(loaded):
            break
        loaded.model.to("meta")  # It must leave the device before the next arrives.
    return loaded


def _ways_to_load(source: Run | Path) -> Iterator[tuple[Device, bool]]:
    """Yield the devices that hold a model, best first, each with whether it must be held as compactly as it trained.

    fp32 comes first wherever it fits: bf16 rounds GPT-2's logits, which are near -100, to halves.
    """
    if isinstance(source, Run):
        plan = source.plan or require_model(source)  # Loading checks the files, which is slow.
        parameters, eight_bit = plan.parameters, source.settings.training.base_bits == 8
    else:
        parameters, eight_bit = count_stored(source), False
    # Weights pass through the host's memory, where those that are mapped from their files need no room.
    host = _USABLE_MEMORY_SHARE * psutil.virtual_memory().total
    gpu = Device.for_inference()
    if gpu.kind != "cpu":
        room = _USABLE_MEMORY_SHARE * gpu.memory
        if 4 * parameters <= min(host, 0.75 * room):  # Scoring needs room beside them.
            yield Device(gpu.where, "fp32"), False
        for device in gpu, Device(gpu.where, "fp32"):
            if (_EIGHT_BIT_BYTES if eight_bit else device.dtype.itemsize) * parameters <= room:
                yield device, True
        Reporter().warn(f"Using the CPU, since the model does not fit {gpu.name}.")
    fits = 4 * parameters <= host
    yield Device.find("cpu", "fp32" if fits else "bf16"), not fits


def _overflows(loaded: LoadedModel) -> bool:
    ids = torch.tensor([loaded.tokenizer.start_id, *range(8)], device=loaded.device.where)
    with loaded.device.autocast():
        return loaded.model.overflows(ids[None])


def run_named(name: str | Path) -> Run | None:
    """Return the run that a model's name stands for, unless it stands for a `transformers` model."""
    path = Path(name).expanduser()
    return Run.open(path).current if Run.is_run(path) else None


def load_checkpoint(run: Run, checkpoint: Path, device: Device) -> LoadedModel:
    return _load_run(run, checkpoint / run.model_path.name, device, compact=False)


def load_packed(name: str | Path) -> tuple[LoadedModel, Decoder] | None:
    """Return a plain Llama or Qwen, which only its decoder can run, without importing `transformers`."""
    source, device = run_named(name) or folders.find_folder(name), Device.for_inference()
    model: Any = StoredLlama.read(source)
    if not (model and can_pack(device, model.parameters)):
        return None
    if isinstance(source, Run):
        require_model(source)
    tokenizer = (
        _run_tokenizer(source) if isinstance(source, Run) else folders.read_tokenizer(source, str(name))
    )
    model.bos_ids = tokenizer.bos_ids
    return LoadedModel(model, tokenizer, device), Decoder(model, device, packed=True)


def _run_tokenizer(run: Run) -> Tokenizer:
    tokenizer = read_run_tokenizer(run)
    tokenizer.parse_special = run.settings.data.parse_special
    return tokenizer


def _load_to_pack(folder: Path, name: str) -> LoadedModel | None:
    config, device = folders.read_config(folder, name), Device.for_inference()
    if not (config.dtype == torch.bfloat16 and is_llama(config) and can_pack(device, count_stored(folder))):
        return None
    tokenizer = folders.read_tokenizer(folder, name)
    return LoadedModel(folders.read_pretrained(folder, name, tokenizer, config.dtype), tokenizer, device)


def _load_pretrained(folder: Path, name: str, device: Device) -> LoadedModel:
    tokenizer = folders.read_tokenizer(folder, name)
    # Nothing here trains, so weights need be no finer than the arithmetic.
    stored = torch.float32 if device.precision == "fp32" else torch.bfloat16
    model = folders.read_pretrained(folder, name, tokenizer, stored)
    if device.precision != "fp16":
        model.to(device.where)
    model.eval().examine(name)  # An overflow in fp16 would pass for a fault of the architecture.
    if device.precision == "fp16":
        cast_weights(model.requires_grad_(False), device)
    return LoadedModel(model.to(device.where), tokenizer, device)


def _load_run(run: Run, weights: Path, device: Device, compact: bool) -> LoadedModel:
    """A `compact` model is held as it was in training: any adapters lie beside a base of 16 or 8 bits."""
    if compact and base.is_hf(run):
        require_model(run, weights)
        config = run.read_config()
        model = build_model(run, config, for_training=False, compact=True)
        load_into(trainable_weights(model), weights)
        cast_weights(model if config.training.lora else model.requires_grad_(False), device)
    else:
        model = read_model(run, weights)
    return LoadedModel(model.to(device.where).eval(), _run_tokenizer(run), device)


def require_model(run: Run, weights: Path | None = None) -> Plan:
    """Refuse a run whose settings, tokenizer or weights are not what it was trained with."""
    weights = weights or run.model_path
    if run.plan is None or not (weights.exists() or any(run.checkpoints_path.glob("step-*")) or run.result):
        raise OvernightError(
            f"{run.path} has saved no model yet.", f"Let it train, or use: {run.command('resume')}"
        )
    run.check_config()
    read_run_tokenizer(run)
    if weights == run.model_path:
        require_sound_model(run)
    return run.plan


def read_model(run: Run, weights: Path) -> LanguageModel:
    """Return a run's model with its own or a checkpoint's `weights`: on the CPU, in fp32, with all parts merged."""
    require_model(run, weights)
    model = _build_to_fill(run)
    load_into(trainable_weights(model), weights)
    merge_rows(model)
    merge_adapters(model)
    if run.settings.training.trained_layers:
        model.requires_grad_(True)
    if isinstance(model, GPT):
        model.merge_tie()
    return model


def _build_to_fill(run: Run) -> LanguageModel:
    """Drawing initial weights takes longer than reading the trained ones, so a GPT that stores them all skips it."""
    config = run.read_config()
    if not (base.is_hf(run) or config.training.lora):
        with _WithoutInit():
            model = build_model(run, config, for_training=False)
        buffers = {name for name, _ in model.named_buffers()}
        if buffers <= {"rope", "dropout_masks"} and all(each.requires_grad for each in model.parameters()):
            return model
    return build_model(run, config, for_training=False)


class _WithoutInit(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, nn.init.kaiming_uniform_):
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def build_model(run: Run, config: RunConfig, for_training: bool, compact: bool = False) -> LanguageModel:
    """Return a run's model as it starts, on the CPU: new or pretrained, with any adapters."""
    training, is_hf, compact = config.training, base.is_hf(run), compact or for_training
    needs_base = config.base is not None and (for_training or is_hf or training.lora)
    if needs_base and not run.base_path.is_dir():
        raise OvernightError(f"{run.base_path} is missing.", f"Put it back: it held {config.base}.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(training.seed)
        model = (
            _read_hf_base(run, config, for_training, compact)
            if is_hf
            else GPT(config.model, training.dropout, training.soft_tying)
        )
        if needs_base and (record := run.base):
            if not is_hf:
                _load_our_base(model, run, record.vocab_size)
            if record.new_markers:
                start_markers(model, read_run_tokenizer(run))
            if training.lora:
                add_adapters(model, training.lora, adapt_experts=record.stacked_experts)
            if record.marker_rows and (training.lora or training.trained_layers):
                unfreeze_rows(model, list(record.marker_rows))
    if training.base_bits == 8 and compact:
        quantize_base(model)
    return model


def _load_our_base(model: LanguageModel, run: Run, rows: int) -> None:
    """The base's tables have only so many rows. The model's have more if markers were added."""
    tables = {table.weight for table in token_tables(model)}
    weights = {
        name: (each[:rows] if each in tables else each).detach() for name, each in model.named_parameters()
    }
    load_into(weights, run.base_path / "model.safetensors")


def _read_hf_base(run: Run, config: RunConfig, for_training: bool, compact: bool) -> LanguageModel:
    """Compact weights stay as they are stored, mapped from their files, until they are cast or sharded."""
    name, context = str(config.base), config.model.context if for_training else None
    dtype = (folders.read_config(run.base_path, name).dtype if compact else None) or torch.float32
    model = folders.read_pretrained(run.base_path, name, read_run_tokenizer(run), dtype, context)
    model.examine(name)
    model.freeze_unused()
    if layers := config.training.trained_layers:
        model.requires_grad_(False)
        for block in model.transformer_blocks()[-layers:]:
            block.requires_grad_(True)
        # The backward pass, which is two thirds of the work, stops below them.
        model.flops_per_token = round(model.flops_per_token * (1 + 2 * layers / config.model.layers) / 3)
    return model
