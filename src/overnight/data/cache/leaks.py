"""The validation text that may be scored: what the training text does not copy, exactly or nearly."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from overnight.config.resolved import VALID_BYTES
from overnight.data.cache import TokenCache
from overnight.data.cache.document_types import document_type
from overnight.data.cache.passages import PassageIndex, joined_letters, letters_of, remains
from overnight.data.documents import first_bytes
from overnight.data.layout import ID_BITS
from overnight.data.parallel import Workers, default_workers
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.splits import SPELLED_BYTES
from overnight.files import escaped
from overnight.reporter import Reporter
from overnight.units import format_amount, format_bytes

_MOST_TOKENS, _PREVIEW_TOKENS = 2**28, 2**21
_TOKENS_AT_ONCE, _OVERLAP_TOKENS = 2**19, 256
_LETTERS_AT_ONCE = 2**23
_LONGEST_TOKEN = 32
# A score of some bytes is taken from among this many times as many, so that leaks seldom make it shorter.
_SPARE = 2
_ADVISED_SHARE = 0.3
_SOUND_SHARE = 0.75  # Of the answers in a conversation that is scored.
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class TrainingText:
    """A training text is the first tokens of some caches that share a tokenizer, read back as letters."""

    def __init__(self, caches: Sequence[TokenCache], tokens: Sequence[int]) -> None:
        self._blocks = [
            (cache.path / shard.name, cache.token_bytes, start)
            for cache, wanted in zip(caches, tokens, strict=True)
            for number, shard in enumerate(cache.manifest.shards)
            for start in range(
                0, min(shard.size // cache.token_bytes, wanted - number * cache.shard_tokens), _TOKENS_AT_ONCE
            )
        ]
        self._largest = max(caches, key=lambda cache: cache.vocab_size)
        # What `copies` marked, by a validation text's checksum and the number of its part. Caches may share one.
        self.found: dict[tuple[str, int], np.ndarray] = {}

    @cached_property
    def _spellings(self) -> tuple[np.ndarray, np.ndarray]:
        spelled = [letters_of(each)[:_LONGEST_TOKEN] for each in _token_bytes(self._largest.tokenizer)]
        return np.array(spelled, f"S{_LONGEST_TOKEN}"), np.array(list(map(len, spelled)))

    def copies(self, letters: np.ndarray) -> np.ndarray:
        """Mark those of some `joined_letters` that lie in a passage of this text."""
        marks = [np.zeros(0, bool)]
        with Workers(default_workers()) as workers:
            for start in range(0, len(letters), _LETTERS_AT_ONCE):
                marks.append(self._copies(PassageIndex(letters[start : start + _LETTERS_AT_ONCE]), workers))
        return np.concatenate(marks)

    def _copies(self, index: PassageIndex, workers: Workers) -> np.ndarray:
        spellings, lengths = self._spellings

        def search(block: tuple[Path, int, int]) -> np.ndarray:
            path, width, start = block
            ids = np.fromfile(path, f"<u{width}", _TOKENS_AT_ONCE + _OVERLAP_TOKENS, offset=start * width)
            ids = (ids.astype(np.int64) & ID_BITS).clip(max=len(lengths) - 1)
            ends = (sizes := lengths.take(ids)).cumsum()
            letters = np.empty(ends[-1] + _LONGEST_TOKEN, np.uint8)
            # Each token is written with its padding, which the next one overwrites.
            np.ndarray(ends[-1] + 1, spellings.dtype, letters, strides=(1,))[ends - sizes] = spellings.take(
                ids
            )
            return np.unique(index.search(letters[: ends[-1]]).indexed, axis=0)

        spans = [np.zeros((0, 2), np.int64), *workers.in_order(search, self._blocks)]
        return index.with_repeats(np.concatenate(spans))


def _token_bytes(tokenizer: Tokenizer) -> list[bytes]:
    """Return the UTF-8 of each token, apart from its spaces. A special token has none."""
    backend, spelled = tokenizer.backend, [b""] * tokenizer.vocab_size
    is_byte_level = backend.decoder is not None and b'"ByteLevel"' in backend.decoder.__getstate__()
    for token, number in backend.get_vocab(with_added_tokens=False).items():
        if is_byte_level:
            spelled[number] = token.translate(SPELLED_BYTES).encode("latin-1", "ignore")
        elif byte := _BYTE_TOKEN.fullmatch(token):
            spelled[number] = bytes.fromhex(byte[1])
        else:
            spelled[number] = token.replace("▁", "").removesuffix("</w>").encode()
    for number, added in backend.get_added_tokens_decoder().items():
        spelled[number] = b"" if added.special else added.content.encode()
    return spelled


class ScoredCache(TokenCache):
    """A scored cache gives its validation text without what has leaked, and says how much that is.

    With a `limit`, only so many bytes from the start of that text are looked at.
    """

    def __init__(
        self, cache: TokenCache, trained: TrainingText, limit: int | None, reporter: Reporter
    ) -> None:
        super().__init__(cache.path, cache.manifest)
        self._cache, self._trained, self._limit, self._reporter = cache, trained, limit, reporter
        self._type = document_type(cache.settings)

    def stored_validation(self) -> Iterator[str]:
        documents = self._cache.stored_validation()
        if self._limit and self._type.divisible:
            documents = first_bytes(documents, self._limit)
        for number, group in enumerate(_grouped(documents, self._limit or _LETTERS_AT_ONCE)):
            yield from self._sifted(number, group)
            if self._limit:
                return

    def _sifted(self, number: int, documents: list[str]) -> list[str]:
        texts = [self._type.scored(each.encode()) for each in documents]
        key, found = (self.manifest.held_out.sha256, number), self._trained.found
        if is_new := key not in found:
            found[key] = self._trained.copies(joined_letters(texts))
        left = remains(texts, found[key])
        if not self._type.divisible:  # One is scored whole, or not at all.
            sound = [
                sum(map(len, parts)) >= _SOUND_SHARE * len(text)
                for text, parts in zip(texts, left, strict=True)
            ]
            left = [[text] if is_sound else [] for text, is_sound in zip(texts, sound, strict=True)]
            scored = list(compress(documents, sound))
        else:
            scored = [part.decode() for parts in left for part in parts]
        if is_new:
            self._tell(texts, left)
        return scored

    def _tell(self, texts: list[bytes], left: list[list[bytes]]) -> None:
        if not (touched := sum(parts != [text] for text, parts in zip(texts, left, strict=True))):
            return
        total, kept = sum(map(len, texts)), sum(len(part) for parts in left for part in parts)
        share = f"{1 - kept / total:.0%}" if kept <= 0.99 * total else "under 1%"
        amount = format_amount(touched, self._type.unit)
        message = (
            f"Left out of the validation score of {escaped(', '.join(self.settings.valid or self.settings.sources))}:"
            f" {format_bytes(total - kept)} of {format_bytes(total)} ({share}), in {amount},"
            " that the training text copies exactly or nearly."
        )
        if kept <= (1 - _ADVISED_SHARE) * total and self._type.divisible and not self.settings.dedup:
            message += " --dedup drops documents that are nearly the same."
        if kept:
            self._reporter.info(message)
        else:
            self._reporter.warn(f"{message} For a score, give --valid other text.")


def _grouped(documents: Iterable[str], size: int) -> Iterator[list[str]]:
    group: list[str] = []
    room = size
    for document in documents:
        group.append(document)
        if (room := room - len(document)) <= 0:
            yield group
            group, room = [], size
    if group:
        yield group


def without_leaks(
    caches: Sequence[TokenCache], tokens: Sequence[int | None], scored_bytes: int | None, reporter: Reporter
) -> list[TokenCache]:
    """Return the caches of a run that takes so many `tokens` of each, and scores `scored_bytes` or else all."""
    searched = [
        min(max(each or _MOST_TOKENS, cache.first_group_tokens), _MOST_TOKENS)
        for cache, each in zip(caches, tokens, strict=True)
    ]
    trained, limit = TrainingText(caches, searched), scored_bytes and _SPARE * max(scored_bytes, VALID_BYTES)
    return [ScoredCache(cache, trained, limit, reporter) for cache in caches]


def preview_leaks(caches: Sequence[TokenCache], reporter: Reporter) -> None:
    """Say what a run's score will leave out, if the caches are small enough for that to take no time."""
    if sum(cache.train_tokens for cache in caches) <= _PREVIEW_TOKENS:
        trained = TrainingText(caches, [_PREVIEW_TOKENS] * len(caches))
        for cache in caches:
            next(ScoredCache(cache, trained, VALID_BYTES, reporter).stored_validation(), None)
