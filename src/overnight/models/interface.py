"""What the trainer, the evaluators and the sampler know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel


def changing_lengths() -> AbstractContextManager[Any]:
    """Keep attention from cuDNN, which torch prefers on an H100, and which builds a plan for each new length."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


@dataclass(frozen=True)
class Tree:
    """Rows in which texts that begin alike share their first tokens. A token sees only its ancestors."""

    positions: Tensor  # [batch, time]
    visible: Tensor  # [batch, 1, time, time]

    @classmethod
    def of(cls, parents: Sequence[Sequence[int]], device: torch.device) -> Self:
        """From the index of each token's parent, which comes before it, or -1. Short rows are padded."""
        visible = np.tile(np.eye(max(map(len, parents)), dtype=bool), (len(parents), 1, 1))
        for sees, row in zip(visible, parents, strict=True):
            for token, parent in enumerate(row):
                if parent >= 0:
                    sees[token, : parent + 1] = sees[parent, : parent + 1]
        mask = torch.from_numpy(visible).to(device)
        return cls(mask.sum(-1) - 1, mask[:, None])


class LanguageModel(nn.Module, ABC):
    """Weights are kept in fp32; the caller's autocast sets the precision of the arithmetic."""

    context: int
    vocab_size: int
    flops_per_token: int
    largest_tree = 0  # The longest rows that `tree_hidden` takes.
    opening: tuple[int, ...] = ()  # What it expects before any text: the start token of Llama or Gemma.

    @abstractmethod
    def hidden(self, ids: Tensor, cache: Any = None) -> Tensor:
        """The last hidden state for ids of [batch, time], which follow whatever `cache` has seen."""

    @abstractmethod
    def tree_hidden(self, ids: Tensor, tree: Tree) -> Tensor:
        """What `hidden` gives each token when its ancestors alone come before it."""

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

    def opened(self, windows: Tensor) -> Tensor:
        """Windows of [batch, time] cut from packed text, with `opening` in place of their first ids."""
        if self.opening:
            windows = windows.clone()
            for position, token in enumerate(self.opening[: windows.size(1)]):
                windows[:, position] = token
        return windows

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
