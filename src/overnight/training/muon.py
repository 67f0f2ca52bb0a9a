"""Muon (Jordan et al. 2024): Nesterov momentum, orthogonalised by Newton-Schulz iterations.

`training.normuon` adds what nanochat and modded-nanogpt have found since. Rows are levelled before the iterations
(MuonEq), and each neuron's update by its running size after them (NorMuon). Weight decay spares the weights that the
update makes larger (cautious weight decay) and fades to zero, and the momentum falls with the learning rate.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from overnight.config import SCHEDULES, TrainingConfig
from overnight.config.resolved import MOMENTUM_WARMUP_RATIO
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
_NEURON_BETA = 0.9
_EPSILON = 1e-10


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
        training: TrainingConfig,
        ranks: Ranks,
    ) -> None:
        self._matrices, self._lr, self._weight_decay = matrices, lr, weight_decay
        self._dtype, self._training, self._ranks = dtype, training, ranks
        first = next(iter(matrices.values()))
        self._momentum = first.new_zeros(len(matrices), *first.shape)
        # A neuron is a row of a tall or square matrix, and a column of a wide one.
        self._within_neuron = 2 if first.size(0) >= first.size(1) else 1
        self._squares = torch.zeros_like(self._momentum.narrow(self._within_neuron, 0, 1))
        self._aspect = max(1.0, first.size(0) / first.size(1)) ** 0.5
        # An iteration costs as much as `width` tokens. In a small batch the last two cost more than they win.
        self._iterations = (
            FIVE_ITERATIONS if training.batch_tokens >= 64 * min(first.shape) else THREE_ITERATIONS
        )

    def step(self, lr_scale: float, progress: float, overflowed: Tensor | None) -> None:
        matrices: list[Any] = list(self._matrices.values())
        gradients, lr = torch.stack([matrix.grad for matrix in matrices]), self._lr * lr_scale
        if overflowed is not None:
            gradients = torch.where(overflowed.bool(), self._momentum, gradients)
        beta = self._beta_at(progress)
        self._momentum.lerp_(gradients, 1 - beta)
        directions, taken = gradients.lerp_(self._momentum, beta), 1 if overflowed is None else 1 - overflowed
        if self._training.normuon:
            updates = self._normuon(directions, taken)
            weights = torch.stack(matrices, out=directions)
            decay = self._weight_decay * (1 + math.cos(math.pi * progress)) / 2
            updates.addcmul_(weights, (updates * weights).gt_(0), value=decay / self._aspect)
        else:
            updates = self._orthogonalise(directions).float()
            kept: Any = 1 - taken * lr * self._weight_decay
            torch._foreach_mul_(matrices, kept)
        if overflowed is not None:
            updates.mul_(taken)
        torch._foreach_add_(matrices, updates.unbind(), alpha=-lr * self._aspect)

    def _beta_at(self, progress: float) -> float:
        training = self._training
        rising = 0.85 + 0.1 * min(1.0, progress / (training.momentum_warmup_ratio or MOMENTUM_WARMUP_RATIO))
        falling = 0.9 + 0.05 * SCHEDULES[training.schedule](progress, training.warmup_ratio)
        return min(rising, falling) if training.normuon else rising

    def _normuon(self, directions: Tensor, taken: Any) -> Tensor:
        """Return updates with the Frobenius norm of an orthogonal matrix, shared evenly among the neurons."""
        updates = self._orthogonalise(F.normalize(directions, dim=2, out=directions)).float()
        squares = torch.linalg.vector_norm(updates, dim=self._within_neuron, keepdim=True).square_()
        self._squares.lerp_(squares, taken * (1 - _NEURON_BETA))
        scales = (self._squares + _EPSILON).reciprocal_()
        totals = (squares * scales).sum((1, 2), keepdim=True).add_(_EPSILON)
        return updates.mul_(scales.mul_(min(updates.shape[1:]) / totals).sqrt_())

    def _orthogonalise(self, directions: Tensor) -> Tensor:
        share = self._ranks.share(len(directions))
        own = newton_schulz(directions[share.start : share.stop], self._iterations, self._dtype)
        return self._ranks.all_gather_shares(own, len(directions))

    def state(self) -> dict[str, Tensor]:
        kinds = {"momentum": self._momentum} | ({"squares": self._squares} if self._training.normuon else {})
        return {
            f"{name}.{kind}": each
            for kind, stacked in kinds.items()
            for name, each in zip(self._matrices, stacked, strict=True)
        }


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
