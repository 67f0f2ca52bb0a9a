"""Generation continues a prompt one token at a time, with a KV cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from overnight.errors import OvernightError
from overnight.models.interface import without_cudnn_attention
from overnight.models.loading import LoadedModel

# Each row has a KV cache of its own.
_ROWS_AT_ONCE = 16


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
    """Iterating yields the text as it is generated, and fills `ids`."""

    def __init__(self, loaded: LoadedModel, prompt: str, sampling: Sampling) -> None:
        self.ids: list[int] = []
        self._loaded, self._sampling, self._prompt = loaded, sampling, _prompt_ids(loaded, prompt)

    def __iter__(self) -> Iterator[str]:
        return self._loaded.tokenizer.decode_stream(self._generate(), after=self._prompt)

    def _generate(self) -> Iterator[int]:
        self.ids.clear()
        for _, token in _generate_tokens(
            self._loaded, self._prompt, self._sampling, [_generator(self._sampling, 0)]
        ):
            self.ids.append(token)
            yield token


def draw_samples(loaded: LoadedModel, prompt: str, sampling: Sampling, count: int) -> list[Sample]:
    """Generate several continuations as a batch. Each has its own random generator."""
    if count < 1:
        raise OvernightError("--samples is out of range.", "It must be 1 or more.")
    ids, samples = _prompt_ids(loaded, prompt), []
    for first in range(0, count, _ROWS_AT_ONCE):
        generators = [
            _generator(sampling, number) for number in range(first, min(count, first + _ROWS_AT_ONCE))
        ]
        rows: list[list[int]] = [[] for _ in generators]
        for row, token in _generate_tokens(loaded, ids, sampling, generators):
            rows[row].append(token)
        samples += [Sample("".join(loaded.tokenizer.decode_stream(row, after=ids)), row) for row in rows]
    return samples


def _prompt_ids(loaded: LoadedModel, prompt: str) -> list[int]:
    return [*loaded.model.bos_ids, *loaded.tokenizer.encode(prompt)] or [loaded.tokenizer.start_id]


def _generator(sampling: Sampling, number: int) -> np.random.Generator:
    return np.random.default_rng(None if sampling.seed is None else [sampling.seed, number])


def _generate_tokens(
    loaded: LoadedModel, prompt: list[int], sampling: Sampling, generators: list[np.random.Generator]
) -> Iterator[tuple[int, int]]:
    """Yield (row, next token) until every row has ended. There is one row per random generator."""
    model, tokenizer = loaded.model, loaded.tokenizer
    windows = [_last(prompt, model.context, loaded.model.bos_ids) for _ in generators]
    unseen, cache, ended = windows, model.new_cache(), set()
    for _ in range(sampling.max_tokens):
        with torch.no_grad(), loaded.device.autocast(), without_cudnn_attention():
            hidden = model.hidden(torch.tensor(unseen, device=loaded.device.where), cache)
            logits = model.logits(hidden[:, -1])[:, : tokenizer.vocab_size].float().cpu().numpy()
        tokens = [
            _choose(scores, sampling, generator) for scores, generator in zip(logits, generators, strict=True)
        ]
        for row, token in enumerate(tokens):
            windows[row].append(token)
            if token == tokenizer.eot_id:
                ended.add(row)
            elif row not in ended:
                yield row, token
        if len(ended) == len(generators):
            return
        unseen = [[token] for token in tokens]
        if len(windows[0]) > model.context:
            # Sliding by one token would invalidate the KV cache at every step, so drop a quarter at once.
            windows = unseen = [
                _last(window, model.context * 3 // 4, loaded.model.bos_ids) for window in windows
            ]
            cache = model.new_cache()


def _last(ids: list[int], count: int, bos_ids: tuple[int, ...]) -> list[int]:
    """Keep the last `count` ids. The start tokens (`bos_ids`) stay in front, since the model needs them."""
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
