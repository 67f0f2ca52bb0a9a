"""Where a paragraph may be cut. In doubt it is not: two sentences are still true, and half of one may not be."""

import re
from collections.abc import Iterable, Iterator

from overnight.teaching.languages import language
from overnight.teaching.words import count_words, terms

ANSWER_WORDS = 60
_LONGEST_SENTENCE = 2 * ANSWER_WORDS
_END = re.compile(
    r"""[.!?…؟।][”’"'»«“)\]]{0,3}(?:\[\w{1,3}\]){0,9}\s+(?=\S)|[。！？][”’」』）]{0,3}\s*(?=\S)"""
)
_WORD_BEFORE = re.compile(r"[\w.]*$")
_DOTTED = re.compile(r"(\w{1,2}\.)+[^\W\d]|[^\W\d]")  # U.S., a.m., or an initial.
_CITATION = re.compile(r"(?=.*\d)(?:[^\w:]|[\dA-Z]|[a-z]{1,4}[.)]|and|or)++")  # 28 U.S.C. § 586(b).
_NEVER_LAST = ("e.g", "i.e", "vs", "cf", "z.b", "d.h")
# A text that is too long is cut at the first of these that it has.
_SEAMS = [re.compile(each) for each in (r"(?<=\n)|(?<=; )|(?<=；)", r"(?<=[.,:] )|(?<=[，、])", r"(?<= )")]
_MOST_CHARACTERS = 1500


def sentences(paragraph: str, code: str) -> Iterator[str]:
    """Yield the sentences, each with the space that follows it."""
    start = 0
    for end in _END.finditer(paragraph):
        before, after = (
            paragraph[max(start, end.start() - 20) : end.start()],
            paragraph[end.end() : end.end() + 20],
        )
        if not after[0].islower() and (end[0][0] != "." or _is_full_stop(before, after, code)):
            yield paragraph[start : end.end()]
            start = end.end()
    yield paragraph[start:]


def _is_full_stop(before: str, after: str, code: str) -> bool:
    known, word = language(code), _WORD_BEFORE.findall(before)[0].casefold()
    is_ordinal = code != "en" and word.isdecimal() and len(word) < 3  # As in "am 3. Mai".
    if not (word in known.abbreviations or is_ordinal or _DOTTED.fullmatch(word)):
        return True
    following = after.split()[0].casefold()
    return word not in _NEVER_LAST and len(following) > 1 and following in known.stop_words


def leans_back(sentence: str, code: str) -> bool:
    """Tell whether a sentence needs the one before it, as one that begins with a pronoun does."""
    pronouns, first = language(code).pronouns, "".join(terms(sentence[:40])[:1])
    if first == "there":  # "There is" needs nothing.
        return False
    return first in pronouns or (code in ("zh", "ja") and first[:1] in pronouns)


def statements(paragraph: str, code: str) -> Iterator[str]:
    """Yield each sentence together with those that lean on it, as far as an answer has room."""
    held = ""
    for sentence in sentences(paragraph, code):
        is_brief = min(count_words(held), count_words(sentence)) < 3 and not sentence.endswith((":", "："))
        is_bound = is_brief or _CITATION.fullmatch(sentence) or leans_back(sentence, code)
        if held and not (is_bound and _fits(held + sentence, ANSWER_WORDS)):
            yield from within_limit(held)
            held = ""
        held += sentence
    yield from within_limit(held)


def within_limit(text: str, seam: int = 0) -> Iterator[str]:
    """Yield a text whole, or in parts if it is too long. Only a far longer one is cut inside a clause."""
    if _fits(text, _LONGEST_SENTENCE if seam else ANSWER_WORDS):
        yield text.rstrip()
    elif seam == len(_SEAMS):
        yield from (text[at : at + _LONGEST_SENTENCE] for at in range(0, len(text), _LONGEST_SENTENCE))
    else:
        for part in packed(_SEAMS[seam].split(text)):
            yield from within_limit("".join(part), seam + 1)


def packed(pieces: Iterable[str], room: int = ANSWER_WORDS) -> Iterator[list[str]]:
    """Yield runs of pieces that have at most `room` words, unless one piece has more."""
    run: list[str] = []
    words = 0
    for piece in pieces:
        count = count_words(piece)
        if run and words + count > room:
            yield run
            run, words = [], 0
        run.append(piece)
        words += count
    if run:
        yield run


def _fits(text: str, words: int) -> bool:
    return len(text) <= _MOST_CHARACTERS and count_words(text) <= words
