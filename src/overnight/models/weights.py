"""Save and load tensors by name. They are stored whole, so a file loads on any number of ranks, sharded or not."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from overnight.errors import OvernightError
from overnight.models.device import Device

Tensors = dict[str, Tensor]


def trainable_weights(model: nn.Module) -> Tensors:
    """Return the live weights that train, which are the ones that a run stores."""
    return {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}


def save_tensors(tensors: Tensors, path: Path) -> None:
    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes its files private.


@torch.no_grad()
def load_into(tensors: Tensors, path: Path) -> None:
    """Fill live tensors from a file. Of a tensor that FSDP has sharded, a rank keeps only its own rows."""
    for tensor, whole in _with_stored(tensors, path):
        if mesh := getattr(tensor, "device_mesh", None):
            rows, rank = -(-len(whole) // mesh.size()), mesh.get_local_rank()
            whole = whole[rows * rank : rows * (rank + 1)]
        local_shard(tensor).copy_(whole)


def map_into(model: nn.Module, path: Path) -> None:
    """Replace the weights that train by a file's, which stay mapped from it in their own precision."""
    live: Tensors = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight, stored in _with_stored(live, path):
        weight.data = stored


def _with_stored(tensors: Tensors, path: Path) -> Iterator[tuple[Tensor, Tensor]]:
    try:
        with safe_open(path, "pt") as stored:
            found = {(name, *stored.get_slice(name).get_shape()) for name in stored.keys()}  # noqa: SIM118
            if wrong := found ^ {(name, *tensor.shape) for name, tensor in tensors.items()}:
                raise _mismatch(path, f"see {min(wrong)[0]}")
            for name, tensor in tensors.items():
                yield tensor, stored.get_tensor(name)
    except SafetensorError as error:
        raise _mismatch(path, str(error)) from None


def cast_weights(module: nn.Module, device: Device) -> None:
    """Weights that train go to fp32, and frozen ones to the precision of the arithmetic.

    A pretrained model arrives mapped from its files, and takes up memory only from here on.
    """
    for weight in module.parameters():
        dtype = torch.float32 if weight.requires_grad else device.dtype
        if weight.dtype != dtype:
            weight.data = weight.data.to(device.where, dtype)


def count_stored(folder: Path) -> int:
    """Count the numbers in a folder's safetensors files, by their headers. A damaged file is left to its reader."""
    count = 0
    for path in folder.glob("*.safetensors"):
        with suppress(SafetensorError, OSError), safe_open(path, "pt") as stored:
            count += sum(math.prod(stored.get_slice(name).get_shape()) for name in stored.keys())  # noqa: SIM118
    return count


def local_shard(tensor: Tensor) -> Tensor:
    """Return this rank's part of a tensor that FSDP has sharded, and any other tensor as it is."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _mismatch(path: Path, problem: str) -> OvernightError:
    return OvernightError(
        f"{path} is damaged, or does not match the run's config.yaml: {problem}.",
        "Undo any edit of config.yaml, or restore both from a copy.",
    )
