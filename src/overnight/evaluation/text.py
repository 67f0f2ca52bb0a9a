"""The loss on plain text counts every byte once, so that bits per byte compare across tokenizers."""

import copy
import math
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.data.documents import DocumentBatch
from overnight.data.tokenizer import Tokenizer
from overnight.evaluation.inference import TOKENS_PER_FORWARD, UNSCORED, row_nats, scoring, token_nats
from overnight.evaluation.results import RatioEstimator, Result
from overnight.models.interface import LanguageModel
from overnight.models.loading import LoadedModel
from overnight.reporter import Displayed, Task
from overnight.units import format_amount

# Some models allow a million tokens, and attention over that many would take hours.
LONGEST_WINDOW = 8192


@dataclass(frozen=True)
class TextScore(Displayed):
    _view = "model.score"

    nats: float
    tokens: int
    bytes: int
    characters: int

    def __add__(self, other: "TextScore") -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    @classmethod
    def mixed(cls, scores: Sequence["TextScore"], shares: Sequence[float]) -> "TextScore":
        """Return the score of a text in which each of these has its share of the tokens."""
        tokens = sum(each.tokens for each in scores)
        scaled = [
            (each, share / sum(shares) * tokens / each.tokens)
            for each, share in zip(scores, shares, strict=True)
        ]
        return TextScore(
            sum(each.nats * scale for each, scale in scaled),
            tokens,
            round(sum(each.bytes * scale for each, scale in scaled)),
            round(sum(each.characters * scale for each, scale in scaled)),
        )

    @property
    def loss(self) -> float:
        return self.nats / self.tokens

    @property
    def bits_per_byte(self) -> float:
        return self.nats / math.log(2) / self.bytes

    @property
    def bits_per_character(self) -> float:
        return self.nats / math.log(2) / self.characters


class ValidationSet(ABC):
    """A validation set is encoded once, and scored again and again as a run trains."""

    tokens: int
    bytes: int
    characters: int

    @abstractmethod
    def spread_sample(self, size: int, context: int) -> "ValidationSet":
        """Return about `size` bytes, from all over the set."""

    @abstractmethod
    def _passes(self, model: LanguageModel, part: int, parts: int) -> Iterable[tuple[Tensor, Tensor]]:
        """Return the inputs and targets of each forward pass."""

    @torch.no_grad()
    def nats(self, loaded: LoadedModel, part: int = 0, parts: int = 1) -> float:
        """Return the summed loss of share number `part`.

        Every share takes the same number of forward passes, as the ranks of a sharded model must.
        """
        with loaded.device.autocast():
            sums = [row_nats(loaded, *batch) for batch in self._passes(loaded.model, part, parts)]
        return math.fsum(torch.cat(sums).tolist())

    def score(self, nats: float) -> TextScore:
        return TextScore(nats, self.tokens, self.bytes, self.characters)

    def evaluate(
        self, loaded: LoadedModel, part: int = 0, parts: int = 1, total: Callable[[float], float] = float
    ) -> TextScore:
        """Score share number `part`. `total` sums a figure over all the shares."""
        return self.score(total(self.nats(loaded, part, parts)))


