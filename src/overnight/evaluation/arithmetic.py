"""How scoring computes: in pieces that fit, and by the quicker of torch's two routes on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from overnight.models.device import Device
from overnight.models.interface import changing_lengths
from overnight.models.loading import LoadedModel


def logit_rows(loaded: LoadedModel) -> int:
    """How many tokens' logits to hold at once."""
    return max(128, (2**21 if loaded.device.kind == "cpu" else 2**25) // loaded.model.vocab_size)


@contextmanager
def scoring(device: Device) -> Iterator[None]:
    rerouted = _onednn_is_quicker() and device.kind == "cpu" and device.precision == "fp32"
    with (
        torch.no_grad(),
        device.autocast(),
        changing_lengths(),
        _OneDnnLayers() if rerouted else nullcontext(),
    ):
        yield


def _onednn_is_quicker() -> bool:
    """On Intel's processors MKL wins. Only AMD's have SSE4a."""
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("sse4a"))


class _OneDnnLayers(TorchFunctionMode):
    """torch gives fp32 layers to MKL, which runs at under half of oneDNN's speed on AMD's processors."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and _is_plain(args[1]):
            return _linear(*args)
        # GPT-2 keeps its matrices the other way round.
        if func is torch.addmm and not kwargs and args[0].ndim == 1 and _is_plain(args[2]):
            return _linear(args[1], args[2].T, args[0])
        return func(*args, **(kwargs or {}))


def _is_plain(weight: Tensor) -> bool:
    """Not quantised, and large enough to repay setting up a kernel for each new shape."""
    is_dense = type(weight) in (Tensor, torch.nn.Parameter) and weight.dtype == torch.float32
    return is_dense and weight.ndim == 2 and weight.numel() >= 2**16


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.numel() == 0:
        return F.linear(x, weight, bias)  # An expert that no token chose.
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
