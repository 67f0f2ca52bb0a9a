"""MinHash signatures (Broder 1997) with FineWeb's settings: word 5-grams, and 14 bands of 8.

Two texts whose 5-grams have a Jaccard similarity of s share a band with probability 1 - (1 - s^8)^14.
"""

import hashlib
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from rensa import RMinHash

from overnight.data.tokenizer.encoder import code_points

BANDS, SLOTS, _WORDS = 14, 14 * 8, 5
# In a shorter text, such as a name or a molecule, even case and punctuation may be all that matters.
_FEWEST_WORDS = 10
_LONG_WORD = 8
_BASE, _MIXER = 0x9E3779B97F4A7C15, np.uint64(0xBF58476D1CE4E5B9)
_ALONE = 1 << 31
_KANA_AND_HAN = (slice(0x3041, 0x30FB), slice(0x3400, 0xA000), slice(0xF900, 0xFB00))


def signatures(
    texts: Sequence[bytes], digests: Sequence[int], questions: Sequence[str] | None = None
) -> np.ndarray:
    """Return a row for each text. One of too few words has it from its digest, and matches only exact copies.

    The least of several rows is the signature of their texts together. Texts that answer different `questions`
    get unrelated rows, however alike they are.
    """
    shingles, counts = _shingles(texts)
    rows = _mixed(np.array(digests, np.uint64)[:, None] + np.arange(SLOTS, dtype=np.uint64))
    if len(shingles):
        offsets = [0, *np.cumsum(counts[counts > 0]).tolist()]
        matrix = RMinHash.digest_matrix_from_flat_token_hashes(shingles, offsets, SLOTS, 0)
        rows[counts > 0] = np.array(matrix.to_rows(), np.uint64)
    if questions:
        words = (" ".join(each.casefold().split()).rstrip(" .?!").encode() for each in questions)
        rows ^= np.frombuffer(b"".join(hashlib.sha256(each).digest()[:8] for each in words), "<u8")[:, None]
    return rows


def sketches(rows: np.ndarray) -> np.ndarray:
    """Keep one byte of each slot (Li and König 2010). The share that agree still estimates the similarity."""
    return (_mixed(rows) >> np.uint64(56)).astype(np.uint8)


def band_keys(sketched: np.ndarray) -> np.ndarray:
    """Hash each band of each sketch to 32 bits."""
    return _mixed(sketched.view("<u8")) >> np.uint64(32)


def _shingles(texts: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes of all the texts' 5-grams, end to end, and how many each text has.

    No string is made for a word: with the letters in a row, any span's hash is a difference of prefix sums.
    """
    decoded = [text.decode(errors="ignore") for text in texts]
    codes = _letters().take(code_points("\n".join(["", *decoded, ""])))
    inside, joins = codes != 0, codes - np.uint32(1) < _ALONE - 1
    begins = ~(joins[1:] & joins[:-1])[inside[1:]]
    letters = codes[inside]
    powers, inverses = _powers(len(letters).bit_length())
    sums = np.zeros(len(letters) + 1, np.uint64)
    np.cumsum(letters * powers[: len(letters)], out=sums[1:])

    def hashed(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return _mixed((sums[ends] - sums[starts]) * inverses[starts])

    # Thai and DNA have no spaces. A long word is cut wherever its last letters say, so copies are cut alike.
    near_start = begins.copy()
    for distance in (1, 2, 4):
        near_start[distance:] |= near_start[:-distance].copy()
    deep = np.flatnonzero(~near_start)
    begins[deep[hashed(deep - _LONG_WORD, deep) < 2**62]] = True

    words = np.append(np.flatnonzero(begins), len(letters))
    text_starts = np.cumsum([0, *(len(text) + 1 for text in decoded[:-1])])
    last_words = np.searchsorted(words, np.add.reduceat(inside, text_starts, dtype=np.int32).cumsum())
    word_counts = np.diff(last_words, prepend=0)
    counts = np.where(word_counts >= _FEWEST_WORDS, word_counts - _WORDS + 1, 0)
    first = np.arange(counts.sum()) + np.repeat(last_words - word_counts - (counts.cumsum() - counts), counts)
    return hashed(words[first], words[first + _WORDS]), counts


def _mixed(values: np.ndarray) -> np.ndarray:
    values = (values ^ values >> np.uint64(32)) * _MIXER
    return values ^ values >> np.uint64(29)


@cache
def _letters() -> np.ndarray:
    """Map each character to its lower case, or to 0 between words. A symbol or a Chinese character is a word."""

    def code(character: str) -> int:
        category = unicodedata.category(character)
        if category[0] in "PZ" or category in ("Cc", "Cf"):
            return 0
        return ord(character.lower()[0]) | (_ALONE if category[0] == "S" else 0)

    table = np.arange(0x110000, dtype=np.uint32) | np.uint32(_ALONE)
    table[:0x10000] = [code(chr(point)) for point in range(0x10000)]
    for block in _KANA_AND_HAN:
        table[block] |= np.uint32(_ALONE)
    return table


@lru_cache(4)
def _powers(bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 2**bits powers of the base, and of its inverse, modulo 2**64."""
    powers, inverses = (
        np.full(2**bits, base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 2**64))
    )
    return powers, inverses
