"""Open a trained model with its tokenizer."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.models import folders
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.shape import Shape
from overnight.run import Run


@dataclass(frozen=True)
class LoadedModel:
    """All that scoring and sampling need."""

    network: LanguageModel
    tokenizer: Tokenizer
    device: Device
    # What the model expects before any text: the start token of Llama or Gemma.
    opening: tuple[int, ...] = ()


def load_model(name: str | Path, device: Device | None = None) -> LoadedModel:
    """`name` is a run folder, a `transformers` folder or `owner/name[@revision]` on the Hub."""
    device = device or Device.for_inference()
    if Run.is_run(name):
        return _load_run(run := Run.open(name), run.model_path, device)
    return _load_pretrained(folders.find_folder(name), str(name), device)


def load_checkpoint(run: Run, checkpoint: Path, device: Device) -> LoadedModel:
    return _load_run(run, checkpoint / run.model_path.name, device)


def _load_pretrained(folder: Path, name: str, device: Device) -> LoadedModel:
    # Nothing here trains, so weights need be no finer than the arithmetic.
    network = folders.read_network(
        folder, name, torch.bfloat16 if device.precision == "bf16" else torch.float32
    )
    tokenizer = folders.read_tokenizer(folder, name)
    network.to(device.where).eval().examine(name)
    marked = tokenizer.backend.encode("a", add_special_tokens=True)
    opening = marked.ids[: [*marked.special_tokens_mask, 0].index(0)]
    return LoadedModel(network, tokenizer, device, tuple(opening))


def _load_run(run: Run, weights: Path, device: Device) -> LoadedModel:
    if run.plan is None or not weights.exists():
        raise OvernightError(
            f"{run.path} has saved no model yet.", "Let it train, or use `overnight resume`."
        )
    network = GPT(Shape.of(run.settings, run.plan.vocab_size))
    try:
        network.load_state_dict(load_file(weights))
    except (SafetensorError, RuntimeError) as error:
        raise OvernightError(
            f"{weights} is damaged, or does not match config.yaml: {error}",
            "Restore them from a copy.",
        ) from None
    return LoadedModel(network.to(device.where).eval(), Tokenizer.load(run.tokenizer_path), device)
