"""The loss on conversations: on the assistant's text and its end tokens, as in training."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from overnight.data.conversations import Conversation, from_document
from overnight.data.documents import DocumentBatch
from overnight.data.layout import ID_BITS, NOT_LEARNED
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import TemplateRefusal
from overnight.evaluation.inference import TOKENS_PER_FORWARD, UNSCORED, at_targets, scoring
from overnight.evaluation.text import LONGEST_WINDOW, Scorer, TextScore, ValidationSet
from overnight.models.interface import LanguageModel, without_cudnn_attention
from overnight.models.loading import LoadedModel
from overnight.reporter import Task


class Row(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    replies: str = ""


def row_of(ids: np.ndarray, learned: np.ndarray, replies: str = "") -> Row:
    """Return the ids as far as the last one that is learned."""
    end = np.flatnonzero(learned).max(initial=0)
    return Row(ids[:end].copy(), np.where(learned, ids, UNSCORED)[1 : end + 1], replies)


def _padded(rows: Iterable[Row], part: int = 0, parts: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield share number `part` of each batch. A batch has rows of similar length, so that little is padded."""
    batches: list[list[Row]] = []
    for row in sorted(rows, key=lambda row: -len(row.inputs)):
        longest = len(batches[-1][0].inputs) if batches else 0
        if (
            batches
            and longest * len(batches[-1]) < parts * TOKENS_PER_FORWARD
            and len(row.inputs) >= 0.75 * longest
        ):
            batches[-1].append(row)
        else:
            batches.append([row])
    for batch in batches:
        pairs = np.zeros((2, math.ceil(len(batch) / parts), len(batch[0].inputs)), np.int64)
        pairs[1] = UNSCORED
        for number, row in enumerate(batch[part::parts]):
            pairs[:, number, : len(row.inputs)] = row.inputs, row.targets
        yield torch.from_numpy(pairs[0]), torch.from_numpy(pairs[1])


class ScoredConversations(ValidationSet):
    """Each example is scored alone, and as far as the context reaches."""

    def __init__(self, conversations: Iterable[Conversation], tokenizer: Tokenizer, context: int) -> None:
        rows = list[Row]()
        self._read_bytes = self.count = 0
        for conversation in conversations:
            earlier = len(rows)
            with suppress(TemplateRefusal):
                rows += self._rows_of(conversation, tokenizer, context)
            if len(rows) > earlier:
                self.count += 1
                self._read_bytes += sum(len(each["content"].encode()) for each in conversation)
        self._keep(rows)

    @staticmethod
    def _rows_of(conversation: Conversation, tokenizer: Tokenizer, context: int) -> Iterator[Row]:
        for encoded in (chat := tokenizer.require_chat()).training_ids([conversation]):
            ids, learned = (each[: context + 1] for each in encoded)
            if learned[1:].any():
                yield row_of(ids, learned, tokenizer.decode(ids[learned & ~np.isin(ids, chat.end_ids)]))

    def __len__(self) -> int:
        return len(self._rows)

    def _keep(self, rows: list[Row]) -> None:
        self._rows = sorted(rows, key=lambda row: -len(row.inputs))
        self.tokens = sum(int((row.targets != UNSCORED).sum()) for row in rows)
        self.bytes = max(1, sum(len(row.replies.encode()) for row in rows))
        self.characters = max(1, sum(len(row.replies) for row in rows))

    def spread_sample(self, size: int, context: int) -> "ScoredConversations":
        """Return conversations of all lengths, with about `size` bytes in their prompts and replies."""
        step = max(1, round(self._read_bytes / size))
        sample = copy.copy(self)
        sample._keep(self._rows[min(step, len(self._rows)) // 2 :: step])
        return sample

    def _passes(self, model: LanguageModel, part: int, parts: int) -> Iterable[tuple[Tensor, Tensor]]:
        return _padded(self._rows, part, parts)


class ConversationScorer(Scorer):
    scored = ScoredConversations
    unscored = "with no answer in its context"

    def read(self, batches: Iterable[DocumentBatch], progress: Task) -> TextScore:
        loaded, skipped = self._loaded, 0
        context = min(loaded.model.context, LONGEST_WINDOW)
        for batch in batches:
            scored = self.scored(map(from_document, batch.texts), loaded.tokenizer, context)
            skipped += len(batch.texts) - scored.count
            if scored:
                with scoring(loaded.device):
                    self.score += scored.evaluate(loaded)
            progress.advance(batch.size)
        if skipped:
            self.notes.append(f"Left out {skipped:,} that its template refuses, or {self.unscored}.")
        return self.score


class Recall:
    """Recall counts the training answers that a tuned model gives back. A short list of facts has no other score.

    Greedy decoding writes an answer exactly if each of its tokens is the likeliest, so one forward pass tells.
    """

    def __init__(self, examples: Sequence[np.ndarray], most_tokens: float) -> None:
        """The examples are tokens with the flags of `data.layout`."""
        every = max(1, math.ceil(sum(map(len, examples)) / most_tokens))
        asked = sorted(examples, key=len, reverse=True)[every // 2 :: every]
        self._rows = [row_of(each & ID_BITS, each < NOT_LEARNED) for each in asked]
        self.tokens = sum(map(len, asked))

    @torch.no_grad()
    def count(self, loaded: LoadedModel) -> tuple[int, int]:
        """Return the answers that were asked for, and those that came back word for word."""

        def is_greedy(logits: Tensor, ids: Tensor) -> Tensor:
            return logits[:, : loaded.tokenizer.vocab_size].argmax(1) == ids

        right: list[bool] = []
        for inputs, targets in _padded(row for row in self._rows if len(row.inputs)):
            with loaded.device.autocast(), without_cudnn_attention():
                hits = at_targets(loaded, inputs, targets, is_greedy).cpu().numpy()
            learned = targets.numpy() != UNSCORED
            firsts = np.flatnonzero(np.diff(learned, prepend=False)[learned])
            right += np.logical_and.reduceat(hits[learned], firsts).tolist()
        return len(right), sum(right)
