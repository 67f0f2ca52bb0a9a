"""The training loss: cross-entropy from hidden states, summed over the targets that are not masked."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.models.interface import LanguageModel
from overnight.models.kernels import compute_dtype
from overnight.training.dataloader import IGNORE_INDEX, Batch


class Loss(Protocol):
    kernel: Callable[..., Tensor]
    """The part that is tensors in, tensor out. It is compiled with the blocks."""

    def __call__(self, model: LanguageModel, hidden: Tensor, batch: Batch) -> Tensor:
        """Return the sum, which the trainer divides by the counted tokens of the whole step."""


class CrossEntropy:
    def __init__(self, z_loss: float = 0.0) -> None:
        self.kernel: Callable[..., Tensor] = linear_cross_entropy
        self._z_loss = z_loss

    def __call__(self, model: LanguageModel, hidden: Tensor, batch: Batch) -> Tensor:
        hidden, targets = hidden.flatten(0, 1), batch.targets.flatten()
        if not model.linear_head:
            return _cross_entropy(model.logits(hidden), targets, self._z_loss)
        hidden = hidden.to(compute_dtype(hidden))
        # Much of a conversation has no target, and needs no logits. A GPU would have to be waited for to tell where.
        if batch.starts is not None and hidden.is_cpu and (mask := batch.mask.flatten()).any():
            return linear_cross_entropy(hidden[mask], model.head_weight, targets[mask], self._z_loss)
        return self.kernel(hidden, model.head_weight, targets, self._z_loss)


def linear_cross_entropy(hidden: Tensor, head: Tensor, targets: Tensor, z_loss: float = 0.0) -> Tensor:
    """Return the summed cross-entropy of `hidden @ head.T`, without ever holding all the logits in fp32."""
    if torch.compiler.is_compiling():
        return _cross_entropy(F.linear(hidden, head), targets, z_loss)  # The compiler fuses the cast away.
    return _ChunkedCrossEntropy.apply(hidden, head, targets, z_loss)


def z_penalty(log_z: Tensor, z_loss: float) -> Tensor:
    """Return zeros with the gradient of the z-loss (Chowdhery et al. 2022), so that the logged loss stays plain.

    It pulls the softmax's normaliser Z towards 1, so logits cannot drift to where bf16 is coarse.
    """
    return 2 * z_loss * log_z.detach() * (log_z - log_z.detach())


def chunk_rows(vocab_size: int, on_cpu: bool) -> int:
    """Return how many tokens' logits the eager loss holds at once."""
    return max(512, (2**21 if on_cpu else 2**27) // vocab_size)


def _cross_entropy(logits: Tensor, targets: Tensor, z_loss: float) -> Tensor:
    logits = logits.float()
    if not z_loss:
        return F.cross_entropy(logits, targets, ignore_index=IGNORE_INDEX, reduction="sum")
    # Unlike a gather, this has a gradient that the compiler fuses.
    is_target = torch.arange(logits.size(1), device=logits.device) == targets[:, None]
    log_z = logits.logsumexp(1)
    losses = log_z - logits.where(is_target, 0).sum(1) + z_penalty(log_z, z_loss)
    return losses.where(targets != IGNORE_INDEX, 0).sum()


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Takes the gradients during the forward pass, while each chunk of logits is still at hand.

    With G = softmax(hidden @ head.T) - one_hot(targets), they are G @ head for `hidden`, and G.T @ hidden for
    `head`. A masked row counts as zero in both. The z-loss multiplies a row's softmax by s = 1 + 2 z log Z. Dividing
    its one-hot by s, and leaving the factor s to the narrow side of each product, saves a pass over the logits.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, z_loss: float) -> Tensor:
        mask = (targets != IGNORE_INDEX)[:, None]
        hidden, targets = hidden * mask.to(hidden.dtype), targets.clamp_min(0)
        rows = chunk_rows(len(head), hidden.is_cpu)
        # fp16 would flush small probabilities to zero.
        softmax_dtype = torch.float32 if hidden.dtype == torch.float16 else hidden.dtype
        weight = head.to(hidden.dtype)
        hidden_grad = torch.empty_like(hidden)
        head_grad = torch.zeros_like(head) if ctx.needs_input_grad[1] else None
        logits = hidden.new_empty(min(rows, len(hidden)), len(head))
        # One buffer, written in place, stays in the CPU's cache from chunk to chunk.
        buffer = logits.to(softmax_dtype)
        losses = []
        for x, x_grad, ids in zip(*(t.split(rows) for t in (hidden, hidden_grad, targets)), strict=True):
            chunk = torch.mm(x, weight.T, out=logits[: len(x)])
            # This indexes, because scatter_ would copy the whole chunk to fp32 and back.
            correct = torch.arange(len(ids), device=ids.device), ids
            target_logits = chunk[correct]
            probabilities = torch.softmax(chunk, -1, dtype=softmax_dtype, out=buffer[: len(x)])
            likelihoods = probabilities[correct].float()
            losses.append(-likelihoods.clamp_min(1e-37).log())
            scales = 1 + 2 * z_loss * (target_logits + losses[-1])
            probabilities[correct] = (likelihoods - 1 / scales).to(softmax_dtype)
            logits_grad, scales = probabilities.to(hidden.dtype), scales.to(hidden.dtype)[:, None]
            torch.mm(logits_grad, weight, out=x_grad).mul_(scales)
            x = x * scales
            if head_grad is not None and head_grad.dtype == x.dtype:
                head_grad.addmm_(logits_grad.T, x)
            elif head_grad is not None:
                head_grad += logits_grad.T @ x
        ctx.save_for_backward(hidden_grad, head_grad, mask)
        return torch.cat(losses).where(mask[:, 0], 0).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        hidden_grad, head_grad, mask = ctx.saved_tensors
        row_scales = loss_grad.where(mask, 0).to(hidden_grad.dtype)
        return hidden_grad * row_scales, None if head_grad is None else head_grad * loss_grad, None, None
