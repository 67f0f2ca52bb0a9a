"""The loss on conversations: on the assistant's text and its end tokens, as in training."""

import copy
import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from overnight.data.conversations import Conversation, from_document
from overnight.data.documents import DocumentBatch
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import TemplateRefusal
from overnight.evaluation.inference import logit_rows, scoring
from overnight.evaluation.long_text import LONGEST_WINDOW
from overnight.evaluation.results import Result
from overnight.evaluation.text import TOKENS_PER_FORWARD, UNSCORED, TextScore
from overnight.models.loading import LoadedModel
from overnight.reporter import Task


class _Scored(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    replies: str


class ScoredConversations:
    """This stands in for `PackedText`. Each example is scored alone, and as far as the context reaches."""

    def __init__(self, conversations: Iterable[Conversation], tokenizer: Tokenizer, context: int) -> None:
        chat = tokenizer.require_chat()
        rows = list[_Scored]()
        self._read_bytes = self.conversations = 0
        for conversation in conversations:
            earlier = len(rows)
            with suppress(TemplateRefusal):
                for encoded in chat.training_ids([conversation]):
                    ids, learned = (each[: context + 1] for each in encoded)
                    if end := np.flatnonzero(learned).max(initial=0):
                        said = ids[learned & ~np.isin(ids, chat.end_ids)]
                        targets = np.where(learned, ids, UNSCORED)[1 : end + 1]
                        rows.append(_Scored(ids[:end].copy(), targets, tokenizer.decode(said)))
            if len(rows) > earlier:
                self.conversations += 1
                self._read_bytes += sum(len(each["content"].encode()) for each in conversation)
        self._keep(rows)

    def __len__(self) -> int:
        return len(self._rows)

    def _keep(self, rows: list[_Scored]) -> None:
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

    def score(self, nats: float) -> TextScore:
        return TextScore(nats, self.tokens, self.bytes, self.characters)

    @torch.no_grad()
    def nats(self, loaded: LoadedModel, part: int = 0, parts: int = 1) -> float:
        """Return the summed loss of share number `part`. Every share takes the same number of forward passes."""
        model, where, sums = loaded.model, loaded.device.where, []
        for rows in self._batches(parts):
            pairs = np.zeros((2, math.ceil(len(rows) / parts), len(rows[0].inputs)), np.int64)
            pairs[1] = UNSCORED
            for number, row in enumerate(rows[part::parts]):
                pairs[:, number, : len(row.inputs)] = row.inputs, row.targets
            inputs, targets = torch.from_numpy(pairs).to(where)
            scored, size = targets != UNSCORED, logit_rows(loaded)
            with loaded.device.autocast():
                hidden = model.hidden(inputs)[scored]
                for states, wanted in zip(hidden.split(size), targets[scored].split(size), strict=True):
                    if len(wanted):
                        sums.append(
                            F.cross_entropy(model.logits(states).float(), wanted, reduction="sum").item()
                        )
        return math.fsum(sums)

    def _batches(self, parts: int) -> Iterator[list[_Scored]]:
        """Yield rows of similar length, so that little is padded."""
        batch: list[_Scored] = []
        for row in self._rows:
            longest = len(batch[0].inputs) if batch else 0
            if longest * len(batch) >= parts * TOKENS_PER_FORWARD or 4 * len(row.inputs) < 3 * longest:
                yield batch
                batch = []
            batch.append(row)
        if batch:
            yield batch


class ConversationScorer:
    """This stands in for `TextScorer`, on documents that are conversations."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._score = loaded, TextScore(0.0, 0, 0, 0)
        self.notes: list[str] = []

    def read(self, batches: Iterable[DocumentBatch], progress: Task) -> TextScore:
        loaded, skipped = self._loaded, 0
        for batch in batches:
            context = min(loaded.model.context, LONGEST_WINDOW)
            scored = ScoredConversations(map(from_document, batch.texts), loaded.tokenizer, context)
            skipped += len(batch.texts) - scored.conversations
            if scored:
                with scoring(loaded.device):
                    added = scored.score(scored.nats(loaded))
                self._score = TextScore(*map(operator.add, astuple(self._score), astuple(added)))
            progress.advance(batch.size)
        if skipped:
            self.notes.append(
                f"Left out {skipped:,} that its template refuses, or with no answer in its context."
            )
        return self._score

    def results(self, model: str, task: str) -> Iterator[Result]:
        score = self._score
        counts = {"loss": score.tokens, "bits_per_character": score.characters, "bits_per_byte": score.bytes}
        return (Result(model, task, metric, getattr(score, metric), None, n) for metric, n in counts.items())
