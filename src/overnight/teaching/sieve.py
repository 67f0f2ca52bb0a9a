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
# Greek asks with a semicolon, and Japanese may end a question with a full stop.
_QUESTION = re.compile(r"[^?？؟]+[?？؟]|.*[α-ω].*[;\u037e]$|.+か。$")
_ABOUT_THE_TEXT = re.compile(
    r"\b(the|this|these) (given |above )?(text|passage|sentence|paragraph|statement|questions?|author|topic)\b"
    r"|\b(mentioned|described)\b",
    re.I,
)
_MOST_WORDS = 40
_MOST_LINES = 3 * PER_ROUND
_RIVAL_RATIO, _RIVAL_MARGIN = 1.5, 1.0


class Sieve:
    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._index = Bm25(
            stems(f"{each.heading} {each.before} {each.text} {each.question}", each.language)
            for each in passages
        )
        # By a question's terms: how well it fits the passage that it is kept for, that passage, and its wording.
        self._kept: dict[tuple[str, ...], tuple[float, int, str]] = {
            tuple(terms(each.question)): (float("inf"), -1, "") for each in passages
        }
        self.dropped = Counter[str]()

    def add(self, number: int, reply: str) -> None:
        """Take the questions that were written for a passage. A paraphrase may share no word with any passage."""
        passage = self._passages[number]
        for question in self.questions_in(reply, passage.language):
            scores = self._index.scores(stems(question, passage.language))
            own, key = scores.get(number, 0.0), tuple(terms(question))
            if (found := _ABOUT_THE_TEXT.search(question)) and found[0].lower() not in passage.text.lower():
                self.dropped["about the text itself"] += 1
            elif max(scores.values(), default=0) > _RIVAL_RATIO * own + _RIVAL_MARGIN:
                self.dropped["closer to another passage"] += 1
            else:
                self.dropped["repeated"] += key in self._kept
                if key not in self._kept or own > self._kept[key][0]:
                    self._kept[key] = own, number, question

    def questions(self) -> list[list[str]]:
        """Return each passage's questions, in the order in which they were written."""
        kept: list[list[str]] = [[] for _ in self._passages]
        for _, number, question in self._kept.values():
            if question:
                kept[number].append(question)
        return kept

    def uncovered(self, questions: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """Yield those questions, with their languages, that are mostly about what no passage or its questions name."""
        asked = {
            stem
            for passage, kept in zip(self._passages, self.questions(), strict=True)
            for question in kept
            for stem in stems(question, passage.language)
        }
        for question, code in {tuple(terms(each[0])): each for each in questions}.values():
            own = set(stems(question, code))
            foreign = {stem for stem in own if stem not in self._index}
            if 2 * len(foreign - asked) > len(own):
                yield question, code

    def questions_in(self, reply: str, code: str) -> Iterator[str]:
        text = without_thought(reply).partition("<think>")[0]
        lines = [line for line in re.split(r'\n|(?<=[?？]"),', text) if line.strip()]
        if not lines:
            self.dropped["empty"] += 1
        for line in lines[:_MOST_LINES]:
            found = _QUESTION.match(_LEAD.sub("", line[:1000]).strip())
            question = " ".join(found[0].replace("**", "").split()) if found else ""
            if SPECIAL_TOKEN.search(question) or not (
                stems(question, code) and question.isprintable() and count_words(question) <= _MOST_WORDS
            ):
                self.dropped["no question"] += 1
            elif self._is_copied(question, code):
                self.dropped["copied from the examples"] += 1
            elif language_of(question, code) != code:
                self.dropped["in another language"] += 1
            else:
                yield question

    def _is_copied(self, question: str, code: str) -> bool:
        """Tell whether a question has more words that only an example has than words of the documents."""
        own = set(stems(question, code))
        foreign = {stem for stem in own if stem not in self._index}
        return any(len(foreign & shown) > max(1, len(own - foreign)) for shown in _example_stems(code))


@cache
def _example_stems(code: str) -> list[set[str]]:
    examples = language(code).examples
    return [set(stems(" ".join([each.heading, each.text, *each.questions]), code)) for each in examples]
