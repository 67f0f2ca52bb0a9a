"""RMSNorm and attention, each by the quickest route for the device at hand.

A short CPU run cannot repay `torch.compile`, and torch's eager norm and attention are up to 8 times
slower there than the routes below. Every other case takes the plain definition, which the compiler fuses.
"""

import functools
import math
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.config.resolved import NORM_EPSILON

# Beyond these, keeping each layer's attention weights costs more memory or time than it saves.
_LONGEST_PLAIN_ATTENTION = {torch.bfloat16: 1024, torch.float32: 128}


def compute_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype in which a matrix product would take `x`."""
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype


def _has_fast_cpu_path(x: Tensor, training: bool) -> bool:
    """Scores, samples and second derivatives in fp32 keep the plain definitions."""
    quicker = x.dtype == torch.bfloat16 or (training and x.dtype == torch.float32)
    return quicker and x.is_cpu and not torch.compiler.is_compiling()


@functools.lru_cache(maxsize=16)
def _row_lengths(rows: int, length: float, dtype: torch.dtype) -> Tensor:
    return torch.full((rows, 1), length, dtype=dtype)


@functools.lru_cache(maxsize=32)
def _causal_bias(length: int, groups: int, dtype: torch.dtype) -> Tensor:
    return torch.full((length, length), -math.inf, dtype=dtype).triu(1).repeat(groups, 1)


def rms_norm(x: Tensor, training: bool, epsilon: float = NORM_EPSILON) -> Tensor:
    size = x.size(-1)
    if _has_fast_cpu_path(x, training) and hasattr(torch, "_weight_norm"):
        # Weight normalisation is the same sum in one fused kernel, less an epsilon too small to matter.
        rows = x.reshape(-1, size)
        return torch._weight_norm(rows, _row_lengths(len(rows), size**0.5, x.dtype), 0).view_as(x)
    # From torch 2.12 CUDA's autocast would copy `x` to fp32, though the kernel sums in fp32 by itself.
    with torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext():
        return F.rms_norm(x, (size,), eps=epsilon).to(x.dtype)


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, training: bool, scale: float | None = None
) -> Tensor:
    """Return scaled attention over [batch, heads, time, size], causal unless `mask` says what each query sees."""
    batch, heads, length, size = q.shape
    groups = heads // k.size(1)
    if mask is not None or not _has_fast_cpu_path(q, training) or length > _LONGEST_PLAIN_ATTENTION[q.dtype]:
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=mask is None, scale=scale, enable_gqa=groups > 1
        )
    bias = _causal_bias(length, groups, q.dtype)
    q, k, v = q.reshape(-1, groups * length, size), k.flatten(0, 1), v.flatten(0, 1)
    weights = torch.baddbmm(bias, q, k.mT, alpha=scale or size**-0.5).softmax(-1)
    return torch.bmm(weights, v).view(batch, heads, length, -1)
