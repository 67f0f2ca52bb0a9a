"""Pre-tokenizers: how text is split into the words within which BPE merges."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_SPLIT = LLAMA3_SPLIT.replace("{1,3}", "")
# Qwen3.5 keeps combining marks with their letters, and gives every digit a token of its own.
QWEN35_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Hindi has a mark in 7 bytes, and English Wikipedia one in 45,000.
_BYTES_PER_MARK = 2000
_ASCII = bytes(range(128))
SPACE_MARK = "\N{LOWER ONE EIGHTH BLOCK}"
_AFFIXES = ("continuing_subword_prefix", "end_of_word_suffix")
# Byte-level tokenizers spell each byte as a printable character.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
SPELLING = {byte: 256 + index for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
SPELLED_BYTES = {spelled: byte for byte, spelled in SPELLING.items()}


def _byte_level(use_regex: bool) -> dict[str, Any]:
    return {"type": "ByteLevel", "add_prefix_space": False, "use_regex": use_regex}


def _steps(pattern: str) -> list[dict[str, Any]]:
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return [split, _byte_level(False)]


# The keys are llama.cpp's names. The tests hold each split against it.
_KNOWN_SPLITS = {
    "dbrx": _steps(LLAMA3_SPLIT),
    "qwen2": _steps(QWEN2_SPLIT),
    "qwen35": _steps(QWEN35_SPLIT),
    "gpt-2": [_byte_level(True)],
    "smollm": [{"type": "Digits", "individual_digits": True}, _byte_level(True)],
}


def split_for(texts: Iterable[bytes]) -> str:
    """Return the split that keeps combining marks with their letters, unless the UTF-8 has next to none.

    Such a text has no use for it, and would pay for its single digits: 1.5% more tokens on English Wikipedia.
    The splits of GPT-4o and DeepSeek-V3 keep marks and numbers, but llama.cpp (build 9222) gives other ids for them.
    """
    size, others = 0, bytearray()
    counts = np.zeros(0x110000, np.int64)

    def count_others() -> None:
        points = np.frombuffer(others.decode(errors="ignore").encode("utf-32-le"), "<u4")
        found = np.bincount(points)
        counts[: len(found)] += found
        others.clear()

    for text in texts:
        size += len(text)
        others += text.translate(None, _ASCII)
        if len(others) > 1 << 22:
            count_others()
    count_others()
    marks = sum(counts[point] for point in np.flatnonzero(counts) if _is_mark(chr(point)))
    return QWEN35_SPLIT if marks * _BYTES_PER_MARK > size else LLAMA3_SPLIT


def _is_mark(character: str) -> bool:
    """Variation selectors are marks too, but belong to emoji."""
    return unicodedata.category(character) in ("Mn", "Mc") and not "\ufe00" <= character <= "\ufe0f"


def known_split(layout: dict[str, Any]) -> str | None:
    """Return llama.cpp's name for the split of a tokenizer.json that is byte-level BPE, or else None."""
    model, first = layout["model"], layout["pre_tokenizer"] or {}
    if model["type"] != "BPE" or any(map(model.get, ("byte_fallback", *_AFFIXES))):
        return None
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in first.get("pretokenizers", [first])
    ]
    name = next((name for name, known in _KNOWN_SPLITS.items() if steps == known), None)
    # llama.cpp leaves out Qwen's NFC, which is the form that nearly all text already has.
    if layout["normalizer"] and not (name in ("qwen2", "qwen35") and layout["normalizer"] == {"type": "NFC"}):
        return None
    if model.get("ignore_merges"):  # Llama 3 takes a word whole if it is a token.
        return "llama-bpe" if name == "dbrx" else None
    return name


def is_sentencepiece(layout: dict[str, Any]) -> bool:
    """Tell whether a tokenizer.json is SentencePiece's BPE as Gemma has it, with no space added before a text."""
    model, space = layout["model"], {"String": " "}
    # Spaces are marked first, so this finds none to split at.
    idle = {"type": "Split", "pattern": space, "behavior": "MergedWithPrevious", "invert": False}
    return (
        model["type"] == "BPE"
        and bool(model.get("byte_fallback"))
        and not any(map(model.get, ("ignore_merges", *_AFFIXES)))
        and layout["normalizer"] == {"type": "Replace", "pattern": space, "content": SPACE_MARK}
        and layout["pre_tokenizer"] in (None, idle)
    )
