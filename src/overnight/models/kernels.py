"""Norm, attention and loss, each by the quickest route for the device at hand.

A short CPU run cannot repay `torch.compile`, and torch's eager norm and attention are up to 8 times
slower there than the routes below. Every other case takes the plain definition, which the compiler fuses.
"""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.config.resolved import NORM_EPSILON

# Beyond these, keeping each layer's attention weights costs more memory or time than it saves.
_LONGEST_PLAIN_ATTENTION = {torch.bfloat16: 1024, torch.float32: 128}


def _takes_short_cuts(x: Tensor, training: bool) -> bool:
    """Scores, samples and second derivatives in fp32 keep the plain definitions."""
    quicker = x.dtype == torch.bfloat16 or (training and x.dtype == torch.float32)
    return quicker and x.is_cpu and not torch.compiler.is_compiling()


@functools.lru_cache(maxsize=16)
def _row_lengths(rows: int, length: float, dtype: torch.dtype) -> Tensor:
    return torch.full((rows, 1), length, dtype=dtype)


@functools.lru_cache(maxsize=4)
def _causal_bias(length: int, groups: int, dtype: torch.dtype) -> Tensor:
    return torch.full((length, length), -math.inf, dtype=dtype).triu(1).repeat(groups, 1)


def rms_norm(x: Tensor, training: bool) -> Tensor:
    size = x.size(-1)
    if _takes_short_cuts(x, training):
        # Weight normalisation is the same sum in one fused kernel, less an epsilon too small to matter.
        rows = x.reshape(-1, size)
        return torch._weight_norm(rows, _row_lengths(len(rows), size**0.5, x.dtype), 0).view_as(x)
    return F.rms_norm(x, (size,), eps=NORM_EPSILON).to(x.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, training: bool) -> Tensor:
    """Scaled attention over [batch, heads, time, size], causal unless `mask` says what each query sees."""
    batch, heads, length, size = q.shape
    groups = heads // k.size(1)
    if mask is not None or not _takes_short_cuts(q, training) or length > _LONGEST_PLAIN_ATTENTION[q.dtype]:
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=groups > 1)
    bias = _causal_bias(length, groups, q.dtype)
    q, k, v = q.reshape(-1, groups * length, size), k.flatten(0, 1), v.flatten(0, 1)
    weights = torch.baddbmm(bias, q, k.mT, alpha=size**-0.5).softmax(-1)
    return torch.bmm(weights, v).view(batch, heads, length, size)


def head_loss(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    """Mean cross-entropy of `hidden @ head.T`, without ever holding all the logits in fp32."""
    hidden, targets = hidden.flatten(0, -2), targets.flatten()
    if torch.compiler.is_compiling():
        return F.cross_entropy(F.linear(hidden, head).float(), targets)
    if torch.is_autocast_enabled(hidden.device.type):
        hidden = hidden.to(torch.get_autocast_dtype(hidden.device.type))
    return _ChunkedHeadLoss.apply(hidden, head, targets)


class _ChunkedHeadLoss(torch.autograd.Function):
    """Takes the gradients during the forward pass, while each chunk of logits is still at hand."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
        rows = max(512, (2**21 if hidden.is_cpu else 2**27) // len(head))
        # fp16 would flush small probabilities to zero.
        softmax_dtype = torch.float32 if hidden.dtype == torch.float16 else hidden.dtype
        weight = head.to(hidden.dtype)
        hidden_grad = torch.empty_like(hidden)
        head_grad = torch.zeros_like(head) if ctx.needs_input_grad[1] else None
        logits = hidden.new_empty(min(rows, len(hidden)), len(head))
        # One buffer, written in place, stays in the CPU's cache from chunk to chunk.
        buffer = logits.to(softmax_dtype)
        likelihoods = []
        for x, x_grad, ids in zip(*(t.split(rows) for t in (hidden, hidden_grad, targets)), strict=True):
            chunk = torch.mm(x, weight.T, out=logits[: len(x)])
            probabilities = torch.softmax(chunk, -1, dtype=softmax_dtype, out=buffer[: len(x)])
            # Indexing, because scatter_ would copy the whole chunk to fp32 and back.
            correct = torch.arange(len(ids), device=ids.device), ids
            likelihoods.append(probabilities[correct])
            probabilities[correct] = likelihoods[-1] - 1
            logits_grad = probabilities.to(hidden.dtype)
            torch.mm(logits_grad, weight, out=x_grad)
            if head_grad is not None and head_grad.dtype == x.dtype:
                head_grad.addmm_(logits_grad.T, x)
            elif head_grad is not None:
                head_grad += logits_grad.T @ x
        ctx.save_for_backward(hidden_grad, head_grad)
        return -torch.cat(likelihoods).float().clamp_min(1e-37).log().mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        hidden_grad, head_grad = ctx.saved_tensors
        scale = loss_grad / len(hidden_grad)
        return hidden_grad * scale, None if head_grad is None else head_grad * scale, None
