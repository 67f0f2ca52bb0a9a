"""Packed conversations that begin alike, as under one system prompt, are computed as a prefix tree."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from overnight.models.interface import LanguageModel, Tree

# A tree needs a dense mask, whose cost grows with the square of the row.
_LONGEST_ROW = 1024
_MOST_KEPT = 0.85
_LENGTH_STEP = 16  # A CPU builds its kernels anew for each shape.


@dataclass(frozen=True)
class SharedPrefixes:
    ids: Tensor  # [batch, nodes]
    tree: Tree
    nodes: Tensor
    """For each token of the packed rows, its node among those of all rows."""

    @classmethod
    def of(cls, inputs: Tensor, starts: Tensor, mask: Tensor) -> Self | None:
        """Return None where too little is shared. What follows a row's last target is left out."""
        ids, parents, nodes = list[list[int]](), list[list[int]](), list[list[int]]()
        ends = (mask * torch.arange(1, mask.size(1) + 1)).amax(1).clamp_min(1).tolist()
        for row, begins, end in zip(inputs.tolist(), starts.tolist(), ends, strict=True):
            known, path = dict[tuple[int, int], int](), [-1]
            for token, is_first in zip(row[:end], begins, strict=False):
                path.append(known.setdefault((-1 if is_first else path[-1], token), len(known)))
            parents.append([parent for parent, _ in known])
            ids.append([token for _, token in known])
            nodes.append(path[1:] + [0] * (len(row) - end))
        length = -(-max(map(len, ids)) // _LENGTH_STEP) * _LENGTH_STEP
        if length > min(_LONGEST_ROW, _MOST_KEPT * inputs.size(1)):
            return None
        return cls(
            torch.tensor([row + [0] * (length - len(row)) for row in ids]),
            Tree.of([row + [-1] * (length - len(row)) for row in parents], inputs.device),
            torch.tensor(nodes) + length * torch.arange(len(nodes))[:, None],
        )

    def hidden(self, model: LanguageModel) -> Tensor:
        """Return the hidden states in the shape of the packed rows."""
        states = model.hidden(self.ids, tree=self.tree).flatten(0, 1)
        # Unlike indexing, this sums its gradients in a fixed order.
        return states.index_select(0, self.nodes.flatten()).unflatten(0, self.nodes.shape)
