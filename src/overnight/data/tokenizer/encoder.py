"""Encoding in bulk, with the same ids as `Tokenizer.encode`."""

import json
import math
import threading
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from overnight.data.tokenizer import END_OF_TEXT, Tokenizer, unknown_character
from overnight.data.tokenizer.splits import gigatoken_agrees

# UTF-8 texts in; all their ids in one array, and how many each text has. Safe in several threads.
Encoder = Callable[[list[bytes]], tuple[np.ndarray, np.ndarray]]

# gigatoken never trims its cache of words, so each of its encoders is replaced after this much text.
_BYTES_PER_ENCODER = 256_000_000
# gigatoken's batches run in parallel, but need an import that takes as long as encoding this much.
_WORTH_THREADS = 100_000_000
# A word of many kilobytes is encoded in windows, which overlap by a margin.
_WINDOW_BYTES, _MARGIN_BYTES = 8192, 256
# No UTF-8 text holds a lone surrogate, so one can stand for the end token among characters.
_END_CHARACTER = "\ud800"


def bulk_encoder(tokenizer: Tokenizer, text_bytes: float = math.inf) -> Encoder:
    """`text_bytes`, the amount expected, changes only the speed."""
    if tokenizer.alphabet is not None:
        return _character_encoder(tokenizer.alphabet, tokenizer)
    layout = json.loads(tokenizer.backend.to_str())
    if gigatoken_agrees(layout):
        # Without added tokens, a document that spells one stays text.
        added = layout["added_tokens"] if tokenizer.parse_special else []
        definition = json.dumps(layout | {"added_tokens": added, "post_processor": None})
        return (_serial_encoder if text_bytes < _WORTH_THREADS else _parallel_encoder)(definition, tokenizer)

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        rows = tokenizer.backend.encode_batch_fast(
            [text.decode() for text in texts], add_special_tokens=False
        )
        ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.uint32)
        return ids, np.array([len(row) for row in rows], np.int64)

    return encode


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _character_encoder(alphabet: frozenset[str], tokenizer: Tokenizer) -> Encoder:
    table = np.full(max(map(ord, alphabet | {_END_CHARACTER})) + 2, -1, np.int32)
    table[list(map(ord, alphabet))] = tokenizer.encode("".join(alphabet))
    table[ord(_END_CHARACTER)] = tokenizer.eot_id or 0

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        decoded = [text.decode() for text in texts]
        if tokenizer.parse_special and tokenizer.eot_id is not None:
            decoded = [text.replace(END_OF_TEXT, _END_CHARACTER) for text in decoded]
        points = code_points("".join(decoded))
        ids = table.take(points, mode="clip")
        if ids.min(initial=0) < 0:
            raise unknown_character(chr(points[ids.argmin()]))
        return ids, np.array([len(text) for text in decoded], np.int64)

    return encode


def _serial_encoder(definition: str, tokenizer: Tokenizer) -> Encoder:
    import gigatoken

    encoder, turn = gigatoken.Tokenizer.from_json(definition), threading.Lock()

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        with turn:
            return _one_by_one(encoder, tokenizer, texts)

    return encode


def _parallel_encoder(definition: str, tokenizer: Tokenizer) -> Encoder:
    import gigatoken

    thread = threading.local()

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        if getattr(thread, "bytes_left", 0) <= 0:
            thread.encoder, thread.bytes_left = gigatoken.Tokenizer.from_json(definition), _BYTES_PER_ENCODER
        thread.bytes_left -= sum(map(len, texts))
        if any(any(_inside_long_words(text)) for text in texts if len(text) > _WINDOW_BYTES):
            return _one_by_one(thread.encoder, tokenizer, texts)
        rows = thread.encoder.encode_batch(texts, parallel=False).layout
        return rows.content.data, np.diff(rows.offsets.data)

    return encode


def _one_by_one(encoder: Any, tokenizer: Tokenizer, texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    rows = [
        _encode_in_windows(encoder, tokenizer, text) if len(text) > _WINDOW_BYTES else encoder.encode(text)
        for text in texts
    ]
    return np.concatenate([np.empty(0, np.uint32), *rows]), np.fromiter(map(len, rows), np.int64)


def _inside_long_words(text: bytes) -> Iterator[int]:
    """Yield places, a window or more apart, that have nothing but letters for a long way before them."""
    for end in range(_WINDOW_BYTES, len(text) - 4, _WINDOW_BYTES):
        start = end - 4 * _MARGIN_BYTES
        if text.find(b" ", start, end) < 0 and text[start : end + 4].decode(errors="ignore").isalpha():
            while text[end] & 0xC0 == 0x80:
                end -= 1
            yield end


def _encode_in_windows(encoder: Any, tokenizer: Tokenizer, text: bytes) -> np.ndarray:
    """Return the ids of `encoder.encode(text)`, which takes several times as long for a megabyte of one word.

    A row of tokens is BPE's own exactly if every two neighbours are. So each window gives up its last tokens,
    and the next must begin with the first of those.
    """
    rows, start, expected = [], 0, None
    for end in chain(_inside_long_words(text), [len(text)]):
        ids = encoder.encode(text[start:end])
        if expected not in (None, ids[0]):
            return encoder.encode(text)
        kept, start = len(ids), end
        if end < len(text):
            while kept and (end - start < _MARGIN_BYTES or text[start] & 0xC0 == 0x80):
                kept -= 1
                start -= len(tokenizer.backend.id_to_token(ids[kept]) or "")
            if end - start > 3 * _MARGIN_BYTES:
                return encoder.encode(text)
            expected = ids[kept]
        rows.append(ids[:kept])
    return np.concatenate(rows)
