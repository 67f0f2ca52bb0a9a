"""Muon (Jordan et al. 2024): Nesterov momentum, orthogonalised by Newton-Schulz iterations."""

from typing import Any

import torch
from torch import Tensor, nn

from overnight.training.ranks import Ranks

# Each row is an odd quintic, the minimax fit on the range that the last one left (Polar Express, Amsel et al.
# 2025). Three take singular values in [0.01, 1] close to 1, and five those in [0.001, 1].
THREE_ITERATIONS = [(7.4356, -20.3687, 14.3585), (3.7907, -3.0378, 0.6394), (2.6699, -1.9208, 0.4202)]
FIVE_ITERATIONS = [
    (7.4356, -20.3687, 14.3585),
    (4.0814, -3.3685, 0.7154),
    (4.0814, -3.3685, 0.7154),
    (3.4006, -2.5962, 0.5381),
    (2.324, -1.6431, 0.3925),
]


class Muon:
    """Takes matrices of one shape, and updates them as one batch.

    Every rank keeps all the momentum, so a checkpoint suits any number of ranks. They divide the Newton-Schulz
    iterations, which are nearly all of the work, and gather the results, so their weights stay equal.
    """

    def __init__(
        self,
        matrices: dict[str, nn.Parameter],
        lr: float,
        weight_decay: float,
        dtype: torch.dtype,
        batch_tokens: int,
        ranks: Ranks,
    ) -> None:
        self._matrices, self._lr, self._weight_decay = matrices, lr, weight_decay
        self._dtype, self._ranks = dtype, ranks
        first = next(iter(matrices.values()))
        self._momentum = first.new_zeros(len(matrices), *first.shape)
        self._aspect = max(1.0, first.size(0) / first.size(1)) ** 0.5
        # An iteration costs as much as `width` tokens. In a small batch the last two cost more than they win.
        self._iterations = FIVE_ITERATIONS if batch_tokens >= 64 * min(first.shape) else THREE_ITERATIONS

    def step(self, lr_scale: float, progress: float, overflowed: Tensor | None) -> None:
        matrices: list[Any] = list(self._matrices.values())
        gradients, lr = torch.stack([matrix.grad for matrix in matrices]), self._lr * lr_scale
        if overflowed is not None:
            gradients = torch.where(overflowed.bool(), self._momentum, gradients)
        beta = 0.85 + 0.1 * min(1.0, progress / 0.25)
        self._momentum.lerp_(gradients, 1 - beta)
        updates = self._orthogonalise(gradients.lerp_(self._momentum, beta)).float()
        decay: Any = lr * self._weight_decay
        if overflowed is not None:
            updates, decay = updates.mul_(1 - overflowed), decay * (1 - overflowed)
        torch._foreach_mul_(matrices, 1 - decay)
        torch._foreach_add_(matrices, updates.unbind(), alpha=-lr * self._aspect)

    def _orthogonalise(self, directions: Tensor) -> Tensor:
        share = self._ranks.share(len(directions))
        own = newton_schulz(directions[share.start : share.stop], self._iterations, self._dtype)
        return self._ranks.all_gather_shares(own, len(directions))

    def state(self) -> dict[str, Tensor]:
        return {f"{name}.momentum": each for name, each in zip(self._matrices, self._momentum, strict=True)}


def newton_schulz(
    matrices: Tensor, iterations: list[tuple[float, float, float]], dtype: torch.dtype
) -> Tensor:
    """Push the singular values of each matrix towards 1 by X = aX + (bA + cA²)X, where A = XX'.

    A tall matrix is multiplied from the other side, where A is smaller.
    """
    x = (matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    tall = x.size(1) > x.size(2)
    for a, b, c in iterations:
        gram = x.mT @ x if tall else x @ x.mT
        gram = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, gram, beta=a) if tall else torch.baddbmm(x, gram, x, beta=a)
    return x
