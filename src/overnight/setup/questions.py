"""An assistant's first stage: a teacher writes the questions into the run's folder, and tuning takes over from there.

Until then `config.yaml` names the documents and the teacher. From then on it is that of a run on conversations.
"""

import dataclasses
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from overnight import files
from overnight.addresses import is_address
from overnight.config import DataSettings, Settings, TeachingSettings
from overnight.data.tokenizer import Tokenizer
from overnight.models.base import fetch_weights, is_hf
from overnight.planning import constants
from overnight.planning.assistant import plan_assistant, too_small
from overnight.planning.layout import choose_layout
from overnight.planning.speed import FASTEST, Machine
from overnight.reporter import Reporter, SilentReporter
from overnight.run import Run
from overnight.run.records import QuizQuestion, Teaching
from overnight.setup.documents import OpenDocuments, reopen_documents
from overnight.teaching.opening import open_teacher
from overnight.teaching.quiz import hold_out
from overnight.teaching.rows import Row, as_chats, chats_text
from overnight.teaching.teachers import Teacher, is_past
from overnight.teaching.writing import seconds_to_end_a_round, write_rows
from overnight.training.budget import Stopwatch
from overnight.units import format_amount

_RECORDING_SECONDS = 2


def write_questions(run: Run, machine: Machine, stopwatch: Stopwatch, reporter: Reporter) -> None:
    """Write the conversations and the quiz, and make the run one that tunes on them. The config changes last."""
    opened, record = _open(run, reporter), run.teaching
    request, left = opened.settings, stopwatch.left_of(opened.settings.budget)
    # What was written before a stop has been paid for, and counts toward the same plan.
    seconds = left + (record.seconds if record else 0)
    # The machine that asked a teacher for this one could not judge the budget.
    has_begun = record is not None and not record.is_asked
    writing, tuning, plan = plan_assistant(opened.facts, machine, seconds, must_start=has_begun)
    if machine.hardware:
        choose_layout(plan.config, opened.base, machine.hardware)
    fetch_weights(run, reporter)
    rounds = record.rounds if record and record.is_asked else writing.rounds
    allowed = stopwatch.left_of(request.budget) - (1 - constants.MOST_WRITING_SHARE) * seconds
    with _recording(run, opened, rounds, stopwatch) as record:
        deadline = time.time() if record.is_asked else request.budget.time and time.time() + allowed
        rows = _ask_teacher(run, opened, rounds, deadline, reporter)
    rows, held = hold_out(rows, constants.QUIZ_QUESTIONS, request.training.seed)
    room = plan.config.model.context - math.ceil(opened.documents.asking_tokens)
    chats = as_chats(rows, Tokenizer.named(str(request.data.tokenizer)), room, request.training.seed)
    files.write_text(run.conversations_path, chats_text(chats))
    quiz = [QuizQuestion(row.question, row.answer) for row in held]
    run.write_teaching(dataclasses.replace(record, seconds=stopwatch.read(), quiz=quiz))
    run.write_settings(with_conversations(run, tuning.settings))
    reporter.info(
        f"{format_amount(sum(map(len, chats)), 'question')} are in {run.conversations_path}, and"
        f" {format_amount(len(quiz), 'more wording')} held out for the quiz. Now the model is tuned on them."
    )


def ask_before_leaving(run: Run, reporter: Reporter) -> None:
    """Ask a teacher that only this machine can reach, at an address or in a folder. Its replies travel with the run."""
    request, record = run.settings, run.teaching
    teacher, budget = request.teaching.teacher, request.budget
    if not teacher or (record and record.is_asked) or (teacher == request.base and is_hf(run)):
        return
    if is_address(teacher) or Path(teacher).is_absolute():
        opened = _open(run, reporter)
        rounds = plan_assistant(opened.facts, FASTEST, budget.time or 0, must_start=True)[0].rounds
        stopwatch = Stopwatch(time.time() - run.earlier_seconds)
        deadline = budget.time and time.time() + constants.MOST_WRITING_SHARE * budget.time - stopwatch.read()
        with stopwatch, _recording(run, opened, rounds, stopwatch) as record:
            _ask_teacher(run, opened, rounds, deadline, reporter)
        seconds = 0 if budget.cost else stopwatch.read()  # Dollars buy only the other machine's time.
        run.write_teaching(dataclasses.replace(record, seconds=seconds, is_asked=True))


def with_conversations(run: Run, request: Settings) -> Settings:
    """Return the request with the conversations that were written in place of the documents."""
    kept = request.data.model_dump(include={"tokenizer", "workers", "shard_tokens"})
    sources = [str(run.conversations_path.absolute())]
    return request.replace(
        teaching=TeachingSettings(),
        data=DataSettings(sources=sources, conversations=True, valid_size=0, **kept),
    )


def _open(run: Run, reporter: Reporter) -> OpenDocuments:
    assert run.base
    return reopen_documents(run.settings, run.base, SilentReporter(reporter))


def _base_name(run: Run) -> str:
    return str(run.base_path if is_hf(run) else run.settings.base)


def _ask_teacher(
    run: Run, opened: OpenDocuments, rounds: int, deadline: float | None, reporter: Reporter
) -> list[Row]:
    teaching = opened.settings.teaching
    name = str(teaching.teacher)
    shown = name.partition("#" if is_address(name) else "@")[0]
    reporter.info(
        f"{shown} writes questions about {format_amount(len(opened.passages), 'passage')},"
        f" in up to {format_amount(rounds, 'round')}. To train on the bare text instead, add --as-text."
    )
    with open_teacher(
        _base_name(run) if name == opened.settings.base else name, teaching.model, reporter
    ) as teacher:
        if deadline and is_address(name) and not run.journal_path.exists():
            _refuse_slow_teacher(run, opened, teacher, deadline)
        return write_rows(
            opened.passages, teacher, run.journal_path, reporter, rounds=rounds, deadline=deadline
        )


def _refuse_slow_teacher(run: Run, opened: OpenDocuments, teacher: Teacher, deadline: float) -> None:
    """Only asking tells the speed at an address. Passages that it never reached would hardly be learned."""
    late = (
        time.time() + seconds_to_end_a_round(opened.passages, teacher, run.journal_path, deadline) - deadline
    )
    if late > 0 and not is_past(deadline):
        run.journal_path.unlink(missing_ok=True)  # The run has not begun, so its folder goes.
        needed = (opened.settings.budget.time or 0) + late / constants.MOST_WRITING_SHARE
        raise too_small(opened.settings, len(opened.passages), needed)


@contextmanager
def _recording(run: Run, opened: OpenDocuments, rounds: int, stopwatch: Stopwatch) -> Iterator[Teaching]:
    """Keep the seconds that were spent on disk, so that a kill gives the budget none of them back."""
    teaching, earlier, done = opened.settings.teaching, run.teaching, threading.Event()
    record = Teaching(
        teacher=teaching.model or str(teaching.teacher),
        documents=opened.settings.data.sources,
        passages=len(opened.passages),
        rounds=rounds,
        is_asked=bool(earlier and earlier.is_asked),
    )

    def keep() -> None:
        while not done.wait(_RECORDING_SECONDS):
            run.write_teaching(dataclasses.replace(record, seconds=stopwatch.read()))

    files.private_folder(run.questions_path)
    (thread := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield record
    finally:
        done.set()
        thread.join()
        run.write_teaching(dataclasses.replace(record, seconds=stopwatch.read()))
