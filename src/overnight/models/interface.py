"""What the trainer, the evaluators and the sampler know of a model."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from overnight.models.packed_attention import PackedMask


def without_cudnn_attention() -> AbstractContextManager[Any]:
    """Keep attention from cuDNN, which torch prefers on an H100, and which builds a plan for each new length."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


@dataclass(frozen=True)
class Tree:
    """Rows in which texts that begin alike share their first tokens. A token sees only its ancestors."""

    positions: Tensor  # [batch, time]
    visible: Tensor  # [batch, 1, time, time]

    @property
    def previous(self) -> Tensor:
        """The index of each token's parent, or its own if it has none, as [batch, time]."""
        index = torch.arange(self.positions.size(1), device=self.positions.device)
        is_parent = self.visible[:, 0] & (self.positions[:, None, :] == self.positions[:, :, None] - 1)
        return torch.where(self.positions > 0, is_parent.byte().argmax(-1), index)

    @classmethod
    def of(cls, parents: Sequence[Sequence[int]], device: torch.device) -> Self:
        """Build it from the index of each token's parent, which comes before it, or -1. Short rows are padded."""
        visible = np.tile(np.eye(max(map(len, parents)), dtype=bool), (len(parents), 1, 1))
        for sees, row in zip(visible, parents, strict=True):
            for token, parent in enumerate(row):
                if parent >= 0:
                    sees[token, : parent + 1] = sees[parent, : parent + 1]
        mask = torch.from_numpy(visible).to(device)
        return cls(mask.sum(-1) - 1, mask[:, None])

    @classmethod
    def of_packed(cls, starts: Tensor, varlen: bool) -> Self:
        """Build it for texts that lie end to end and share nothing. `starts` marks the first token of each.

        With `varlen`, attention takes each text by itself, and not the whole row under a mask.
        """
        index = torch.arange(starts.size(1), device=starts.device)
        first = (index * starts).cummax(1).values
        visible = ((first[..., None] <= index) & (index <= index[:, None]))[:, None]
        if varlen:
            borders = F.pad(
                (first == index).flatten().nonzero().flatten(), (0, 1), value=starts.numel()
            ).int()
            if compiler := sys.modules.get("torch._dynamo"):  # Importing it would cost an eager run a second.
                compiler.maybe_mark_dynamic(borders, 0)
            visible = PackedMask.of(visible, borders)
        return cls(index - first, visible)


class LanguageModel(nn.Module, ABC):
    """A model gives hidden states, from which a loss, a score or a sample is made.

    Weights that train are kept in fp32, and the caller's autocast sets the precision of the arithmetic.
    """

    context: int
    vocab_size: int
    flops_per_token: int
    largest_tree = 0
    """The longest row that `hidden` takes with a `tree` (tree attention, for shared prefixes), or 0 if none."""
    bos_ids: tuple[int, ...] = ()
    """What the model expects before any text, as Llama and Gemma do their start token."""
    linear_head = True
    """Whether the logits are `hidden @ head_weight.T` and no more, so that a loss can fuse the product."""

    @abstractmethod
    def hidden(
        self, ids: Tensor, cache: Any = None, noise: Tensor | None = None, tree: Tree | None = None
    ) -> Tensor:
        """Return the last hidden state for ids of [batch, time], which follow whatever `cache` has seen.

        `noise` holds a random integer for each token, which decides dropout. With a `tree`, each token gets
        what it would if its ancestors alone came before it.
        """

    @property
    @abstractmethod
    def head_weight(self) -> Tensor: ...

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.head_weight)

    def forward(self, ids: Tensor) -> Tensor:
        """Return the logits for ids of [batch, time]. This is for users: the package calls the two halves."""
        return self.logits(self.hidden(ids))

    @abstractmethod
    def new_cache(self) -> Any:
        """Return an empty KV cache, with room for `context` tokens."""

    @abstractmethod
    def transformer_blocks(self) -> list[nn.Module]:
        """Return the units that are compiled, sharded or recomputed one by one."""

    def with_bos(self, windows: Tensor) -> Tensor:
        """Return windows of [batch, time], cut from packed text, with `bos_ids` in place of their first ids."""
        if self.bos_ids:
            windows = windows.clone()
            for position, token in enumerate(self.bos_ids[: windows.size(1)]):
                windows[:, position] = token
        return windows

    @torch.no_grad()
    def overflows(self, ids: Tensor) -> bool:
        """Try whether the activations pass the range of the caller's autocast."""
        return not self.hidden(ids).isfinite().all()

    @torch.no_grad()
    def obeys_tree_masks(self, length: int) -> bool:
        """Try whether two rows of that length give the same as one tree. A convolution, for one, would not."""
        ids = torch.randint(self.vocab_size, (2, length), generator=torch.Generator().manual_seed(0))
        ids[1, :2] = ids[0, :2]
        parents = [*range(-1, length - 1), *[1, *range(length, 2 * length)][: max(0, length - 2)]]
        ids, tree = ids.to(self.device), Tree.of([parents], self.device)
        with torch.autocast(self.device.type, enabled=False):
            apart = self.hidden(ids)
            try:
                forked = self.hidden(torch.cat([ids[0], ids[1, 2:]])[None], tree=tree)
            except (RuntimeError, ValueError, TypeError, IndexError):
                return False  # It takes no such mask.
        return nearly_equal(forked[0], torch.cat([apart[0], apart[1, 2:]]))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def nearly_equal(found: Tensor, expected: Tensor) -> bool:
    tolerance = 1e-4 if found.dtype == torch.float32 else 3e-2
    return bool((found.float() - expected.float()).norm() <= tolerance * expected.float().norm())