class PackedText(ValidationSet):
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

    def _passes(self, model: LanguageModel, part: int, parts: int) -> Iterable[tuple[Tensor, Tensor]]:
        """Cut the text into windows of the model's context, which do not overlap."""
        length = self._pairs.size(1)
        context = min(model.context, length)
        padding = -length % (context * parts)
        inputs = model.with_bos(F.pad(self._pairs[0], (0, padding)).view(-1, context)[part::parts])
        targets = F.pad(self._pairs[1], (0, padding), value=UNSCORED).view(-1, context)[part::parts]
        rows = max(1, TOKENS_PER_FORWARD // context)
        return zip(inputs.split(rows), targets.split(rows), strict=True)


class Scorer(ABC):
    """A scorer sums a model's loss over a stream of documents, in memory that does not grow with them."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self.score, self.notes = loaded, TextScore(0.0, 0, 0, 0), list[str]()
        self._ratios = {name: RatioEstimator() for name in ("loss", "bits_per_character", "bits_per_byte")}

    @abstractmethod
    def read(self, batches: Iterable[DocumentBatch], progress: Task) -> TextScore: ...

    def results(self, model: str, task: str) -> Iterator[Result]:
        counts = self.score.tokens, self.score.characters, self.score.bytes
        for (metric, ratio), count in zip(self._ratios.items(), counts, strict=True):
            error = ratio.error and ratio.error / (1 if metric == "loss" else math.log(2))
            yield Result(model, task, metric, getattr(self.score, metric), error, count)


class TextScorer(Scorer):
    """Text is packed into windows as in `PackedText`. The standard errors treat the windows as samples."""

    def __init__(self, loaded: LoadedModel, losses: list[float] | None = None) -> None:
        """The loss of each token is added to `losses`, if that is given."""
        super().__init__(loaded)
        self._losses = losses
        self._missing, self._altered = MissingCharacters(loaded.tokenizer), 0
        self._window = min(loaded.model.context, LONGEST_WINDOW) - len(loaded.model.bos_ids)
        self._start = loaded.model.bos_ids[-1] if loaded.model.bos_ids else loaded.tokenizer.start_id
        # The last scored id comes first, then those still to score. UNSCORED stands for a start token.
        self._pending: list[int] = []

    def read(self, batches: Iterable[DocumentBatch], progress: Task) -> TextScore:
        full_pass = self._window * max(1, TOKENS_PER_FORWARD // self._window)
        for batch in batches:
            for text in batch.texts:
                self._add(text, begins=not batch.part)
                while len(self._pending) > full_pass:
                    self._score(full_pass, progress)
        if len(self._pending) > 1:
            self._score(len(self._pending) - 1, progress)
        self.notes += self._missing.notes()
        if self._altered:
            self.notes.append(
                f"The tokenizer alters {self._altered:,} of the documents (their case or accents, say),"
                " so the model is scored on a text that may be easier."
            )
        return self.score

    def _add(self, encoded: bytes, begins: bool) -> None:
        tokenizer = self._loaded.tokenizer
        known, unknown = self._missing.split(encoded.decode())
        ids = tokenizer.encode(known)
        if tokenizer.kind == "external" and tokenizer.decode(ids).strip() != known.strip():
            self._altered += 1
        self._pending += [UNSCORED, *ids] if begins else ids
        tokens, characters = len(ids) + len(unknown), len(known) + len(unknown)
        self.score += TextScore(penalty_nats(unknown), tokens, len(encoded), characters)

    def _score(self, count: int, progress: Task) -> None:
        bos_ids, inputs, targets = self._loaded.model.bos_ids, [], []
        length = min(count, self._window) + len(bos_ids)
        for start in range(0, count, self._window):
            ids = self._pending[start : min(start + self._window, count) + 1]
            # A model that expects a start token needs one in every window, even in mid-document.
            lead = bos_ids[:-1] if ids[0] == UNSCORED else bos_ids
            padding = length - len(lead) - len(ids) + 1
            inputs.append(
                [*lead, *(self._start if each == UNSCORED else each for each in ids[:-1])] + [0] * padding
            )
            targets.append([UNSCORED] * len(lead) + ids[1:] + [UNSCORED] * padding)
        del self._pending[:count]
        with scoring(self._loaded.device):
            losses = token_nats(self._loaded, torch.tensor(inputs), wanted := torch.tensor(targets))
        if self._losses is not None:
            self._losses += losses.cpu()[wanted != UNSCORED].tolist()
        for nats, window in zip(losses.sum(1).tolist(), targets, strict=True):
            ids = [each for each in window if each != UNSCORED]
            text = self._loaded.tokenizer.decode(ids)
            for ratio, size in zip(
                self._ratios.values(), (len(ids), len(text), len(text.encode())), strict=True
            ):
                ratio.add(nats, size)
            self.score += TextScore(nats, 0, 0, 0)
            progress.advance(len(text.encode()))


class MissingCharacters:
    """A `char` model skips the characters that its alphabet lacks, and pays 8 bits for each of their bytes."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._alphabet = tokenizer.alphabet
        self.counts = Counter[str]()

    def split(self, text: str) -> tuple[str, str]:
        """Return the characters that the model has, and those that it lacks."""
        if self._alphabet is None or self._alphabet.issuperset(text):
            return text, ""
        unknown = "".join(each for each in text if each not in self._alphabet)
        self.counts.update(unknown)
        return text.translate(dict.fromkeys(map(ord, set(unknown)))), unknown

    def notes(self) -> list[str]:
        if not self.counts:
            return []
        commonest = ", ".join(repr(each) for each, _ in self.counts.most_common(5))
        return [
            f"It skips {format_amount(self.counts.total(), 'character')}, such as {commonest}, that its"
            " alphabet lacks. Where one is scored, it pays 8 bits for each of its bytes."
        ]


def penalty_nats(unknown: str) -> float:
    """Return the loss charged for missing characters: a uniform guess at each byte."""
    return len(unknown.encode()) * math.log(256)
