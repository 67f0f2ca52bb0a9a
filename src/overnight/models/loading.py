"""Open a trained model with its tokenizer."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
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


def load_model(name: str | Path, device: Device | None = None) -> LoadedModel:
    run = Run.open(name)
    if run.plan is None or not run.model_path.exists():
        raise OvernightError(f"{name} has saved no model yet.", "Let it train, or use `overnight resume`.")
    network = GPT(Shape.of(run.settings, run.plan.vocab_size))
    try:
        network.load_state_dict(load_file(run.model_path))
    except (SafetensorError, RuntimeError) as error:
        raise OvernightError(
            f"{run.model_path} is damaged, or does not match config.yaml: {error}",
            "Restore them from a copy.",
        ) from None
    device = device or Device.for_inference()
    return LoadedModel(network.to(device.where).eval(), Tokenizer.load(run.tokenizer_path), device)
