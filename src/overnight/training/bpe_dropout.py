"""BPE dropout (after Provilkov et al. 2020) undoes merges at random, so a repeated passage is new in each epoch.

It works on a batch's ids, so the cache and the order of the data stay as they are.
"""

import torch
from torch import Tensor

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.pieces import merges

_DEPTH, _BITS = 2, 12  # Each level of merges takes its own bits of a token's noise.
# The model is scored and prompted with the usual tokens, so it must end on them.
_FADING_SHARE = 0.3


class BpeDropout:
    def __init__(self, tokenizer: Tokenizer, vocab_size: int, rate: float, device: torch.device) -> None:
        # A token's two halves, or -1 where it has none.
        halves = [(-1, -1)] * vocab_size
        for left, right, merged in merges(tokenizer):
            halves[merged] = left, right
        self._halves, self._rate = torch.tensor(halves, device=device), rate

    def __call__(
        self, inputs: Tensor, targets: Tensor, noise: Tensor, progress: float
    ) -> tuple[Tensor, Tensor]:
        """Return inputs and targets that spell the start of the same text. Their shape stays, so the end is cut."""
        rate, context = self._rate * min(1.0, (1 - progress) / _FADING_SHARE), targets.size(1)
        split = targets >= 0
        for level in range(_DEPTH):
            left, right = self._halves[targets.clamp_min(0)].unbind(-1)
            split &= (left >= 0) & ((noise >> level * _BITS) % 2**_BITS < rate * 2**_BITS)
            # Each place takes its token from the last one that begins at or before it.
            ends = (1 + split).cumsum(1)
            places = torch.arange(context, device=ends.device).expand_as(ends).contiguous()
            source = torch.searchsorted(ends, places, right=True)
            first, last = (half.where(split, targets).gather(1, source) for half in (left, right))
            targets = last.where(ends.gather(1, source) == places + 1, first)
            split = split.gather(1, source)
        return torch.cat([inputs[:, :1], targets[:, :-1].clamp_min(0)], 1), targets
