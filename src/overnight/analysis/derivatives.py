"""Gradients and Hessian-vector products of a batch's mean loss, in fp32, as flat vectors."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from overnight.errors import OvernightError
from overnight.models.device import is_out_of_memory
from overnight.models.interface import LanguageModel

T = TypeVar("T")

# A CPU that runs out of memory is killed instead of being told, so it starts low.
_TOKENS_PER_MICRO_BATCH = {"cuda": 16_384, "cpu": 1024, "mps": 1024}


def dot(a: Tensor, b: Tensor) -> float:
    return (a * b).sum().item()  # Summed pairwise, which torch.dot is not.


class Derivatives:
    """A batch is [sequences, context + 1] ids. It is split into micro-batches that fit in memory."""

    def __init__(self, model: LanguageModel, on_micro_batch: Callable[[], None] = lambda: None) -> None:
        # Eval mode avoids the training kernels, which have no true second derivative.
        self._model, self._on_micro_batch = model.eval(), on_micro_batch
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._micro_batch_tokens = _TOKENS_PER_MICRO_BATCH[model.device.type]

    def zeros(self) -> Tensor:
        return self._weights[0].new_zeros(sum(weight.numel() for weight in self._weights))

    def micro_batch_rows(self, batch: np.ndarray) -> int:
        return min(len(batch), max(1, self._micro_batch_tokens // (batch.shape[1] - 1)))

    def gradient(self, batch: np.ndarray) -> tuple[float, Tensor]:
        """Return the batch's loss and its gradient."""

        def compute() -> tuple[float, Tensor]:
            total, gradient = 0.0, self.zeros()
            for loss in self._losses(batch):
                gradient += _flat(torch.autograd.grad(loss, self._weights, materialize_grads=True))
                total += loss.item()
            return total, gradient

        return self._within_memory(compute, batch)

    def curvatures(self, batch: np.ndarray, directions: Sequence[Tensor]) -> np.ndarray:
        """Return v'Hv for each direction v, by differentiating twice (Pearlmutter 1994)."""

        def compute() -> np.ndarray:
            totals = np.zeros(len(directions))
            # The fused attention kernels have no second derivative.
            with sdpa_kernel(SDPBackend.MATH):
                for loss in self._losses(batch):
                    totals += self._second_derivatives(loss, directions)
            return totals

        return self._within_memory(compute, batch)

    def _second_derivatives(self, loss: Tensor, directions: Sequence[Tensor]) -> list[float]:
        gradient = _flat(torch.autograd.grad(loss, self._weights, create_graph=True, materialize_grads=True))
        products = (
            torch.autograd.grad(gradient, self._weights, v, retain_graph=True, materialize_grads=True)
            for v in directions
        )
        return [dot(_flat(product), v) for product, v in zip(products, directions, strict=True)]

    def _losses(self, batch: np.ndarray) -> Iterator[Tensor]:
        """Yield the micro-batches' losses, scaled to add up to the batch's mean loss."""
        model = self._model
        for part in torch.from_numpy(batch).to(model.device).split(self.micro_batch_rows(batch)):
            self._on_micro_batch()
            # The training loss is not used here, because it can be differentiated only once.
            logits = model.logits(model.hidden(model.with_bos(part[:, :-1])))
            yield F.cross_entropy(logits.flatten(0, 1), part[:, 1:].flatten()) * (len(part) / len(batch))

    def _within_memory(self, compute: Callable[[], T], batch: np.ndarray) -> T:
        while True:
            try:
                return compute()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if self.micro_batch_rows(batch) == 1:
                raise OvernightError(
                    "Out of memory with a single sequence at a time: second derivatives need several times"
                    " the memory of training.",
                    "Copy the run to a machine with more.",
                )
            self._micro_batch_tokens = self.micro_batch_rows(batch) // 2 * (batch.shape[1] - 1)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
