"""First and second derivatives of a batch's mean token loss, in fp32, as flat vectors of all the weights."""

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

Result = TypeVar("Result")

# A CPU that runs out of memory is killed instead of being told, so it starts low.
_TOKENS_A_PASS = {"cuda": 16_384, "cpu": 1024, "mps": 1024}


def dot(a: Tensor, b: Tensor) -> float:
    return (a * b).sum().item()  # Summed pairwise, which torch.dot is not.


class Derivatives:
    """A batch is [sequences, context + 1] ids. `on_pass` is called before each part of one."""

    def __init__(self, network: LanguageModel, on_pass: Callable[[], None] = lambda: None) -> None:
        # The short cuts that training takes have no true second derivative.
        self._network, self._on_pass = network.eval(), on_pass
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._tokens_a_pass = _TOKENS_A_PASS[network.device.type]

    def zeros(self) -> Tensor:
        return self._weights[0].new_zeros(sum(weight.numel() for weight in self._weights))

    def rows_a_pass(self, batch: np.ndarray) -> int:
        return min(len(batch), max(1, self._tokens_a_pass // (batch.shape[1] - 1)))

    def gradient(self, batch: np.ndarray) -> tuple[float, Tensor]:
        """The loss, and its gradient."""

        def compute() -> tuple[float, Tensor]:
            total, gradient = 0.0, self.zeros()
            for loss in self._losses(batch):
                gradient += _flat(torch.autograd.grad(loss, self._weights, materialize_grads=True))
                total += loss.item()
            return total, gradient

        return self._within_memory(compute, batch)

    def curvatures(self, batch: np.ndarray, directions: Sequence[Tensor]) -> np.ndarray:
        """v'Hv for each direction v. They share the graph of the gradient."""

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
        """Parts that add up to the batch's mean loss."""
        network = self._network
        for part in torch.from_numpy(batch).to(network.device).split(self.rows_a_pass(batch)):
            self._on_pass()
            # Not the network's own loss, which can be differentiated only once.
            logits = network.logits(network.hidden(network.opened(part[:, :-1])))
            yield F.cross_entropy(logits.flatten(0, 1), part[:, 1:].flatten()) * (len(part) / len(batch))

    def _within_memory(self, compute: Callable[[], Result], batch: np.ndarray) -> Result:
        while True:
            try:
                return compute()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if self.rows_a_pass(batch) == 1:
                raise OvernightError(
                    "Out of memory with a single sequence at a time: second derivatives need several times"
                    " the memory of training.",
                    "Copy the run to a machine with more.",
                )
            self._tokens_a_pass = self.rows_a_pass(batch) // 2 * (batch.shape[1] - 1)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
