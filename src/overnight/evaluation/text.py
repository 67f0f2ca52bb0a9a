"""The loss on plain text counts every byte once, so that bits per byte compare across tokenizers."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.data.tokenizer import Tokenizer
from overnight.evaluation.inference import logit_rows
from overnight.models.loading import LoadedModel

UNSCORED = -100
TOKENS_PER_FORWARD = 4096


@dataclass(frozen=True)
class TextScore:
    nats: float
    tokens: int
    bytes: int
    characters: int

    @property
    def loss(self) -> float:
        return self.nats / self.tokens

    @property
    def bits_per_byte(self) -> float:
        return self.nats / math.log(2) / self.bytes

    @property
    def bits_per_character(self) -> float:
        return self.nats / math.log(2) / self.characters


class PackedText:
    """Documents are packed end to end as in training, each after a start token that is not scored."""

    def __init__(self, documents: Iterable[str], tokenizer: Tokenizer) -> None:
        self.tokens = self.bytes = self.characters = 0
        inputs, targets = [], []
        for document in documents:
            ids = tokenizer.encode(document)
            inputs.append(np.array([tokenizer.start_id, *ids], dtype=np.int32))
            targets.append(np.array([*ids, UNSCORED], dtype=np.int32))
            self.tokens += len(ids)
            self.bytes += len(document.encode())
            self.characters += len(document)
        self._pairs = torch.from_numpy(np.stack([np.concatenate(inputs), np.concatenate(targets)]))

    def spread_sample(self, size: int, context: int) -> "PackedText":
        """Return about `size` bytes, as windows at equal distances, so that every source has its share."""
        windows = self._pairs.size(1) // context
        count = max(1, round(windows * size / self.bytes))
        if count >= windows:
            return self
        chosen = (2 * torch.arange(count) + 1) * windows // (2 * count)
        sample = copy.copy(self)
        sample._pairs = (
            self._pairs[:, : windows * context].unflatten(1, (windows, context))[:, chosen].flatten(1)
        )
        sample.tokens = max(1, int((sample._pairs[1] != UNSCORED).sum()))
        # A token may end inside a character, so the sample takes the whole text's bytes per token.
        sample.bytes = max(1, round(self.bytes * sample.tokens / self.tokens))
        sample.characters = max(1, round(self.characters * sample.tokens / self.tokens))
        return sample

    def score(self, nats: float) -> TextScore:
        return TextScore(nats, self.tokens, self.bytes, self.characters)

    @torch.no_grad()
    def nats(self, loaded: LoadedModel, part: int = 0, parts: int = 1) -> float:
        """Return the summed loss over non-overlapping windows of the model's context.

        With `parts`, only share number `part` of the windows is scored. Every share takes the same number of
        forward passes, as the ranks of a sharded model must.
        """
        model = loaded.model
        length = self._pairs.size(1)
        context = min(model.context, length)
        padding = -length % (context * parts)
        inputs = model.with_bos(F.pad(self._pairs[0], (0, padding)).view(-1, context)[part::parts])
        targets = F.pad(self._pairs[1], (0, padding), value=UNSCORED).view(-1, context)[part::parts]
        rows = max(1, TOKENS_PER_FORWARD // context)
        passes = zip(inputs.split(rows), targets.split(rows), strict=True)
        with loaded.device.autocast():
            return math.fsum(torch.cat([window_nats(loaded, *batch) for batch in passes]).tolist())


def window_nats(loaded: LoadedModel, inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the summed loss of each row, leaving out targets that are `UNSCORED`."""
    ids, wanted = (tensor.to(loaded.device.where, torch.int64) for tensor in (inputs, targets))
    hidden, size = loaded.model.hidden(ids).flatten(0, 1), logit_rows(loaded)
    losses = [
        F.cross_entropy(loaded.model.logits(states).float(), answers, reduction="none")
        for states, answers in zip(hidden.split(size), wanted.flatten().split(size), strict=True)
    ]
    return torch.cat(losses).view_as(wanted).sum(1)
