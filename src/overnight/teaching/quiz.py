"""The quiz holds out wordings, never facts: each of its questions has others about the same passage to train on."""

import random
from collections import defaultdict
from collections.abc import Sequence

from overnight.teaching.languages import language_of
from overnight.teaching.rows import Row
from overnight.teaching.words import stems


def hold_out(rows: Sequence[Row], most: int, seed: int) -> tuple[list[Row], list[Row]]:
    """Return the rows to train on, and those of the quiz: one of the teacher's questions for each of some passages."""
    by_passage, chance = defaultdict[str, list[Row]](list), random.Random(seed)
    for row in rows:
        by_passage[row.passage].append(row)
    quiz = [
        chance.choice(written)
        for own in by_passage.values()
        if len(own) > 1 and (written := [row for row in own if row.kind == "document"])
    ]
    held = set(chance.sample(quiz, min(len(quiz), most)))
    return [row for row in rows if row not in held], [row for row in quiz if row in held]


def is_right(answer: str, question: str, expected: str) -> bool:
    """Tell whether an answer holds the true one's key words and numbers. It need not repeat the question's."""
    code = language_of(expected)
    keys = set(stems(expected, code))
    needed = keys - set(stems(question, code)) or keys
    return needed <= set(stems(answer, code)) if needed else expected.strip().casefold() in answer.casefold()
