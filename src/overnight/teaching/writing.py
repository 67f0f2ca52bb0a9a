"""A teacher writes questions in rounds, so that every passage has some before any has more."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from overnight.reporter import Reporter
from overnight.teaching.journal import Journal
from overnight.teaching.languages import language
from overnight.teaching.passages import Passage
from overnight.teaching.prompts import PER_ROUND, question_prompt, uncovered_prompt
from overnight.teaching.rows import Row
from overnight.teaching.sieve import Sieve
from overnight.teaching.teachers import Prompt, Teacher
from overnight.teaching.words import terms
from overnight.units import format_amount

ROUNDS = 4
_EXTRA_ROUNDS = 2  # These are for passages that still have no question.
_PASSAGES_PER_UNCOVERED_PROMPT = 6
_SHOWN_QUESTIONS = 4
_DECLINED_SHARE = 1 / 8
_QUESTION_TOKENS, _TEMPLATE_TOKENS, _BYTES_PER_TOKEN = 12, 16, 4.2
_FALLBACK_WORDS = 8


def teacher_tokens(passages: Sequence[Passage], rounds: int) -> tuple[int, int]:
    """Estimate the tokens that a local teacher reads, beyond the examples, and those that it writes."""
    size = sum(len(f"{each.heading}{each.before}{each.text}{each.question}".encode()) for each in passages)
    uncovered = math.ceil(len(passages) / _PASSAGES_PER_UNCOVERED_PROMPT)
    prompts = len(passages) + uncovered
    read = (
        size / _BYTES_PER_TOKEN + prompts * _TEMPLATE_TOKENS + uncovered * _SHOWN_QUESTIONS * _QUESTION_TOKENS
    )
    return round(rounds * read), rounds * prompts * PER_ROUND * _QUESTION_TOKENS


def write_rows(
    passages: Sequence[Passage],
    teacher: Teacher,
    journal: Path,
    reporter: Reporter,
    *,
    rounds: int = ROUNDS,
    deadline: float | None = None,
) -> list[Row]:
    """Return at least one row for every passage, and then the questions to decline. `deadline` is a `time.time()`."""
    written, sieve = Journal(journal), Sieve(passages)
    uncovered: list[tuple[str, str]] = []
    per_round = len(passages) + math.ceil(len(passages) / _PASSAGES_PER_UNCOVERED_PROMPT)
    with reporter.task("Writing questions", rounds * per_round) as progress:
        for round_number in range(rounds + _EXTRA_ROUNDS):
            due = [at for at, kept in enumerate(sieve.questions()) if round_number < rounds or not kept]
            prompts = [question_prompt(passages[at], round_number) for at in due]
            for at, reply in zip(due, written.replies(teacher, prompts, deadline, progress), strict=True):
                if reply is not None:
                    sieve.add(at, reply)
            asked = dict(_uncovered_prompts(passages, sieve, round_number) if round_number < rounds else [])
            replies = written.replies(teacher, list(asked), deadline, progress)
            for code, reply in zip(asked.values(), replies, strict=True):
                uncovered += [(each, code) for each in sieve.questions_in(reply, code)] if reply else []
    rows = [row for each in zip(passages, sieve.questions(), strict=True) for row in _rows_of(*each)]
    rows += _declined(passages, sieve, uncovered, math.ceil(_DECLINED_SHARE * len(rows)), reporter)
    _report(rows, len(passages), sieve.dropped, teacher, reporter)
    return rows


def _uncovered_prompts(
    passages: Sequence[Passage], sieve: Sieve, number: int
) -> Iterator[tuple[Prompt, str]]:
    questions, step = sieve.questions(), _PASSAGES_PER_UNCOVERED_PROMPT
    for start in range(0, len(passages), step):
        code = passages[start].language
        near = [each for kept in questions[start : start + step] for each in kept]
        if near and language(code).declining:
            shown = random.Random(number).sample(near, min(len(near), _SHOWN_QUESTIONS))
            yield uncovered_prompt(shown, code, number), code


def _rows_of(passage: Passage, questions: list[str]) -> Iterator[Row]:
    where = passage.source, passage.heading, passage.key
    if passage.question:
        yield Row(passage.question, passage.text, "original", *where)
    elif not questions:
        yield Row(_fallback(passage), passage.text, "fallback", *where)
    yield from (Row(question, passage.text, "document", *where) for question in questions)


def _fallback(passage: Passage) -> str:
    """Ask about the passage's heading and its first key words, as people type into a search box."""
    known = language(passage.language)
    words = f"{passage.heading.rpartition(' > ')[2]} {passage.text.splitlines()[-1]}".split()
    keys = (
        word[:20].strip(".,;:!?()\"'。，") for word in words if not known.stop_words.issuperset(terms(word))
    )
    return known.about.format(" ".join(list(dict.fromkeys(keys))[:_FALLBACK_WORDS]) or passage.text[:40])


def _declined(
    passages: Sequence[Passage], sieve: Sieve, written: list[tuple[str, str]], most: int, reporter: Reporter
) -> list[Row]:
    ((code, _),) = Counter(each.language for each in passages).most_common(1)
    if not language(code).declining:
        reporter.warn(f"The assistant will not learn to decline: there is no wording for that in {code!r}.")
    found = list(sieve.uncovered([*written, *((each, code) for each in language(code).uncovered)]))
    return [
        Row(question, language(own).declining, "declined", "not covered") for question, own in found[:most]
    ]


def _report(
    rows: list[Row], passages: int, dropped: Counter[str], teacher: Teacher, reporter: Reporter
) -> None:
    def listed(counts: Counter[str]) -> str:
        return "; ".join(f"{count:,} {reason}" for reason, count in (+counts).most_common(8))

    kinds = Counter(row.kind for row in rows)
    reporter.info(
        f"The teacher wrote {format_amount(kinds['document'], 'question')} about {format_amount(passages, 'passage')},"
        f" and {kinds['declined']:,} more are to be declined."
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
