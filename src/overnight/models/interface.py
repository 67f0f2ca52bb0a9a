"""What the trainer, the evaluators and the sampler know of a model."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn


class LanguageModel(nn.Module, ABC):
    """Weights are kept in fp32; the caller's autocast sets the precision of the arithmetic."""

    context: int
    vocab_size: int
    flops_per_token: int

    @abstractmethod
    def hidden(self, ids: Tensor, cache: Any = None) -> Tensor:
        """The last hidden state for ids of [batch, time], which follow whatever `cache` has seen."""

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor: ...

    @abstractmethod
    def forward(self, inputs: Tensor, targets: Tensor, noise: Tensor | None = None) -> Tensor:
        """The mean training loss. `noise` holds a random integer for each token, which decides dropout."""

    @abstractmethod
    def new_cache(self) -> Any:
        """An empty KV cache, with room for `context` tokens."""

    @abstractmethod
    def transformer_blocks(self) -> list[nn.Module]:
        """The units that are compiled, sharded or recomputed one by one."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
