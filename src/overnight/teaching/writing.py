"""A teacher writes questions in rounds, so that every passage has some before any has more."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from overnight.reporter import Reporter, Task
from overnight.teaching.journal import Journal
from overnight.teaching.languages import language
from overnight.teaching.passages import Passage
from overnight.teaching.prompts import question_prompt, uncovered_prompt
from overnight.teaching.rows import Row
from overnight.teaching.sieve import Sieve, is_trivia
from overnight.teaching.teachers import Prompt, Teacher
from overnight.teaching.words import count_words, terms
from overnight.units import format_amount

ROUNDS = 4
_EXTRA_ROUNDS = 2  # These are for passages that still have no question.
_PASSAGES_PER_UNCOVERED_PROMPT = 12
_SHOWN_QUESTIONS = 4
_TIMED_PASSAGES = 16
_DECLINED_SHARE, _GENERAL_SHARE = 1 / 7, 1 / 3  # Against the questions about passages.
_MOST_REPEATS = 4  # Those rows are repeated where they are too few for their share.
_FALLBACK_WORDS = 8
_SHORTEST_STATEMENT = 4


def write_rows(
    passages: Sequence[Passage],
    teacher: Teacher,
    journal: Path,
    reporter: Reporter,
    *,
    rounds: int = ROUNDS,
    deadline: float | None = None,
) -> list[Row]:
    """Return at least one row for every passage, then those to decline, and general ones. `deadline` is a time."""
    written, sieve, shown = Journal(journal), Sieve(passages), _without_title(passages)
    uncovered: list[tuple[str, str]] = []
    per_round = len(passages) + math.ceil(len(passages) / _PASSAGES_PER_UNCOVERED_PROMPT)
    questions, _ = sieve.sifted()
    with reporter.task("Writing questions", rounds * per_round) as progress:
        for number in range(rounds + _EXTRA_ROUNDS):
            if not (due := [at for at, kept in enumerate(questions) if number < rounds or not kept]):
                break
            prompts = [question_prompt(shown[at], number) for at in due]
            for at, reply in zip(due, written.replies(teacher, prompts, deadline, progress), strict=True):
                if reply is not None:
                    sieve.add(at, reply)
            questions, _ = sieve.sifted()
            asked = dict(_uncovered_prompts(passages, questions, number) if number < rounds else [])
            replies = written.replies(teacher, list(asked), deadline, progress)
            for code, reply in zip(asked.values(), replies, strict=True):
                uncovered += [(each, code) for each in sieve.questions_in(reply, code)] if reply else []
    questions, dropped = sieve.sifted()
    rows = [row for each in zip(passages, questions, strict=True) for row in _rows_of(*each)]
    ((code, _),), count = Counter(each.language for each in passages).most_common(1), len(rows)
    if not language(code).declining:
        reporter.warn(f"The assistant will not learn to decline: there is no wording for that in {code!r}.")
    rows += (_MOST_REPEATS * _declined(sieve, uncovered, code))[: math.ceil(_DECLINED_SHARE * count)]
    rows += (_MOST_REPEATS * _general(sieve, code))[: math.ceil(_GENERAL_SHARE * count)]
    _report(rows, len(passages), dropped, teacher, reporter)
    return rows


def seconds_to_end_a_round(
    passages: Sequence[Passage], teacher: Teacher, journal: Path, deadline: float
) -> float:
    """Time the first replies, which the journal keeps. The very first may wait for the model to load."""
    if len(passages) <= 2 * _TIMED_PASSAGES:
        return 0.0
    first, *timed = (question_prompt(each, 0) for each in _without_title(passages)[: 1 + _TIMED_PASSAGES])
    (written := Journal(journal)).replies(teacher, [first], deadline, Task())
    started = time.time()
    written.replies(teacher, timed, started + (deadline - started) / 2, progress := Task())
    return (time.time() - started) / max(1, progress.done) * (len(passages) - 1 - progress.done)


def _without_title(passages: Sequence[Passage]) -> Sequence[Passage]:
    """A heading above all others tells no passage from another, and a small teacher would ask about it."""
    if len({each.heading.partition(" > ")[0] for each in passages}) > 1:
        return passages
    return [replace(each, heading=each.heading.partition(" > ")[2] or each.heading) for each in passages]


def _uncovered_prompts(
    passages: Sequence[Passage], questions: list[list[str]], number: int
) -> Iterator[tuple[Prompt, str]]:
    for start in range(0, len(passages), step := _PASSAGES_PER_UNCOVERED_PROMPT):
        code = passages[start].language
        near = [each for kept in questions[start : start + step] for each in kept]
        if near and language(code).declining:
            shown = random.Random(number).sample(near, min(len(near), _SHOWN_QUESTIONS))
            yield uncovered_prompt(shown, code, number), code


def _rows_of(passage: Passage, questions: list[str]) -> Iterator[Row]:
    answer, where = passage.text, (passage.source, passage.heading, passage.key)
    if passage.question:
        yield Row(passage.question, answer, "original", *where)
        # A bare "Yes" or "At nine" would be false after a paraphrase that changed the meaning.
        first = "".join(terms(answer)[:1])
        if count_words(answer) < _SHORTEST_STATEMENT or first in language(passage.language).yes_and_no:
            answer = f"{passage.question} {answer}"
    elif not questions:
        yield Row(_fallback(passage), answer, "fallback", *where)
    yield from (Row(question, answer, "document", *where) for question in questions)


def _fallback(passage: Passage) -> str:
    """Ask about the passage's heading and its first key words, as people type into a search box."""
    known = language(passage.language)
    words = f"{passage.heading.rpartition(' > ')[2]} {passage.text.splitlines()[-1]}".split()
    keys = (
        word[:20].strip(".,;:!?()\"'。，") for word in words if not known.stop_words.issuperset(terms(word))
    )
    return known.about.format(" ".join(list(dict.fromkeys(keys))[:_FALLBACK_WORDS]) or passage.text[:40])


