"""A continuation is one row of the engine: it chooses its tokens, turns them into text, and knows when it has ended."""

import copy
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from overnight.config.sampling import Sampling
from overnight.errors import OvernightError
from overnight.models.engine import Engine
from overnight.reporter import Task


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
        engine: Engine,
        prompt: str | list[int],
        sampling: Sampling,
        *,
        ends: Collection[int] | None = None,
        stop: Sequence[str] = (),
    ) -> None:
        self.prompt_ids = encode_prompt(engine, prompt) if isinstance(prompt, str) else prompt
        self._engine, self._sampling, self._stop, self._number = engine, sampling, stop, 0
        self._ends = (engine.tokenizer.eot_id,) if ends is None else ends
        self._begin()

    def __iter__(self) -> Iterator[str]:
        self._begin()
        self._engine.add([self])
        try:
            shown = 0
            while not self.has_ended() or shown < len(self.pieces):
                if shown == len(self.pieces):
                    self._engine.step()
                else:
                    yield self.pieces[shown]
                    shown += 1
        finally:
            self._engine.cancel([self])

    def siblings(self, count: int) -> list[Self]:
        """Return continuations of this prompt. Under one seed each has its own text, and the first this one's."""
        if count < 1:
            raise OvernightError("--samples is out of range.", "It must be 1 or more.")
        rows = [copy.copy(self) for _ in range(count)]
        for number, row in enumerate(rows):
            row._number = number
            row._begin()
        return rows

    def has_ended(self) -> bool:
        if self.error:
            raise self.error
        return self.finish_reason is not None

    @property
    def tokens_left(self) -> int:
        return 0 if self.finish_reason else self._sampling.max_tokens - len(self.ids)

    def take(self, logits: np.ndarray) -> None:
        """Choose the next token. Other threads may be watching, so `finish_reason` is set last."""
        logits = _penalised(logits, self._sampling, self.prompt_ids, self.ids)
        token = _choose(logits, self._sampling, self._generator)
        self.window.append(token)
        if token in self._ends:
            return self._finish("stop")
        self.ids.append(token)
        if piece := next(self._text, ""):
            self.pieces.append(piece)
        if self._stop and self._has_reached_stop():
            self._finish("stop")
        elif not self.tokens_left:
            self._finish("length")
        elif len(self.window) > self._engine.context:
            self._open_window(self._slid(self.window))
        return None

    def _begin(self) -> None:
        seed, engine = self._sampling.seed, self._engine
        self._generator = np.random.default_rng(None if seed is None else [seed, self._number])
        self.ids: list[int] = []
        self.pieces: list[str] = []
        self._text = self._text_of(self.ids)  # Each of its pieces takes one more of the ids, as they come.
        self.error: BaseException | None = None
        self.finish_reason: Literal["stop", "length"] | None = None if self._sampling.max_tokens else "length"
        self.windows: list[tuple[list[int], int]] = []  # Each comes with the place of its first chosen token.
        self._open_window(last_ids(self.prompt_ids, engine.context, engine.bos_ids))

    def _open_window(self, ids: list[int]) -> None:
        self.window = list(ids)
        self.windows.append((self.window, len(ids)))

    def _finish(self, reason: Literal["stop", "length"]) -> None:
        self.pieces += filter(None, self._text)
        self.finish_reason = reason

    def _slid(self, window: list[int]) -> list[int]:
        """Return what to go on from, once the context is full."""
        # Sliding by one token would invalidate the KV cache at every step, so drop a quarter at once.
        return last_ids(window, self._engine.context * 3 // 4, self._engine.bos_ids)

    def _has_reached_stop(self) -> bool:
        # A token has at least a byte. The one before them is there since it may change how they decode.
        reach = max(len(each.encode()) for each in self._stop)
        before, last = self.ids[-reach - 1 : -reach] or self.prompt_ids[-1:], self.ids[-reach:]
        decode = self._engine.tokenizer.decode
        text = decode(before + last).removeprefix(decode(before))
        return any(each in text for each in self._stop)

    def _text_of(self, ids: Iterable[int]) -> Iterator[str]:
        pieces = self._engine.tokenizer.decode_stream(ids, after=self.prompt_ids)
        return _until(self._stop, pieces) if self._stop else pieces


def draw_samples(engine: Engine, prompt: str, sampling: Sampling, count: int) -> list[Sample]:
    """Generate several continuations as a batch. Each has its own random generator."""
    rows = Continuation(engine, prompt, sampling).siblings(count)
    return [Sample(text, row.ids) for text, row in zip(generate_together(rows), rows, strict=True)]


def generate_together(rows: Sequence[Continuation], progress: Task | None = None) -> list[str]:
    """Return the text of each of one engine's continuations."""
    if not rows:
        return []
    engine, by_length = rows[0]._engine, sorted(rows, key=lambda row: -len(row.prompt_ids))
    for row in rows:
        row._begin()
    engine.add(by_length)
    try:
        for row in by_length:
            while not row.has_ended():
                engine.step()
            if progress:
                progress.advance(1)
    finally:
        engine.cancel(rows)
    return ["".join(row.pieces) for row in rows]


def encode_prompt(engine: Engine, prompt: str) -> list[int]:
    return [*engine.bos_ids, *engine.tokenizer.encode(prompt)] or [engine.tokenizer.start_id]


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


def _penalised(logits: np.ndarray, sampling: Sampling, prompt: list[int], written: list[int]) -> np.ndarray:
    """The repetition penalty (Keskar et al. 2019) counts the prompt too. OpenAI's two count only what was written."""
    if (penalty := sampling.repetition_penalty) != 1:
        seen = np.unique(prompt + written)
        seen, logits = seen[seen < len(logits)], logits.copy()
        logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
    if written and (sampling.frequency_penalty or sampling.presence_penalty):
        (seen, counts), logits = np.unique(written, return_counts=True), logits.copy()
        logits[seen] -= sampling.frequency_penalty * counts + sampling.presence_penalty
    return logits


def _choose(logits: np.ndarray, sampling: Sampling, generator: np.random.Generator) -> int:
    """Sample a token with temperature, top-k, top-p (Holtzman et al. 2020) and min-p (Nguyen et al. 2024)."""
    best = int(logits.argmax())  # A NaN counts as the largest.
    if not math.isfinite(logits[best]):
        raise OvernightError(
            "The model's output is not a number.", "Its weights are damaged or have diverged."
        )
    if sampling.temperature == 0:
        return best
    with np.errstate(over="ignore"):
        odds = np.exp((logits - logits[best]).astype(np.float64) / sampling.temperature)
    # Tokens below this floor add up to less than top-p leaves out, so they need no sorting.
    total = (odds if sampling.top_k is None else np.sort(odds)[-sampling.top_k :]).sum()
    floor = max(sampling.min_p, (1 - sampling.top_p) * total / len(odds))
    # Sorting the values alone, and looking one of them up, is many times quicker than sorting ids.
    ranked = np.sort(odds[odds >= floor])[::-1][: sampling.top_k]
    cumulative = ranked.cumsum()
    last = min(int(cumulative.searchsorted(sampling.top_p * total)), len(ranked) - 1)
    rank = cumulative.searchsorted(generator.random() * cumulative[last])
    equals = np.flatnonzero(odds == ranked[rank])
    return int(equals[rank - np.count_nonzero(ranked > ranked[rank])])
