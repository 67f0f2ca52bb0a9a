"""Encoding in bulk, with the same ids as `Tokenizer.encode`."""

import json
import math
import threading
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from overnight.data.tokenizer import SPLIT_PATTERN, Tokenizer, unknown_character

# UTF-8 texts in; all their ids in one array, and how many each text has. Safe in several threads.
Encoder = Callable[[list[bytes]], tuple[np.ndarray, np.ndarray]]

# gigatoken never trims its cache of words, so each of its encoders is replaced after this much text.
_BYTES_PER_ENCODER = 256_000_000
# gigatoken's batches run in parallel, but need an import that takes as long as encoding this much.
_WORTH_THREADS = 100_000_000


def bulk_encoder(tokenizer: Tokenizer, text_bytes: float = math.inf) -> Encoder:
    """`text_bytes`, the amount expected, changes only the speed."""
    if tokenizer.alphabet is not None:
        return _character_encoder(tokenizer.alphabet, tokenizer)
    layout = json.loads(tokenizer.backend.to_str())
    if _gigatoken_agrees(layout):
        # Without added tokens, a document that spells one stays text.
        definition = json.dumps(layout | {"added_tokens": [], "post_processor": None})
        return (_serial_encoder if text_bytes < _WORTH_THREADS else _parallel_encoder)(definition)

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        rows = tokenizer.backend.encode_batch_fast(
            [text.decode() for text in texts], add_special_tokens=False
        )
        ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.uint32)
        return ids, np.array([len(row) for row in rows], np.int64)

    return encode


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _character_encoder(alphabet: frozenset[str], tokenizer: Tokenizer) -> Encoder:
    table = np.full(max(map(ord, alphabet)) + 2, -1, np.int32)
    table[list(map(ord, alphabet))] = tokenizer.encode("".join(alphabet))

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        decoded = [text.decode() for text in texts]
        points = code_points("".join(decoded))
        ids = table.take(points, mode="clip")
        if ids.min(initial=0) < 0:
            raise unknown_character(chr(points[ids.argmin()]))
        return ids, np.array([len(text) for text in decoded], np.int64)

    return encode


def _gigatoken_agrees(layout: dict[str, Any]) -> bool:
    """Whether this is plain byte-level BPE with our split or GPT-2's, where the tests show equal ids."""
    from tokenizers.pre_tokenizers import ByteLevel

    model, splitter = layout["model"], layout["pre_tokenizer"] or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in splitter.get("pretokenizers", [splitter])
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    our_split = {
        "type": "Split",
        "pattern": {"Regex": SPLIT_PATTERN},
        "behavior": "Isolated",
        "invert": False,
    }
    options = ("byte_fallback", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
    return (
        steps in ([byte_level | {"use_regex": True}], [our_split, byte_level | {"use_regex": False}])
        and layout["normalizer"] is None
        and model["type"] == "BPE"
        and not any(model.get(option) for option in options)
        and all(token["special"] for token in layout["added_tokens"])
        and all(character in model["vocab"] for character in ByteLevel.alphabet())
        and _strictly_rising([model["vocab"][left + right] for left, right in model["merges"]])
    )


def _strictly_rising(ids: list[int]) -> bool:
    return bool((np.diff(ids) > 0).all())


def _serial_encoder(definition: str) -> Encoder:
    import gigatoken

    encoder, turn = gigatoken.Tokenizer.from_json(definition), threading.Lock()

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        with turn:
            rows = [encoder.encode(text) for text in texts]
        return np.concatenate([np.empty(0, np.uint32), *rows]), np.fromiter(map(len, rows), np.int64)

    return encode


def _parallel_encoder(definition: str) -> Encoder:
    import gigatoken

    thread = threading.local()

    def encode(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        if getattr(thread, "bytes_left", 0) <= 0:
            thread.encoder, thread.bytes_left = gigatoken.Tokenizer.from_json(definition), _BYTES_PER_ENCODER
        thread.bytes_left -= sum(map(len, texts))
        rows = thread.encoder.encode_batch(texts, parallel=False).layout
        return rows.content.data, np.diff(rows.offsets.data)

    return encode
