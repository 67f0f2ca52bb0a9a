"""A task without choices is scored by generating each reply, greedily, and grading it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from overnight.data.tokenizer.examples import without_thought
from overnight.errors import OvernightError
from overnight.evaluation.grading import grade_number, grade_words
from overnight.evaluation.results import Result, mean_and_error
from overnight.evaluation.tasks import OpenQuestion, OpenTask
from overnight.models.answering import Reply
from overnight.models.engine import Engine
from overnight.models.generation import Continuation, Sampling, generate_together
from overnight.models.loading import LoadedModel
from overnight.reporter import Task

_USUAL_TOKENS = 256  # As in lm-eval.
_LABELS = {"user": "Question: ", "assistant": "Answer: ", "system": ""}


@dataclass(frozen=True)
class GradedReply:
    model: str
    task: str
    question: str
    expected: str
    reply: str
    correct: bool  # This is by the metric `acc`.


@dataclass(frozen=True)
class Replies:
    task: OpenTask
    texts: list[str]
    grades: dict[str, np.ndarray]
    notes: list[str]

    def correct(self) -> dict[str, np.ndarray]:
        return {metric: grades for metric, grades in self.grades.items() if grades.dtype == bool}

    def results(self, model: str, task_name: str) -> Iterator[Result]:
        for metric, grades in self.grades.items():
            chance = 0.0 if grades.dtype == bool else None
            yield Result(model, task_name, metric, *mean_and_error(grades), len(grades), chance)

    def graded(self, model: str, task_name: str) -> Iterator[GradedReply]:
        for question, text, right in zip(self.task.examples, self.texts, self.grades["acc"], strict=True):
            yield GradedReply(
                model, task_name, question.messages[-1]["content"], question.answer, text, bool(right)
            )


def generate_replies(loaded: LoadedModel, task: OpenTask, max_tokens: int | None, progress: Task) -> Replies:
    """A question that cannot be put to the model counts as wrong, and is noted."""
    rows: dict[int, Continuation] = {}
    engine, refusals = Engine.fastest(loaded), []
    # A base model would run on into questions of its own.
    is_one_line = not task.numeric and not any("\n" in question.answer for question in task.examples)
    stop = ["\n"] if is_one_line else ["Question:"]
    for number, question in enumerate(task.examples):
        try:
            sampling = Sampling(max_tokens or _room_for(loaded, question), temperature=0)
            if loaded.tokenizer.chat:
                rows[number] = Reply(engine, question.messages, sampling)
            else:
                rows[number] = Continuation(engine, _as_text(question), sampling, stop=stop)
        except OvernightError as error:
            refusals.append(error.cause)
    written = dict(zip(rows, generate_together(list(rows.values()), progress), strict=True))
    texts = [written.get(number, "").strip() for number in range(len(task.examples))]
    grade = grade_number if task.numeric else grade_words
    pairs = zip(map(without_thought, texts), task.examples, strict=True)
    grades = [grade(text, without_thought(question.answer)) for text, question in pairs]
    by_metric = {metric: np.array([each[metric] for each in grades]) for metric in grades[0]}
    return Replies(task, texts, by_metric, _notes(loaded, list(rows.values()), refusals))


def _room_for(loaded: LoadedModel, question: OpenQuestion) -> int:
    # The backend passes over characters that the model lacks, which the answer may well have.
    return max(_USUAL_TOKENS, 2 * len(loaded.tokenizer.backend.encode(question.answer)))


def _as_text(question: OpenQuestion) -> str:
    return "".join(f"{_LABELS[each['role']]}{each['content']}\n" for each in question.messages) + "Answer:"


def _notes(loaded: LoadedModel, rows: list[Continuation], refusals: list[str]) -> list[str]:
    context, total = loaded.model.context, len(rows) + len(refusals)
    counts = {
        f"questions could not be put, and count as wrong. The first: {refusals and refusals[0]}": len(
            refusals
        ),
        f"questions do not fit the context of {context:,} tokens, and lose their start.": sum(
            bool(row.dropped_messages) if isinstance(row, Reply) else len(row.prompt_ids) > context
            for row in rows
        ),
        "replies had not ended at --max-tokens or the end of the context, and are graded as they stand.": sum(
            row.finish_reason == "length" for row in rows
        ),
    }
    return [f"{count:,} of {total:,} {what}" for what, count in counts.items() if count]
