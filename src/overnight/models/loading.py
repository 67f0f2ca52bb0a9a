"""Open a trained model with its tokenizer."""

from dataclasses import dataclass
from pathlib import Path

import torch

from overnight.config import ModelConfig
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.models import base, folders
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.lora import add_adapters
from overnight.run import Plan, Run


@dataclass(frozen=True)
class LoadedModel:
    """All that scoring and sampling need."""

    model: LanguageModel
    tokenizer: Tokenizer
    device: Device

    def __post_init__(self) -> None:
        self.tokenizer.embedding_rows = self.model.vocab_size

    @property
    def opening(self) -> tuple[int, ...]:
        return self.model.opening


def load_model(name: str | Path, device: Device | None = None) -> LoadedModel:
    """`name` is a run folder, a `transformers` folder or `owner/name[@revision]` on the Hub."""
    device = device or _device_for(name)
    if run := run_named(name):
        return _load_run(run, run.model_path, device)
    return _load_pretrained(folders.find_folder(name), str(name), device)


def _device_for(name: str | Path) -> Device:
    """fp32 wherever it fits: bf16 rounds GPT-2's logits, which are near -100, to halves."""
    device = Device.for_inference()
    if device.kind == "cuda" and device.precision == "bf16":
        folder = run.path if (run := run_named(name)) else folders.find_folder(name)
        stored = [*folder.glob("*.safetensors"), *folder.glob("base/*.safetensors")]
        # Weights are usually stored in 16 bits, and scoring needs room beside them.
        if 3 * sum(path.stat().st_size for path in stored) > device.memory:
            return device
    return Device(device.where, "fp32")


def run_named(name: str | Path) -> Run | None:
    """The run that a model's name stands for, unless it stands for a `transformers` model."""
    path = Path(name).expanduser()
    return Run.open(path) if Run.is_run(path) else None


def load_checkpoint(run: Run, checkpoint: Path, device: Device) -> LoadedModel:
    return _load_run(run, checkpoint / run.model_path.name, device)


def _load_pretrained(folder: Path, name: str, device: Device) -> LoadedModel:
    tokenizer = folders.read_tokenizer(folder, name)
    # Nothing here trains, so weights need be no finer than the arithmetic.
    dtype = torch.bfloat16 if device.precision == "bf16" else torch.float32
    network = folders.read_network(folder, name, tokenizer, dtype)
    network.to(device.where).eval().examine(name)
    return LoadedModel(network, tokenizer, device)


def _load_run(run: Run, weights: Path, device: Device) -> LoadedModel:
    network, tokenizer = read_network(run, weights), Tokenizer.load(run.tokenizer_path)
    tokenizer.parse_special = run.settings.data.parse_special
    if base.is_hf(run) and device.precision == "bf16":
        for weight in network.parameters():
            weight.data = weight.data.bfloat16()
    return LoadedModel(network.to(device.where).eval(), tokenizer, device)


def require_model(run: Run, weights: Path | None = None) -> Plan:
    if run.plan is None or not (weights or run.model_path).exists():
        raise OvernightError(
            f"{run.path} has saved no model yet.", "Let it train, or use `overnight resume`."
        )
    return run.plan


def read_network(run: Run, weights: Path) -> LanguageModel:
    """A run's network with its model's or a checkpoint's `weights`: on the CPU, in fp32, with LoRA merged."""
    plan, settings = require_model(run, weights), run.settings
    if base.is_hf(run) or settings.training.lora:
        network = base.read_base(run, torch.float32)
    else:
        network = GPT(ModelConfig.of(settings, plan.vocab_size))
    adapters = add_adapters(network, settings.training.lora) if settings.training.lora else None
    base.load_weights(network, weights)
    if adapters is not None:
        adapters.merge_and_unload().requires_grad_(True)
    return network
