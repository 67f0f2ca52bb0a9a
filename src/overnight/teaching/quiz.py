"""The quiz holds out wordings, never facts: each of its questions has others about the same passage to train on."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from overnight.teaching.languages import language, language_of
from overnight.teaching.rows import Row
from overnight.teaching.words import key_terms, terms


def hold_out(rows: Sequence[Row], most: int, seed: int) -> tuple[list[Row], list[Row]]:
    """Return the rows to train on, and those of the quiz: one of the teacher's questions for each of some passages.

    A question is no other wording if only its stop words or their order set it apart from one that is trained on.
    """
    by_passage, chance = defaultdict[str, list[Row]](list), random.Random(seed)
    for row in rows:
        by_passage[row.passage].append(row)
    quiz = []
    for own in by_passage.values():
        if len(own) > 1:
            code = language_of(own[0].answer)
            wordings = {row: frozenset(key_terms(row.question, code)) for row in own}
            counts = Counter(wordings.values())
            if new := [row for row in own if row.kind == "document" and counts[wordings[row]] == 1]:
                quiz.append(chance.choice(new))
    held = set(chance.sample(quiz, min(len(quiz), most)))
    return [row for row in rows if row not in held], [row for row in quiz if row in held]


def is_right(answer: str, question: str, expected: str) -> bool:
    """Tell whether an answer holds the true one's key words and numbers, and nothing that reverses them.

    It may leave out the question's words, but not put others in their place, as another row of a table does.
    """
    code = language_of(expected)
    given, asked, true = (_key_words(each, code) for each in (answer, question, expected))
    if not true:
        return expected.strip().casefold() in answer.casefold()
    added = given - true
    if added & language(code).contrasts or any(word[0].isdigit() for word in added - asked):
        return False
    needed = (true - asked) | (true & language(code).contrasts)
    return true <= given or (bool(needed) and needed <= given and added <= asked)


def _key_words(text: str, code: str) -> set[str]:
    """Stems would take seventy for seventeen. A stop word counts where it is a name, as in May or Block A."""
    text = re.sub(r"n['’]t\b|(?<=can)not\b", " not", text)
    names = terms(" ".join(re.findall(r"(?<=[\w,:;] )(?!I\b)[A-Z]\w*", text)))
    words = {*key_terms(text, code), *names, *language(code).contrasts.intersection(terms(text))}
    return {
        word.removesuffix("s") if len(word) > 3 and word not in language(code).contrasts else word
        for word in words
    }
