"""The words of a text in any script, and a search among texts by their words."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from overnight.data.extraction.paragraphs import UNSPACED
from overnight.teaching.languages import language, language_of

# `\w` lacks the vowel signs of India's scripts.
_TERM = re.compile(
    rf"((?:(?=[\w\u0e31-\u0e4e]){UNSPACED.pattern})+)|\d+(?:[.,:]\d+)+"
    rf"|(?:(?!{UNSPACED.pattern})(?:[^\W_]|[\u0900-\u0963\u0966-\u0dff]))+"
)
_STEM_LETTERS = 5
_MOST_POSTINGS = 200  # A commoner term tells little, and would make the searches of all texts quadratic.
_K1, _B = 1.2, 0.75


def terms(text: str) -> list[str]:
    """Return the words and numbers in lower case. In a script without spaces, each two characters are one."""
    found: list[str] = []
    for term in _TERM.finditer(unicodedata.normalize("NFKC", text).casefold()):
        run = term[1]
        found += [run[at : at + 2] for at in range(max(1, len(run) - 1))] if run else [term[0]]
    return found


def key_terms(text: str, code: str | None = None) -> list[str]:
    """Return the terms that are no stop words of the language with this `code`, or else of the text's own."""
    stop_words = language(code or language_of(text)).stop_words
    return [term for term in terms(text) if term not in stop_words]


def stems(text: str, code: str | None = None) -> list[str]:
    """Return the key terms without their endings. Cutting them short does that passably in most languages."""
    return [
        term.removesuffix("s")[:_STEM_LETTERS] if term.isalpha() and len(term) > 3 else term
        for term in key_terms(text, code)
    ]


def count_words(text: str) -> int:
    """Two characters of a script without spaces count as a word."""
    spaced, characters = UNSPACED.subn(" ", text)
    return len(spaced.split()) + characters // 2


class Bm25:
    """Okapi BM25 (Robertson and Zaragoza 2009) ranks texts, each given as its terms."""

    def __init__(self, texts: Iterable[list[str]]) -> None:
        self._postings = defaultdict[str, dict[int, int]](dict)
        self._lengths: list[int] = []
        for number, text in enumerate(texts):
            self._lengths.append(len(text))
            for term, count in Counter(text).items():
                self._postings[term][number] = count
        self._mean_length = max(1, sum(self._lengths)) / max(1, len(self._lengths))

    def scores(self, query: Iterable[str], part_of: int | None = None) -> dict[int, float]:
        """Return the score of each text that shares a term with the query, by the text's number.

        If the query is `part_of` a text, that one is scored without it.
        """
        scores = defaultdict[int, float](float)
        for term in dict.fromkeys(query):
            if len(counts := self._postings.get(term, {})) <= _MOST_POSTINGS:
                rarity = math.log(1 + (len(self._lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
                for number, count in counts.items():
                    count -= number == part_of
                    damping = _K1 * (1 - _B + _B * self._lengths[number] / self._mean_length)
                    scores[number] += rarity * count * (_K1 + 1) / (count + damping)
        return dict(scores)
