"""Scoring runs without gradients, in chunks of logits, and on AMD's CPUs through oneDNN."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from overnight.models.device import Device
from overnight.models.interface import without_cudnn_attention
from overnight.models.loading import LoadedModel

UNSCORED = -100
TOKENS_PER_FORWARD = 4096


def logit_rows(loaded: LoadedModel) -> int:
    """Return how many tokens' logits to hold in memory at once."""
    return max(128, (2**21 if loaded.device.kind == "cpu" else 2**25) // loaded.model.vocab_size)


def at_targets(
    loaded: LoadedModel, inputs: Tensor, targets: Tensor, measure: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Return `measure(logits, targets)` for each of [rows, time], and 0 where the target is `UNSCORED`."""
    where, size = loaded.device.where, logit_rows(loaded)
    scored = (targets != UNSCORED).flatten().nonzero()[:, 0].to(where)
    hidden = loaded.model.hidden(inputs.to(where, torch.int64)).flatten(0, 1)
    wanted, values = targets.to(where, torch.int64).flatten(), torch.zeros(targets.numel(), device=where)
    for chunk in filter(len, scored.split(size)):
        values[chunk] = measure(loaded.model.logits(hidden[chunk]), wanted[chunk]).float()
    return values.view(targets.shape)


def token_nats(loaded: LoadedModel, inputs: Tensor, targets: Tensor) -> Tensor:
    return at_targets(
        loaded, inputs, targets, lambda logits, ids: F.cross_entropy(logits.float(), ids, reduction="none")
    )


def row_nats(loaded: LoadedModel, inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the summed loss of each row."""
    return token_nats(loaded, inputs, targets).sum(1)


@contextmanager
def scoring(device: Device) -> Iterator[None]:
    """Set torch up for forward passes that only score."""
    rerouted = _onednn_is_quicker() and device.kind == "cpu" and device.precision == "fp32"
    with (
        torch.no_grad(),
        device.autocast(),
        without_cudnn_attention(),
        _OneDnnLayers() if rerouted else nullcontext(),
    ):
        yield


def _onednn_is_quicker() -> bool:
    """Tell whether this is an AMD CPU, which alone have SSE4a. On Intel's, MKL is the faster."""
    # The operator is private. A torch that lacks it keeps the public `F.linear`.
    has_operator = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return has_operator and bool(torch.cpu.get_capabilities().get("sse4a"))


class _OneDnnLayers(TorchFunctionMode):
    """torch gives fp32 layers to MKL, which runs at under half of oneDNN's speed on AMD's processors."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and _is_plain(args[1]):
            return _linear(*args)
        # GPT-2 stores its weights transposed, and calls `addmm`.
        if func is torch.addmm and not kwargs and args[0].ndim == 1 and _is_plain(args[2]):
            return _linear(args[1], args[2].T, args[0])
        return func(*args, **(kwargs or {}))


def _is_plain(weight: Tensor) -> bool:
    """Tell whether a weight is unquantised, and large enough to repay building a kernel for each shape."""
    is_dense = type(weight) in (Tensor, torch.nn.Parameter) and weight.dtype == torch.float32
    return is_dense and weight.ndim == 2 and weight.numel() >= 2**16


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.numel() == 0:
        return F.linear(x, weight, bias)  # In a mixture of experts, no token was routed here.
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
