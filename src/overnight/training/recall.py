"""Count the training answers that a tuned model gives back. A short list of facts has no other score."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from overnight.data.cache import TokenCache
from overnight.data.cache.build import FEWEST_CONVERSATIONS_TO_SPLIT
from overnight.data.layout import ID_BITS, NOT_LEARNED, STARTS_CONVERSATION
from overnight.data.loader.packing import PADDING, ConversationStream
from overnight.evaluation.inference import logit_rows
from overnight.evaluation.text import TOKENS_PER_FORWARD
from overnight.models.interface import without_cudnn_attention
from overnight.models.loading import LoadedModel


class Recall:
    """Greedy decoding writes an answer exactly if each of its tokens is the likeliest, so one forward pass tells."""

    def __init__(self, caches: Sequence[TokenCache], context: int, most_tokens: float) -> None:
        conversations: list[np.ndarray] = []
        if sum(cache.manifest.documents for cache in caches) < FEWEST_CONVERSATIONS_TO_SPLIT:
            for stream in (ConversationStream(cache, context, seed=0) for cache in caches):
                tokens = stream.read(0, stream.sequences_per_epoch).ravel()
                conversations += [
                    each
                    for each in np.split(tokens, np.flatnonzero(tokens & STARTS_CONVERSATION))
                    if len(each) > 1
                ]
        conversations.sort(key=len, reverse=True)
        every = max(1, math.ceil(sum(map(len, conversations)) / most_tokens))
        self._conversations = conversations[every // 2 :: every]
        self.tokens = sum(map(len, self._conversations))

    @torch.no_grad()
    def count(self, loaded: LoadedModel) -> tuple[int, int]:
        """Return the answers that were asked for, and those that came back word for word."""
        model, left, right = loaded.model, self._conversations, list[bool]()
        while left:
            count = max(1, TOKENS_PER_FORWARD // len(left[0]))
            batch, left = left[:count], left[count:]
            rows = np.stack(
                [np.pad(each, (0, len(batch[0]) - len(each)), constant_values=PADDING) for each in batch]
            )
            ids = torch.from_numpy(rows & ID_BITS).to(loaded.device.where)
            learned = torch.from_numpy(rows < NOT_LEARNED).to(ids.device)
            with loaded.device.autocast(), without_cudnn_attention():
                states = model.hidden(ids[:, :-1])[learned[:, 1:]].split(logit_rows(loaded))
                greedy = torch.cat(
                    [model.logits(each)[:, : loaded.tokenizer.vocab_size].argmax(1) for each in states]
                )
            firsts = (learned[:, 1:] & ~learned[:, :-1])[learned[:, 1:]].nonzero().flatten().tolist()
            hits = (greedy == ids[:, 1:][learned[:, 1:]]).cpu().numpy()
            right += np.logical_and.reduceat(hits, firsts).tolist() if firsts else []
        return len(right), sum(right)
