"""The gradient noise and curvature of one checkpoint on one split. docs/evaluation.md defines the figures.

The gradient noise scale is the simple one of McCandlish et al. 2018; the random curvature is Hutchinson's
trace estimate over the number of weights.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from overnight.analysis.derivatives import Derivatives, dot
from overnight.analysis.splits import Split


@dataclass(frozen=True)
class GradientStats:
    """Statistics of the gradients of all the batches of a split."""

    loss: float
    gradient_norm: float
    variance: float
    """The variance of one batch's gradient, summed over the weights."""


@dataclass(frozen=True)
class Draw:
    """A draw measures one batch's gradient noise v, and one direction s of random signs."""

    batch_gradient_norm: float
    noise_norm: float
    noise_curvature: float
    """v'Hv."""
    random_curvature: float
    """s'Hs over the number of weights."""


def mean_gradient(
    derivatives: Derivatives, split: Split, after_batch: Callable[[], None]
) -> tuple[Tensor, GradientStats]:
    """Average the batches' gradients by Welford's method, which stays accurate where noise is small."""
    mean, losses, squares = derivatives.zeros(), 0.0, 0.0
    for index in range(split.batches):
        loss, gradient = derivatives.gradient(split.batch(index))
        change = gradient.sub_(mean)
        mean.add_(change, alpha=1 / (index + 1))
        squares += dot(change, change) * index / (index + 1)
        losses += loss
        after_batch()
    return mean, GradientStats(losses / split.batches, _norm(mean), squares / (split.batches - 1))


def draw(derivatives: Derivatives, split: Split, mean: Tensor, number: int, exact: bool) -> Draw:
    """Draws depend on `number` alone, so every checkpoint gets the same batches and signs.

    A batch's own Hessian is far steeper along its noise than the others' are. So it is always counted, with
    its true share; of the others, one at random stands for all unless `exact`. That has no bias.
    """
    own, others = drawn_batches(split.batches, number, exact)
    _, gradient = derivatives.gradient(split.batch(own))
    batch_gradient_norm = _norm(gradient)
    directions = gradient.sub_(mean), random_signs(mean, number)
    noise, random = np.transpose([derivatives.curvatures(split.batch(i), directions) for i in (own, *others)])
    share = 1 / split.batches
    return Draw(
        batch_gradient_norm=batch_gradient_norm,
        noise_norm=_norm(directions[0]),
        noise_curvature=float(share * noise[0] + (1 - share) * noise[1:].mean()),
        random_curvature=float(random.mean()) / len(mean),
    )


def drawn_batches(batches: int, number: int, exact: bool) -> tuple[int, list[int]]:
    """Return the batch whose noise draw `number` takes, and the batches that stand for the rest."""
    own = int(np.random.default_rng(0).permutation(batches)[number])
    others = [index for index in range(batches) if index != own]
    return own, others if exact else [int(np.random.default_rng([1, number]).choice(others))]


def random_signs(like: Tensor, number: int) -> Tensor:
    bits = np.random.default_rng([2, number]).integers(2, size=len(like), dtype=np.int8)
    return torch.from_numpy(2 * bits - 1).to(like)


def summarise(
    spread: GradientStats, draws: list[Draw], batches: int, batch_tokens: int
) -> dict[str, float | None]:
    noise = np.array([each.noise_curvature for each in draws])
    random = np.array([each.random_curvature for each in draws])
    norms = np.array([each.noise_norm for each in draws])
    square = float(np.mean(norms**2)) or math.nan
    along_noise = noise.mean() / square
    # The split's mean gradient still holds noise of its own, which is taken out.
    signal = spread.gradient_norm**2 - spread.variance / batches
    figures = {
        "loss": spread.loss,
        "gradient_norm": spread.gradient_norm,
        "batch_gradient_norm": np.mean([each.batch_gradient_norm for each in draws]),
        "noise_norm": norms.mean(),
        "noise_hessian_noise": noise.mean(),
        "noise_curvature": along_noise,
        "noise_curvature_stderr": _stderr(noise - along_noise * norms**2) / square,
        "random_curvature": random.mean(),
        "random_curvature_stderr": _stderr(random),
        "noise_scale": batch_tokens * spread.variance / signal if signal > 0 else math.nan,
    }
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}


def _norm(vector: Tensor) -> float:
    return math.sqrt(dot(vector, vector))


def _stderr(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))
