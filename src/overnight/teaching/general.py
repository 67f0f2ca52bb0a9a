"""The base answers small talk and easy questions, and is tuned on its own answers so that it goes on giving them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from overnight.reporter import Reporter
from overnight.teaching.journal import Journal
from overnight.teaching.languages import language
from overnight.teaching.passages import Passage
from overnight.teaching.rows import Row
from overnight.teaching.teachers import Prompt, Teacher
from overnight.teaching.words import stems

GENERAL_TOKENS = 30  # This is an answer's usual length.
_MOST_TOKENS = 64


def general_rows(
    base: Teacher,
    passages: Sequence[Passage],
    count: int,
    journal: Path,
    reporter: Reporter,
    deadline: float | None = None,
) -> list[Row]:
    """Ask up to `count` prompts, and return the answers that ended. What the documents may answer is not asked."""
    ((code, _),) = Counter(each.language for each in passages).most_common(1)
    known = {stem for each in passages for stem in stems(f"{each.text} {each.question}", each.language)}
    asked = [
        question
        for own in dict.fromkeys([code, "en"])
        for question in language(own).general
        if not known.issuperset(stems(question, own))
    ][:count]
    prompts = [Prompt([{"role": "user", "content": question}], _MOST_TOKENS) for question in asked]
    with reporter.task("Asking the base general questions", len(prompts)) as progress:
        answers = Journal(journal).replies(base, prompts, deadline, progress)
    return [
        Row(question, answer.strip(), "general", "the base model")
        for question, answer in zip(asked, answers, strict=True)
        if answer and answer.strip()
    ]
