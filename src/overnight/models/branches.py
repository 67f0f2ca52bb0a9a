"""Rows of prompts that each branch into two answers. A prompt is computed once, and neither answer sees the other."""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.models.interface import LanguageModel, Tree
from overnight.models.packed_attention import PackedMask

PROMPT, FIRST, SECOND = 0, 1, 2


def answer_starts(mask: Tensor) -> Tensor:
    """Return where each run of targets begins."""
    return mask & ~F.pad(mask, (1, -1))


def _branch_numbers(starts: Tensor, mask: Tensor) -> Tensor:
    """Return `PROMPT`, `FIRST` or `SECOND` for each token, given where examples begin, and which have targets."""
    begins = answer_starts(mask).long()
    count = begins.cumsum(1)
    return count - ((count - begins) * starts).cummax(1).values


def branched_hidden(
    model: LanguageModel, ids: Tensor, starts: Tensor, mask: Tensor, noise: Tensor | None, varlen: bool
) -> Tensor:
    """Return the hidden states that each token would have in its own text: the prompt, and one answer."""
    packed, branches = Tree.of_packed(starts, varlen=False), _branch_numbers(starts, mask)
    # The texts, end to end: each prompt with its first answer, and then each with its second.
    in_text = torch.cat([branches != SECOND, branches != FIRST]).flatten()
    tokens = in_text.nonzero()[:, 0] % ids.numel()
    first_places, second_places = (in_text.cumsum(0) - 1).chunk(2)
    places = second_places.where(branches.flatten() == SECOND, first_places)
    examples = (packed.positions == 0).repeat(2, 1).flatten().cumsum(0)[in_text]
    _, texts, lengths = examples.unique_consecutive(return_inverse=True, return_counts=True)
    borders = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    positions = torch.arange(len(tokens), device=ids.device) - borders[texts]

    if model.largest_tree < ids.size(1):  # The model takes no such mask, so each text gets a row.

        def in_rows(values: Tensor) -> Tensor:
            rows = values.new_zeros(len(lengths), int(lengths.max()))
            return rows.index_put((texts, positions), values.flatten()[tokens])

        hidden = model.hidden(in_rows(ids), noise=None if noise is None else in_rows(noise))
        slots = (texts * hidden.size(1) + positions)[places]
        return hidden.flatten(0, 1).index_select(0, slots).unflatten(0, ids.shape)

    visible = packed.visible & ~((branches == SECOND)[..., None] & (branches == FIRST)[:, None])[:, None]
    if varlen:
        borders = borders.int()
        if compiler := sys.modules.get("torch._dynamo"):  # Their lengths change with every batch.
            compiler.maybe_mark_dynamic(borders, 0)
            compiler.maybe_mark_dynamic(tokens, 0)
        visible = PackedMask.of(visible, borders, (tokens, places))
    return model.hidden(ids, noise=noise, tree=Tree(positions[places].view_as(ids), visible))
