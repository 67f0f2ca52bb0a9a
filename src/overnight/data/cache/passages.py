"""Finding the passages that two texts share, exactly or nearly, by seeds that are chained and extended as in BLAST.

Texts are compared by their letters: UTF-8 in lower case, without ASCII's spaces and punctuation.
"""

import re
import string
from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

# Text that merely shares a style seldom agrees for so many letters, and a draft with a few changes often does.
PASSAGE = 96
# A shorter passage counts if it is most of its document.
_SHORTEST_PASSAGE, _MOST_OF_A_DOCUMENT = 64, 0.75
# The indexed text has a seed at every letter, so the other need be hashed only at every word of 8.
_WORD, _SEED = 8, 32
# From one seed of a passage to the next, a word or two may be changed, added or dropped.
_LONGEST_STEP, _LONGEST_SHIFT = 64, 16
_FACTORS = np.random.PCG64(0).random_raw(_SEED // _WORD) | np.uint64(1)
_BETWEEN = b"\xff"  # No UTF-8 has it.
_LOWER_CASE = bytes(range(256)).lower()
_IGNORED = bytes(range(33)) + string.punctuation.encode()
_IS_LETTER = ~np.isin(np.arange(256), list(_IGNORED))
_BROKEN_WORDS = re.compile(rb"\A\S{0,32}\s+"), re.compile(rb"\s\S{0,32}\Z")


def letters_of(text: bytes) -> bytes:
    return text.translate(_LOWER_CASE, _IGNORED)


def joined_letters(texts: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(letters_of(_BETWEEN.join(texts)), np.uint8)


class Matches(NamedTuple):
    """Matches hold where each shared passage begins and ends, in the indexed letters and in the searched ones."""

    indexed: np.ndarray
    searched: np.ndarray


class PassageIndex:
    def __init__(self, letters: np.ndarray, most_repeats: int | None = None) -> None:
        """Index some `joined_letters`, but for the seeds that they have more than `most_repeats` times."""
        self._letters = letters
        hashes = np.zeros(max(0, len(letters) - _SEED + 1), np.uint64)
        for offset in range(_WORD):
            hashes[offset::_WORD] = _seeds(letters[offset:])
        self._hashes, self._firsts, self._places, counts = np.unique(
            hashes, return_index=True, return_inverse=True, return_counts=True
        )
        bits = min(max(len(hashes).bit_length() + 4, 12), 27)
        self._shift, self._likely = np.uint64(64 - bits), np.zeros(2**bits, bool)
        self._usable = counts <= (most_repeats or len(hashes))
        self._likely[self._hashes[self._usable] >> self._shift] = True
        self._bounds = np.concatenate([[-1], np.flatnonzero(letters == _BETWEEN[0]), [len(letters)]])

    def search(self, letters: np.ndarray) -> Matches:
        hashes = _seeds(letters)
        hits = np.flatnonzero(self._likely.take((hashes >> self._shift).view(np.int64)))
        nearest = self._hashes.searchsorted(hashes[hits]).clip(max=len(self._hashes) - 1)
        found = (self._hashes[nearest] == hashes[hits]) & self._usable[nearest]
        theirs, ours = _WORD * hits[found], self._firsts[nearest[found]]
        if not len(theirs):
            return Matches(*np.zeros((2, 0, 2), np.int64))
        steps = np.diff(theirs, prepend=-2 * _LONGEST_STEP)
        begins = (steps > _LONGEST_STEP) | (abs(np.diff(ours, prepend=0) - steps) > _LONGEST_SHIFT)
        first = np.flatnonzero(begins)
        last = np.append(first[1:], len(theirs)) - 1
        before = self._agreeing(letters, theirs[first] - 1, ours[first] - 1, -1)
        after = self._agreeing(letters, theirs[last] + _SEED, ours[last] + _SEED, 1)
        shared = np.add.reduceat(np.where(begins, _SEED, steps.clip(max=_SEED)), first) + before + after
        document = self._bounds.searchsorted(ours[first], "right")
        needed = (_MOST_OF_A_DOCUMENT * np.diff(self._bounds)[document - 1]).clip(_SHORTEST_PASSAGE, PASSAGE)
        spans = (np.stack([at[first] - before, at[last] + _SEED + after], 1) for at in (ours, theirs))
        return Matches(*(each[shared >= needed] for each in spans))

    def _agreeing(self, letters: np.ndarray, theirs: np.ndarray, ours: np.ndarray, step: int) -> np.ndarray:
        """Count the letters that agree from each pair of places on, up to the length of a passage."""
        counts, going = np.zeros(len(theirs), np.int64), np.arange(len(theirs))
        for distance in range(0, PASSAGE * step, step):
            there, here = theirs[going] + distance, ours[going] + distance
            inside = (np.minimum(there, here) >= 0) & (there < len(letters)) & (here < len(self._letters))
            same = letters.take(there, mode="clip") == self._letters.take(here, mode="clip")
            if not len(going := going[inside & same]):
                break
            counts[going] += 1
        return counts

    def with_repeats(self, spans: np.ndarray) -> np.ndarray:
        """Mark the indexed letters in these spans, and wherever the indexed text repeats such a passage."""
        length, marked = len(self._letters), np.zeros(len(self._hashes), bool)
        marked[self._places[covered(spans - [0, _SEED - 1], len(self._places))]] = True
        runs = _runs(marked[self._places]) + np.array([0, _SEED - 1])
        return covered(np.concatenate([spans, runs[runs[:, 1] - runs[:, 0] >= _SHORTEST_PASSAGE]]), length)


def _seeds(letters: np.ndarray) -> np.ndarray:
    """Hash the seed that begins at every eighth letter."""
    words = letters[: len(letters) // _WORD * _WORD].view("<u8")
    words = words ^ words >> np.uint64(32)  # Or a word's last letters would reach only the hash's top bits.
    count = max(0, len(words) - len(_FACTORS) + 1)
    hashes = np.zeros(count, np.uint64)
    for number, factor in enumerate(_FACTORS):
        hashes += words[number : number + count] * factor
    return hashes


def covered(spans: np.ndarray, length: int) -> np.ndarray:
    """Mark the places that lie in any of the spans."""
    changes, spans = np.zeros(length + 1, np.int32), spans[spans[:, 0] < spans[:, 1]]
    np.add.at(changes, spans[:, 0], 1)
    np.add.at(changes, spans[:, 1], -1)
    return changes[:-1].cumsum(dtype=np.int32) > 0


def _runs(marks: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)


def remains(texts: Sequence[bytes], marks: np.ndarray) -> list[list[bytes]]:
    """Return what is left of each text without the marked ones of its `joined_letters`.

    A scrap beside a marked passage goes too: in a near copy, it is where the changes are.
    """
    left = [[text] for text in texts]
    if not marks.any():
        return left
    raw = _BETWEEN.join(texts)
    codes = np.frombuffer(raw, np.uint8)
    places = np.flatnonzero(_IS_LETTER[codes])
    is_between = codes[places] == _BETWEEN[0]
    runs, bounds = _runs(marks & ~is_between), [-1, *places[is_between].tolist(), len(raw)]
    cuts: dict[int, list[int]] = {}
    for start, end in zip(places[runs[:, 0]].tolist(), places[runs[:, 1] - 1].tolist(), strict=True):
        cuts.setdefault(bisect(bounds, start) - 1, []).extend([start, end + 1])
    for number, inner in cuts.items():
        edges = [bounds[number] + 1, *inner, bounds[number + 1]]
        parts = [raw[start:end] for start, end in pairwise(edges)][::2]
        parts[1:] = (_BROKEN_WORDS[0].sub(b"", part) for part in parts[1:])
        parts[:-1] = (part[:-40] + _BROKEN_WORDS[1].sub(b"", part[-40:]) for part in parts[:-1])
        whole = (part.decode(errors="ignore").encode() for part in parts)
        left[number] = [part for part in whole if len(letters_of(part)) >= PASSAGE]
    return left


class Excluded:
    """Excluded text is cut out of other text, even where that has since been read a little differently."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        self._documents = set(filter(None, map(letters_of, texts)))
        # What it repeats itself is boilerplate, which a text may be mostly made of.
        self._index = PassageIndex(joined_letters(texts), most_repeats=2)

    def cut_from(self, texts: Sequence[bytes]) -> list[bytes]:
        texts = [b"" if letters_of(text) in self._documents else text for text in texts]
        letters = joined_letters(texts)
        marks = covered(self._index.search(letters).searched, len(letters))
        return [b"\n\n".join(parts) for parts in remains(texts, marks)]
