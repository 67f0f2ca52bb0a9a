"""Batched Muon, fused AdamW, and RMSProp by rows.

These are not `torch.optim` classes: building one imports the compiler, which takes 1.5 s of every budget,
and torch's Muon handles one matrix at a time.
"""

from collections import defaultdict
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from overnight.config import Settings
from overnight.models.interface import LanguageModel
from overnight.training.eight_bit import SMALLEST_TENSOR, EightBitAdamW
from overnight.training.schedule import muon_momentum

# Odd quintics that together take singular values in [0.01, 1] and [0.001, 1] close to 1, each the minimax
# fit on the range that the last one left (Polar Express, Amsel et al. 2025).
_THREE_ITERATIONS = [(7.4356, -20.3687, 14.3585), (3.7907, -3.0378, 0.6394), (2.6699, -1.9208, 0.4202)]
_FIVE_ITERATIONS = [
    (7.4356, -20.3687, 14.3585),
    (4.0814, -3.3685, 0.7154),
    (4.0814, -3.3685, 0.7154),
    (3.4006, -2.5962, 0.5381),
    (2.324, -1.6431, 0.3925),
]
_ROW_MEMORY = 0.97
_EPSILON = 1e-10


class Optimizer(Protocol):
    def step(self, factor: float, progress: float, skip: Tensor | None) -> None:
        """Update at `factor` times the peak rate. `skip` is 1, on the device, if the gradients overflowed."""

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint saves and fills."""


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a tensor that FSDP has sharded; any other tensor as it is."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def gradient_of(parameter: Tensor) -> Tensor:
    """The live numbers: this rank's shard, or the rows that a sparse gradient has."""
    assert parameter.grad is not None
    if parameter.grad.is_sparse:
        parameter.grad = parameter.grad.coalesce()
        return parameter.grad.values()
    return local(parameter.grad)


class AdamW:
    def __init__(
        self, parameters: dict[str, nn.Parameter], rate: float, betas: tuple[float, float], decay: float
    ) -> None:
        self._parameters, self._rate, self._betas, self._decay = parameters, rate, betas, decay
        self._state = {
            "mean": [torch.zeros_like(p) for p in parameters.values()],
            "variance": [torch.zeros_like(p) for p in parameters.values()],
            "steps": [torch.zeros((), device=p.device) for p in parameters.values()],
        }

    def step(self, factor: float, progress: float, skip: Tensor | None) -> None:
        means, variances, steps = ([local(t) for t in tensors] for tensors in self._state.values())
        adamw(
            [local(p) for p in self._parameters.values()],
            [gradient_of(p) for p in self._parameters.values()],
            means,
            variances,
            [],
            steps,
            fused=True,
            found_inf=skip,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=self._rate * factor,
            weight_decay=self._decay,
            eps=_EPSILON,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{kind}": tensor
            for kind, tensors in self._state.items()
            for name, tensor in zip(self._parameters, tensors, strict=True)
        }


class RowRMSProp:
    """For a table that is already fitted, which does as well without Adam's momentum.

    So a row without a gradient stays as it is, and a sparse gradient's cost does not grow with the vocabulary.
    """

    def __init__(self, name: str, table: nn.Parameter, rate: float) -> None:
        self._name, self._table, self._rate = name, table, rate
        # A fading sum of each row's mean squares, and the sum of its weights.
        self._squares, self._weight = table.new_zeros(len(table), 1), table.new_zeros(())

    def step(self, factor: float, progress: float, skip: Tensor | None) -> None:
        gradient, whole = gradient_of(self._table), self._table.grad
        rows = whole.indices()[0] if whole is not None and whole.is_sparse else slice(None)
        taken: Tensor | int = 1
        if skip is not None:
            gradient, taken = torch.where(skip.bool(), 0, gradient), 1 - skip
        self._weight.mul_(_ROW_MEMORY**taken).add_(taken)
        self._squares.mul_(_ROW_MEMORY**taken)[rows] += gradient.square().mean(1, keepdim=True)
        sizes = (self._squares[rows] / self._weight.clamp_min(1)).sqrt() + _EPSILON
        self._table[rows] -= gradient * (self._rate * factor / sizes)

    def state(self) -> dict[str, Tensor]:
        return {f"{self._name}.squares": self._squares, f"{self._name}.squares_weight": self._weight}


