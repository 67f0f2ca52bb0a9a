"""Text of any length is scored as it is read, packed into windows as in `PackedText`."""

import math
from collections.abc import Iterable, Iterator

import torch

from overnight.data.documents import DocumentBatch
from overnight.evaluation.alphabet import MissingCharacters, penalty_nats
from overnight.evaluation.inference import scoring
from overnight.evaluation.results import Result
from overnight.evaluation.statistics import RatioEstimator
from overnight.evaluation.text import TOKENS_PER_FORWARD, UNSCORED, TextScore, window_nats
from overnight.models.loading import LoadedModel
from overnight.reporter import Task

# Some models allow a million tokens, and attention over that many would take hours.
LONGEST_WINDOW = 8192


class TextScorer:
    """This sums a model's loss over a stream of documents, in memory that does not grow with them."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._missing = loaded, MissingCharacters(loaded.tokenizer)
        self._window = min(loaded.model.context, LONGEST_WINDOW) - len(loaded.model.bos_ids)
        self._start = loaded.model.bos_ids[-1] if loaded.model.bos_ids else loaded.tokenizer.start_id
        # This holds the last scored id, then those still to score. UNSCORED stands for a start token.
        self._pending: list[int] = []
        self._nats = 0.0
        self._tokens = self._bytes = self._characters = self._altered = 0
        self._ratios = {
            "loss": RatioEstimator(),
            "bits_per_character": RatioEstimator(),
            "bits_per_byte": RatioEstimator(),
        }

    def read(self, batches: Iterable[DocumentBatch], progress: Task) -> TextScore:
        full_pass = self._window * max(1, TOKENS_PER_FORWARD // self._window)
        for batch in batches:
            for text in batch.texts:
                self._add(text, begins=not batch.part)
                while len(self._pending) > full_pass:
                    self._score(full_pass, progress)
        if len(self._pending) > 1:
            self._score(len(self._pending) - 1, progress)
        return self.score

    @property
    def score(self) -> TextScore:
        return TextScore(self._nats, self._tokens, self._bytes, self._characters)

    @property
    def notes(self) -> list[str]:
        altered = (
            f"The tokenizer alters {self._altered:,} of the documents (their case or accents, say),"
            " so the model is scored on a text that may be easier."
        )
        return self._missing.notes() + ([altered] if self._altered else [])

    def results(self, model: str, task: str) -> Iterator[Result]:
        """Yield a result for each metric. The standard errors treat the windows as samples."""
        counts = {"loss": self._tokens, "bits_per_character": self._characters, "bits_per_byte": self._bytes}
        for metric, ratio in self._ratios.items():
            error = ratio.error and ratio.error / (1 if metric == "loss" else math.log(2))
            yield Result(model, task, metric, getattr(self.score, metric), error, counts[metric])

    def _add(self, encoded: bytes, begins: bool) -> None:
        tokenizer = self._loaded.tokenizer
        known, unknown = self._missing.split(encoded.decode())
        ids = tokenizer.encode(known)
        if tokenizer.kind == "external" and tokenizer.decode(ids).strip() != known.strip():
            self._altered += 1
        self._pending += [UNSCORED, *ids] if begins else ids
        self._nats += penalty_nats(unknown)
        self._tokens += len(ids) + len(unknown)
        self._bytes += len(encoded)
        self._characters += len(known) + len(unknown)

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
            sums = window_nats(self._loaded, torch.tensor(inputs), torch.tensor(targets)).tolist()
        for nats, window in zip(sums, targets, strict=True):
            ids = [each for each in window if each != UNSCORED]
            text = self._loaded.tokenizer.decode(ids)
            for ratio, size in zip(
                self._ratios.values(), (len(ids), len(text), len(text.encode())), strict=True
            ):
                ratio.add(nats, size)
            self._nats += nats
            progress.advance(len(text.encode()))
