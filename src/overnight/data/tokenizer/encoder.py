"""Encoding in bulk, with the same ids as `Tokenizer.encode`."""

import json
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np

from overnight.data.tokenizer import END_OF_TEXT, Tokenizer, unknown_character
from overnight.data.tokenizer.fast import FastTokenizer

# UTF-8 texts in; all their ids in one array, and how many each text has. Safe in several threads.
Encoder = Callable[[list[bytes]], tuple[np.ndarray, np.ndarray]]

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
    fast = FastTokenizer.of(json.loads(tokenizer.backend.to_str()), tokenizer.parse_special)
    in_threads = text_bytes >= _WORTH_THREADS
    turn = nullcontext() if in_threads else threading.Lock()  # One encoder's cache of words serves all.

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        others = {at: text.decode() for at, text in enumerate(texts) if not (fast and fast.takes(text))}
        encodings = tokenizer.backend.encode_batch_fast(list(others.values()), add_special_tokens=False)
        rows = {at: np.array(each.ids, np.uint32) for at, each in zip(others, encodings, strict=True)}
        if fast:
            with turn, fast.encoder(sum(map(len, texts))) as encoder:
                if in_threads and not others and not any(map(_has_long_word, texts)):
                    layout = encoder.encode_batch(texts, parallel=False).layout
                    return layout.content.data, np.diff(layout.offsets.data)
                for at, text in enumerate(texts):
                    if at not in others:
                        rows[at] = _encode_in_windows(encoder, tokenizer, text)
        in_order = [rows[at] for at in range(len(texts))]
        return np.concatenate([np.empty(0, np.uint32), *in_order]), np.fromiter(map(len, in_order), np.int64)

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


def _has_long_word(text: bytes) -> bool:
    return len(text) > _WINDOW_BYTES and any(_inside_long_words(text))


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
    if len(text) <= _WINDOW_BYTES:
        return encoder.encode(text)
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
