"""Generation continues a prompt one token at a time, with a KV cache."""

import copy
import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch

from overnight.errors import OvernightError
from overnight.models.interface import without_cudnn_attention
from overnight.models.loading import LoadedModel
from overnight.reporter import Task

# Each row has a KV cache of its own.
_ROWS_AT_ONCE = 16
# It is told each token that is chosen, with the hidden states of that step: at first, those of the whole prompt.
Observer = Callable[[torch.Tensor, int], None]


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 200
    temperature: float = 0.8
    top_k: int | None = None
    top_p: float = 0.95
    seed: int | None = None

    def __post_init__(self) -> None:
        for flag, valid, rule in [
            ("--max-tokens", self.max_tokens >= 0, "0 or more"),
            ("--temperature", 0 <= self.temperature < math.inf, "0 (greedy) or more"),
            ("--top-k", self.top_k is None or self.top_k >= 1, "1 or more"),
            ("--top-p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("--seed", self.seed is None or 0 <= self.seed < 2**63, "from 0 to 2^63 - 1"),
        ]:
            if not valid:
                raise OvernightError(f"{flag} is out of range.", f"It must be {rule}.")


@dataclass(frozen=True)
class Sample:
    """A sample is a continuation, without its prompt."""

    text: str
    ids: list[int]


class Continuation:
    """Iterating yields the text as it is generated, and fills `ids` and `finish_reason`.

    It ends before one of the `ends` tokens (by default, end-of-text) or `stop` strings. A prompt of ids is taken as
    it is, without the model's start tokens.
    """

    def __init__(
        self,
        loaded: LoadedModel,
        prompt: str | list[int],
        sampling: Sampling,
        *,
        ends: Collection[int] | None = None,
        stop: Sequence[str] = (),
    ) -> None:
        self.prompt_ids = encode_prompt(loaded, prompt) if isinstance(prompt, str) else prompt
        self._loaded, self._sampling, self._stop, self._number = loaded, sampling, stop, 0
        self._ends = (loaded.tokenizer.eot_id,) if ends is None else ends
        self._begin()

    def __iter__(self) -> Iterator[str]:
        return self.pieces()

    def pieces(self, observe: Observer | None = None) -> Iterator[str]:
        return self._text_of(_generate_tokens(self._loaded, [self], observe))

    def siblings(self, count: int) -> list[Self]:
        """Return continuations of this prompt. Under one seed each has its own text, and the first this one's."""
        if count < 1:
            raise OvernightError("--samples is out of range.", "It must be 1 or more.")
        rows = [copy.copy(self) for _ in range(count)]
        for number, row in enumerate(rows):
            row._number = number
        return rows

    def _begin(self) -> None:
        seed = self._sampling.seed
        self._generator = np.random.default_rng(None if seed is None else [seed, self._number])
        self.ids: list[int] = []
        self.finish_reason: Literal["stop", "length"] | None = None if self._sampling.max_tokens else "length"

    def _take(self, token: int) -> bool:
        """Add a token, and tell whether it is part of the text."""
        if token in self._ends:
            self.finish_reason = "stop"
            return False
        self.ids.append(token)
        if self._stop and self._has_reached_stop():
            self.finish_reason = "stop"
        elif len(self.ids) == self._sampling.max_tokens:
            self.finish_reason = "length"
        return True

    def _slid(self, window: list[int]) -> list[int]:
        """Return what to go on from, once the context is full."""
        # Sliding by one token would invalidate the KV cache at every step, so drop a quarter at once.
        model = self._loaded.model
        return last_ids(window, model.context * 3 // 4, model.bos_ids)

    def _has_reached_stop(self) -> bool:
        # A token has at least a byte. The one before them is there since it may change how they decode.
        reach = max(len(each.encode()) for each in self._stop)
        before, last = self.ids[-reach - 1 : -reach] or self.prompt_ids[-1:], self.ids[-reach:]
        decode = self._loaded.tokenizer.decode
        text = decode(before + last).removeprefix(decode(before))
        return any(each in text for each in self._stop)

    def _text_of(self, ids: Iterable[int]) -> Iterator[str]:
        pieces = self._loaded.tokenizer.decode_stream(ids, after=self.prompt_ids)
        return _until(self._stop, pieces) if self._stop else pieces


def draw_samples(loaded: LoadedModel, prompt: str, sampling: Sampling, count: int) -> list[Sample]:
    """Generate several continuations as a batch. Each has its own random generator."""
    rows = Continuation(loaded, prompt, sampling).siblings(count)
    return [Sample(text, row.ids) for text, row in zip(generate_together(rows), rows, strict=True)]


def generate_together(rows: Sequence[Continuation], progress: Task | None = None) -> list[str]:
    """Return the text of each of one model's continuations. Those whose prompts are alike in length form a batch."""
    by_length = sorted(rows, key=lambda row: -len(row.prompt_ids))
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        batch = by_length[first : first + _ROWS_AT_ONCE]
        for _ in _generate_tokens(batch[0]._loaded, batch):
            pass
        if progress:
            progress.advance(len(batch))
    return ["".join(row._text_of(row.ids)) for row in rows]


def encode_prompt(loaded: LoadedModel, prompt: str) -> list[int]:
    return [*loaded.model.bos_ids, *loaded.tokenizer.encode(prompt)] or [loaded.tokenizer.start_id]


def _generate_tokens(
    loaded: LoadedModel, rows: list[Continuation], observe: Observer | None = None
) -> Iterator[int]:
    """Extend every row until it has ended, and yield each token that is added."""
    model = loaded.model
    for row in rows:
        row._begin()
    prompts = [last_ids(row.prompt_ids, model.context, model.bos_ids) for row in rows]
    while rows:
        windows = yield from _fill_context(loaded, rows, prompts, observe)
        prompts = [
            row._slid(window) for row, window in zip(rows, windows, strict=True) if not row.finish_reason
        ]
        rows = [row for row in rows if not row.finish_reason]


def _fill_context(
    loaded: LoadedModel, rows: list[Continuation], prompts: list[list[int]], observe: Observer | None
) -> Generator[int, None, list[list[int]]]:
    """Generate until every row has ended or the context is full, and return each row's window of ids.

    No row is padded. All start from the length of the shortest prompt, and a longer one is fed the rest of itself
    while the others generate.
    """
    model, shortest = loaded.model, min(map(len, prompts))
    windows = [prompt[:shortest] for prompt in prompts]
    unread = [iter(prompt[shortest:]) for prompt in prompts]
    unseen, cache = windows, model.new_cache()
    while len(windows[0]) <= model.context and not all(row.finish_reason for row in rows):
        with torch.no_grad(), loaded.device.autocast(), without_cudnn_attention():
            hidden = model.hidden(torch.tensor(unseen, device=loaded.device.where), cache)
            logits = model.logits(hidden[:, -1])[:, : loaded.tokenizer.vocab_size].float().cpu().numpy()
        for row, scores, window, rest in zip(rows, logits, windows, unread, strict=True):
            token = window[-1] if row.finish_reason else next(rest, None)
            if token is None:
                token = _choose(scores, row._sampling, row._generator)
                if observe:
                    observe(hidden[0], token)
                if row._take(token):
                    yield token
            window.append(token)
        unseen = [window[-1:] for window in windows]
    return windows


def _until(stop: Sequence[str], pieces: Iterable[str]) -> Iterator[str]:
    """Yield the text before the first stop string. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(each) for each in stop if each in held]:
            yield held[: min(found)]
            return
        safe = next(at for at in range(len(held) + 1) if any(each.startswith(held[at:]) for each in stop))
        yield held[:safe]
        held = held[safe:]
    yield held


def last_ids(ids: list[int], count: int, bos_ids: tuple[int, ...]) -> list[int]:
    """Keep the last `count` ids. The start tokens (`bos_ids`) stay in front, since the model needs them."""
    if len(ids) <= count:
        return ids
    return [*bos_ids, *ids[len(bos_ids) :][-max(1, count - len(bos_ids)) :]]


def _choose(logits: np.ndarray, sampling: Sampling, generator: np.random.Generator) -> int:
    """Sample a token with temperature, top-k and top-p (nucleus sampling, Holtzman et al. 2020)."""
    best = int(logits.argmax())  # A NaN counts as the largest.
    if not math.isfinite(logits[best]):
        raise OvernightError(
            "The model's output is not a number.", "Its weights are damaged or have diverged."
        )
    if sampling.temperature == 0:
        return best
    # Sorting the values alone, and looking one of them up, is many times quicker than sorting ids.
    ranked = np.sort(logits)[::-1][: sampling.top_k]
    with np.errstate(over="ignore"):
        cumulative = np.exp((ranked - ranked[0]).astype(np.float64) / sampling.temperature).cumsum()
    last = cumulative.searchsorted(sampling.top_p * cumulative[-1])
    rank = cumulative.searchsorted(generator.random() * cumulative[last])
    equals = np.flatnonzero(logits == ranked[rank])
    return int(equals[rank - np.count_nonzero(logits > ranked[rank])])