class Muon:
    """Nesterov momentum, orthogonalised. Takes matrices of one shape, and updates them as one batch."""

    def __init__(
        self,
        matrices: dict[str, nn.Parameter],
        rate: float,
        decay: float,
        dtype: torch.dtype,
        batch_tokens: int,
    ) -> None:
        self._matrices, self._rate, self._decay, self._dtype = matrices, rate, decay, dtype
        first = next(iter(matrices.values()))
        self._momentum = first.new_zeros(len(matrices), *first.shape)
        self._aspect = max(1.0, first.size(0) / first.size(1)) ** 0.5
        # An iteration costs as much as `width` tokens. In a small batch the last two cost more than they win.
        cheap = batch_tokens >= 64 * min(first.shape)
        self._iterations = _FIVE_ITERATIONS if cheap else _THREE_ITERATIONS

    def step(self, factor: float, progress: float, skip: Tensor | None) -> None:
        matrices: list[Any] = list(self._matrices.values())
        gradients = torch.stack([gradient_of(matrix) for matrix in matrices])
        if skip is not None:
            gradients = torch.where(skip.bool(), self._momentum, gradients)
        momentum = muon_momentum(progress)
        self._momentum.lerp_(gradients, 1 - momentum)
        updates = orthogonalise(
            gradients.lerp_(self._momentum, momentum), self._iterations, self._dtype
        ).float()
        if skip is not None:
            updates *= 1 - skip
        rate = self._rate * factor
        torch._foreach_mul_(matrices, 1 - rate * self._decay)
        torch._foreach_add_(matrices, updates.unbind(), alpha=-rate * self._aspect)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.momentum": tensor for name, tensor in zip(self._matrices, self._momentum, strict=True)
        }


def orthogonalise(
    matrices: Tensor, iterations: list[tuple[float, float, float]], dtype: torch.dtype
) -> Tensor:
    """Push the singular values of each matrix towards 1, multiplying on its shorter side."""
    x = (matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    tall = x.size(1) > x.size(2)
    for a, b, c in iterations:
        gram = x.mT @ x if tall else x @ x.mT
        gram = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, gram, beta=a) if tall else torch.baddbmm(x, gram, x, beta=a)
    return x


def _take_for_eight_bits(
    network: LanguageModel, parameters: dict[str, nn.Parameter]
) -> dict[str, nn.Parameter]:
    """The blocks' matrices. In an embedding, a common token's moments would round a rare one's to zero."""
    in_blocks = {p for block in network.transformer_blocks() for p in block.parameters()}
    names = [
        n for n, p in parameters.items() if p in in_blocks and p.dim() > 1 and p.numel() >= SMALLEST_TENSOR
    ]
    return {name: parameters.pop(name) for name in names}


def build_optimizers(network: LanguageModel, settings: Settings, dtype: torch.dtype) -> list[Optimizer]:
    training = settings.training
    rate, decay = training.learning_rate, training.weight_decay
    assert rate is not None and decay is not None and training.batch_tokens is not None
    parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
    if settings.recipe == "classic" or settings.base:
        rounded = _take_for_eight_bits(network, parameters) if training.optimizer_bits == 8 else {}
        matrices = {name: p for name, p in parameters.items() if p.dim() > 1}
        gains = {name: p for name, p in parameters.items() if p.dim() <= 1}
        groups: list[Any] = [(AdamW, matrices, decay), (AdamW, gains, 0.0), (EightBitAdamW, rounded, decay)]
        return [kind(group, rate, (0.9, 0.95), own_decay) for kind, group, own_decay in groups if group]
    assert training.embedding_learning_rate is not None and training.head_learning_rate is not None
    optimizers: list[Optimizer] = [
        RowRMSProp(name, parameters.pop(name), own_rate)
        if training.bigram_tokens
        else AdamW({name: parameters.pop(name)}, own_rate, (0.8, 0.99), 0.0)
        for name, own_rate in [
            ("embedding.weight", training.embedding_learning_rate),
            ("head.weight", training.head_learning_rate),
        ]
    ]
    by_shape: dict[torch.Size, dict[str, nn.Parameter]] = defaultdict(dict)
    for name, matrix in parameters.items():
        by_shape[matrix.shape][name] = matrix
    return optimizers + [
        Muon(group, rate, decay, dtype, training.batch_tokens) for group in by_shape.values()
    ]
