"""Which of a teacher's lines are questions worth training on. What is left out is counted by the reason."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from overnight.data.tokenizer.examples import without_thought
from overnight.teaching.languages import language, language_of
from overnight.teaching.passages import Passage
from overnight.teaching.prompts import PER_ROUND, SPECIAL_TOKEN
from overnight.teaching.words import Bm25, count_words, stems, terms

_LEAD = re.compile(
    r"""^(?:[-*•#>\s"'“\[{]|\(?\d{1,2}[.):、](?!\d)|(?:Q|Questions?) ?\d{0,2}[*"]*[:.])+""", re.I
)
# Greek asks with a semicolon, Thai with no mark, and Japanese may end a question with a full stop.
_QUESTION = re.compile(r"[^?？؟]+[?？؟]|.*[α-ω].*[;\u037e]$|.*[ก-๎]$|.+か。$")
_ABOUT_THE_TEXT = re.compile(
    r"\b(the|this|these) (given |above )?(text|passage|sentence|paragraph|statement|questions?|author|topic)\b"
    r"|\b(mentioned|described|in the context)\b",
    re.I,
)
_MOST_WORDS = 40
_MOST_LINES = 3 * PER_ROUND
_OWN_WORDS_WEIGHT = 3  # A word of the passage counts as that of so many questions.
_RIVAL_RATIO = 1.25
_ENOUGH_TO_JUDGE = 8
_COMMON_SHARE = 1 / 6
_TRIVIA_QUESTIONS = 10
_QUESTIONS_PER_STRAY_WORD = 32  # Given enough rounds, a teacher uses nearly any word once.


class Sieve:
    """Collects the teacher's replies, and keeps the questions that retrieve their own passage.

    A good question may share no word with its passage. So each passage is searched together with the other questions
    that were written for it, as in doc2query (Nogueira et al. 2019): a weak teacher repeats synonyms, but not slips.
    """

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._stems = [stems(f"{each.text} {each.question}", each.language) for each in passages]
        self._context = [stems(f"{each.heading} {each.before}", each.language) for each in passages]
        self._known = {stem for each in self._stems + self._context for stem in each}
        self._written: list[dict[tuple[str, ...], str]] = [{} for _ in passages]
        self._malformed = Counter[str]()

    def add(self, number: int, reply: str) -> None:
        code, written = self._passages[number].language, self._written[number]
        for question in self.questions_in(reply, code):
            self._malformed["repeated"] += (key := tuple(terms(question))) in written
            written.setdefault(key, question)

    def sifted(self) -> tuple[list[list[str]], Counter[str]]:
        """Return each passage's questions in the order of their writing, and the count of those left out."""
        index, dropped = Bm25(self._expanded()), self._malformed.copy()
        # By a question's terms: how well it fits the passage that it is kept for, that passage, and its wording.
        best = {tuple(terms(each.question)): (float("inf"), -1, "") for each in self._passages}
        for number, (passage, written) in enumerate(zip(self._passages, self._written, strict=True)):
            for key, question in written.items():
                scores = index.scores(stems(question, passage.language), part_of=number)
                own = scores.get(number, 0.0)
                if max(scores.values(), default=0) > _RIVAL_RATIO * own:
                    dropped["closer to another passage"] += 1
                elif not own and len(written) > _ENOUGH_TO_JUDGE:
                    dropped["off the subject"] += 1
                else:
                    dropped["repeated"] += key in best
                    best[key] = max(best.get(key, (-1.0, -1, "")), (own, number, question))
        kept: list[list[str]] = [[] for _ in self._passages]
        for _, number, question in best.values():
            if question:
                kept[number].append(question)
        return kept, dropped

    def uncovered(self, questions: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """Yield those questions, with their languages, that have more new words than words that point to a passage.

        A word points to one that holds it, or whose questions use it more than by chance.
        """
        spread = Counter(
            stem
            for words, written in zip(self._expanded(), self._written, strict=True)
            for stem, count in Counter(words).items()
            if stem in self._known or count > len(written) // _QUESTIONS_PER_STRAY_WORD
        )
        common = max(3, _COMMON_SHARE * len(self._passages))
        for question, code in {tuple(terms(each[0])): each for each in questions}.values():
            counts = [spread[stem] for stem in set(stems(question, code))]
            if counts.count(0) > sum(0 < count <= common for count in counts):
                yield question, code

    def may_cover(self, question: str, code: str) -> bool:
        own = stems(question, code)
        return bool(own) and self._known.issuperset(own)

    def questions_in(self, reply: str, code: str) -> Iterator[str]:
        text = without_thought(reply).partition("<think>")[0]
        lines = [line for line in re.split(r'\n|(?<=[?？]"),', text) if line.strip()]
        self._malformed["empty"] += not lines
        for line in lines[:_MOST_LINES]:
            found = _QUESTION.match(_LEAD.sub("", line[:1000]).strip())
            question = " ".join(found[0].replace("**", "").split()) if found else ""
            if fault := self._fault(question, code):
                self._malformed[fault] += 1
            else:
                yield question

    def _fault(self, question: str, code: str) -> str | None:
        own = set(stems(question, code))
        foreign, is_plain = own - self._known, question.isprintable() and not SPECIAL_TOKEN.search(question)
        if not (own and is_plain and count_words(question) <= _MOST_WORDS):
            return "no question"
        if any(len(foreign & shown) > max(1, len(own - foreign)) for shown in _example_stems(code)):
            return "copied from the examples"
        if (found := _ABOUT_THE_TEXT.search(question)) and foreign.intersection(stems(found[0], code)):
            return "about the text itself"
        return "in another language" if language_of(question, code) != code else None

    def _expanded(self) -> Iterator[list[str]]:
        for number, passage in enumerate(self._passages):
            asked = (set(stems(each, passage.language)) for each in self._written[number].values())
            own = _OWN_WORDS_WEIGHT * self._stems[number] + self._context[number]
            yield own + [stem for each in asked for stem in each]


def is_trivia(question: str, code: str) -> bool:
    return not _trivia_stems(code).isdisjoint(stems(question, code))


def has_question(reply: str) -> bool:
    return any(_QUESTION.match(line[:1000].strip()) for line in reply.splitlines())


@cache
def _example_stems(code: str) -> list[set[str]]:
    examples = language(code).examples
    return [set(stems(" ".join([each.heading, each.text, *each.questions]), code)) for each in examples]


@cache
def _trivia_stems(code: str) -> set[str]:
    """Return the words that many of the general questions share, such as `capital`."""
    prompts = (line.partition(" | ")[0] for line in language(code).general)
    counts = Counter(stem for each in prompts for stem in set(stems(each, code)))
    return {stem for stem, count in counts.items() if count >= _TRIVIA_QUESTIONS}
