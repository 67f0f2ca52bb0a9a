"""Build a run's model, and open any trained model with its tokenizer."""

from dataclasses import dataclass
from pathlib import Path

import torch

from overnight.config import RunConfig
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.models import base, folders
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.lora import add_adapters, merge_adapters, quantize_base
from overnight.models.markers import merge_rows, start_markers, token_tables, unfreeze_rows
from overnight.models.stored import read_run_tokenizer, require_sound_model
from overnight.models.weights import load_into, trainable_weights
from overnight.run import Plan, Run


@dataclass(frozen=True)
class LoadedModel:
    """Holds all that scoring and sampling need."""

    model: LanguageModel
    tokenizer: Tokenizer
    device: Device

    def __post_init__(self) -> None:
        self.tokenizer.embedding_rows = self.model.vocab_size


def load_model(name: str | Path, device: Device | None = None) -> LoadedModel:
    """`name` is a run folder, a `transformers` folder or `owner/name[@revision]` on the Hub."""
    device = device or _device_for(name)
    if run := run_named(name):
        return _load_run(run, run.model_path, device)
    return _load_pretrained(folders.find_folder(name), str(name), device)


def _device_for(name: str | Path) -> Device:
    """Choose fp32 wherever it fits: bf16 rounds GPT-2's logits, which are near -100, to halves."""
    device = Device.for_inference()
    if device.kind == "cuda" and device.precision == "bf16":
        folder = run.path if (run := run_named(name)) else folders.find_folder(name)
        stored = [*folder.glob("*.safetensors"), *folder.glob("base/*.safetensors")]
        # Weights are usually stored in 16 bits, and scoring needs room beside them.
        if 3 * sum(path.stat().st_size for path in stored) > device.memory:
            return device
    return Device(device.where, "fp32")


def run_named(name: str | Path) -> Run | None:
    """Return the run that a model's name stands for, unless it stands for a `transformers` model."""
    path = Path(name).expanduser()
    return Run.open(path) if Run.is_run(path) else None


def load_checkpoint(run: Run, checkpoint: Path, device: Device) -> LoadedModel:
    return _load_run(run, checkpoint / run.model_path.name, device)


def _load_pretrained(folder: Path, name: str, device: Device) -> LoadedModel:
    tokenizer = folders.read_tokenizer(folder, name)
    # Nothing here trains, so weights need be no finer than the arithmetic.
    dtype = torch.bfloat16 if device.precision == "bf16" else torch.float32
    model = folders.read_pretrained(folder, name, tokenizer, dtype)
    model.to(device.where).eval().examine(name)
    return LoadedModel(model, tokenizer, device)


def _load_run(run: Run, weights: Path, device: Device) -> LoadedModel:
    model, tokenizer = read_model(run, weights), read_run_tokenizer(run)
    tokenizer.parse_special = run.settings.data.parse_special
    if base.is_hf(run) and device.precision == "bf16":
        for weight in model.parameters():
            weight.data = weight.data.bfloat16()
    return LoadedModel(model.to(device.where).eval(), tokenizer, device)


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
    model = build_model(run, run.read_config(), for_training=False)
    load_into(trainable_weights(model), weights)
    merge_rows(model)
    merge_adapters(model)
    if isinstance(model, GPT):
        model.merge_tie()
    return model


def build_model(run: Run, config: RunConfig, for_training: bool) -> LanguageModel:
    """Return a run's model as it starts, on the CPU: new or pretrained, with any adapters."""
    training, is_hf = config.training, base.is_hf(run)
    needs_base = config.base is not None and (for_training or is_hf or training.lora)
    if needs_base and not run.base_path.is_dir():
        raise OvernightError(f"{run.base_path} is missing.", f"Put it back: it held {config.base}.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(training.seed)
        model = (
            _read_hf_base(run, config, for_training)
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
                if record.marker_rows:
                    unfreeze_rows(model, list(record.marker_rows))
    if training.base_bits == 8 and for_training:
        quantize_base(model)
    return model


def _load_our_base(model: LanguageModel, run: Run, rows: int) -> None:
    """The base's tables have only so many rows. The model's have more if markers were added."""
    tables = {table.weight for table in token_tables(model)}
    weights = {
        name: (each[:rows] if each in tables else each).detach() for name, each in model.named_parameters()
    }
    load_into(weights, run.base_path / "model.safetensors")


def _read_hf_base(run: Run, config: RunConfig, for_training: bool) -> LanguageModel:
    """For training, the weights stay as they are stored, mapped from their files, until they are sharded."""
    name, dtype, context = str(config.base), torch.float32, None
    if for_training:
        dtype, context = folders.read_config(run.base_path, name).dtype or dtype, config.model.context
    model = folders.read_pretrained(run.base_path, name, read_run_tokenizer(run), dtype, context)
    model.examine(name)
    model.freeze_unused()
    return model