def _declined(sieve: Sieve, written: list[tuple[str, str]], code: str) -> list[Row]:
    written = [each for each in written if not is_trivia(*each)]  # Those are to be answered.
    found = list(sieve.uncovered([*written, *((each, code) for each in language(code).uncovered)]))
    random.Random(0).shuffle(found)
    return [Row(question, language(own).declining, "declined", "not covered") for question, own in found]


def _general(sieve: Sieve, code: str) -> list[Row]:
    pairs = (line.partition(" | ")[::2] for line in language(code).general)
    return [Row(*pair, "general", "built in") for pair in pairs if not sieve.may_cover(pair[0], code)]


def _report(
    rows: list[Row], passages: int, dropped: Counter[str], teacher: Teacher, reporter: Reporter
) -> None:
    def listed(counts: Counter[str]) -> str:
        return "; ".join(f"{count:,} {reason}" for reason, count in (+counts).most_common(8))

    kinds = Counter(row.kind for row in set(rows))
    reporter.info(
        f"The teacher wrote {format_amount(kinds['document'], 'question')} about {format_amount(passages, 'passage')},"
        f" and {kinds['declined']:,} more to be declined."
        + (
            f" Left out {format_amount(dropped.total(), 'line')}: {listed(dropped)}."
            if dropped.total()
            else ""
        )
    )
    if failures := teacher.failures.total():
        reporter.warn(
            f"The teacher failed on {format_amount(failures, 'request')}: {listed(teacher.failures)}."
        )
        teacher.failures.clear()
    if bare := passages - len({row.passage for row in rows if row.kind == "document"}):
        reporter.warn(
            f"{bare:,} of {format_amount(passages, 'passage')} got no usable question from the teacher, and are asked"
            " about only in their own words."
        )
