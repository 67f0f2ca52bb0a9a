"""The tasks: where their rows come from, how each becomes a prompt, and what is measured."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from overnight.data.formats.opened import Opened
from overnight.data.formats.records import read_records
from overnight.data.sources import hub
from overnight.errors import OvernightError, suggest
from overnight.evaluation.questions import CONTEXT, QUESTION, Row, answers
from overnight.reporter import Reporter

# What an ending's loss is divided by. With `greedy` there is no choice: each token must be the likeliest.
Rule = Literal["total", "tokens", "characters", "greedy"]

_HARNESS_METRICS: dict[str, Rule] = {"acc": "total", "acc_norm": "characters"}
_HELLASWAG_SOURCES = ("activitynet", "wikihow")


@dataclass(frozen=True)
class Example:
    prompt: str
    endings: list[str]  # Each follows the prompt after one space.
    answer: int = 0
    source: str = ""


@dataclass(frozen=True)
class Exam:
    """One way of putting a task to a model."""

    examples: list[Example]
    metrics: dict[str, Rule]
    # lm-eval encodes prompt and ending together, and llm.c apart.
    joined: bool = True
    manner: str = ""  # Tells a task's exams apart in messages.


@dataclass(frozen=True)
class Benchmark:
    name: str
    exams: list[Exam]


def _hellaswag(rows: list[Row]) -> list[Exam]:
    reference, harness = [], []
    for row, answer in zip(rows, answers(rows)[0], strict=True):
        endings, source = row.choices(), row.text("source_id").partition("~")[0].lower()
        source = source if source in _HELLASWAG_SOURCES else ""
        context = row.text("ctx") or f"{row.text('ctx_a')} {row.text('ctx_b')}".strip()
        if not context:
            raise row.missing("ctx", "Give HellaSwag's own rows, or score these under a name of your own.")
        reference.append(Example(context, endings, answer, source))
        prompt = f"{row.text('activity_label')}: {row.text('ctx_a')} {row.text('ctx_b').capitalize()}"
        harness.append(Example(_tidied(prompt), [_tidied(ending) for ending in endings], answer, source))
    exams = [
        Exam(reference, {"acc": "total", "acc_token_norm": "tokens"}, joined=False, manner="llm.c's way"),
        Exam(
            harness,
            {f"harness_{name}": rule for name, rule in _HARNESS_METRICS.items()},
            manner="lm-eval's way",
        ),
    ]
    return (
        exams if all({"activity_label", "ctx_a", "ctx_b"} <= row.fields.keys() for row in rows) else exams[:1]
    )


def _tidied(text: str) -> str:
    """Without WikiHow's markup, exactly as lm-eval has it."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def _questions(rows: list[Row], trim: Callable[[str], str] = str) -> list[Exam]:
    examples = []
    for row, answer in zip(rows, answers(rows)[0], strict=True):
        context, question = trim(row.text(*CONTEXT)), trim(row.text(*QUESTION))
        if not (context or question):
            raise row.missing("question")
        prompt = "\n".join(filter(None, [context, question and f"Question: {question}\nAnswer:"]))
        examples.append(Example(prompt, [trim(choice) for choice in row.choices()], answer))
    return [Exam(examples, _HARNESS_METRICS)]


def _own_questions(rows: list[Row]) -> list[Exam]:
    (exam,) = _questions(rows, str.strip)
    for row, example in zip(rows, exam.examples, strict=True):
        if not all(example.endings):
            raise row.fault("has an empty choice", "Fill it in, or move it to the end of the row.")
    return [exam]


def _lambada(rows: list[Row]) -> list[Exam]:
    examples = []
    for row in rows:
        if not row.text("text"):
            raise row.missing("text", "Each row needs a passage, whose last word is to be predicted.")
        prompt, _, word = row.text("text").rstrip().rpartition(" ")
        examples.append(Example(prompt, [word]))
    return [Exam(examples, {"acc": "greedy"})]


@dataclass(frozen=True)
class Published:
    repository: str
    commit: str
    path: str
    exams: Callable[[list[Row]], list[Exam]]


_ARC = "allenai/ai2_arc", "210d026faf9955653af8916fad021475a3f00453"
PUBLISHED = {
    "hellaswag": Published(
        "Rowan/hellaswag",
        "218ec52e09a7e7462a5400043bb9a69a41d06b76",
        "data/validation-00000-of-00001.parquet",
        _hellaswag,
    ),
    "arc-easy": Published(*_ARC, "ARC-Easy/test-00000-of-00001.parquet", _questions),
    "arc-challenge": Published(*_ARC, "ARC-Challenge/test-00000-of-00001.parquet", _questions),
    "piqa": Published(
        "baber/piqa", "142f6d7367fd9877f0fb3b5734ea6a545f54cdd1", "piqa_validation.parquet", _questions
    ),
    "lambada": Published(
        "EleutherAI/lambada_openai",
        "900124bf3b8235c6daf21033af9948b3f07346c4",
        "default/test/default.parquet",
        _lambada,
    ),
}


def load_task(spec: str, limit: int | None, encoding: str, reporter: Reporter) -> Benchmark:
    """`spec` is NAME or NAME=FILE."""
    name, has_file, file = (part.strip() for part in spec.partition("="))
    usual = name.lower().replace("_", "-").removesuffix("-openai")
    if not name or name.startswith("text:") or (has_file and not file):
        raise OvernightError(f"--task {spec} is not understood.", "Write --task NAME or --task NAME=FILE.")
    if usual in PUBLISHED:
        path = Path(file) if has_file else _download(usual, reporter)
        exams = PUBLISHED[usual].exams(_read_rows(path, limit, encoding))
        if usual == "hellaswag" and len(exams) == 1:
            reporter.warn(
                f"{path} is scored in llm.c's way only: lm-eval's needs `activity_label`, `ctx_a` and `ctx_b`."
            )
        return Benchmark(usual, exams)
    if not has_file:
        raise OvernightError(
            f"There is no task {name}.", f"{suggest(name, PUBLISHED)} For a file, write --task NAME=FILE."
        )
    rows = _read_rows(Path(file), limit, encoding)
    positions, way = answers(rows)
    if way == "position" and min(positions) > 0:
        reporter.warn(f"No answer in {file} is 0. Positions are counted from 0: 1 is the second choice.")
    return Benchmark(name, _own_questions(rows))


def _download(name: str, reporter: Reporter) -> Path:
    task = PUBLISHED[name]
    try:
        return hub.dataset_file(task.repository, task.commit, task.path, reporter)
    except OvernightError as error:
        raise OvernightError(error.cause, f"{error.remedy} Or give a copy: --task {name}=FILE.") from None


def _read_rows(path: Path, limit: int | None, encoding: str) -> list[Row]:
    if not path.expanduser().is_file():
        cause = "is not a file" if path.expanduser().exists() else "does not exist"
        raise OvernightError(f"{path} {cause}.", "Give a JSON Lines, JSON, CSV, Parquet or Arrow file.")
    with path.expanduser().open("rb") as raw:
        records = read_records(Opened(str(path), raw, encoding), [*QUESTION, *CONTEXT, "text"])
        rows = [Row(f"{place} of {path}", fields) for place, fields in islice(records, limit)]
    if not rows:
        raise OvernightError(f"{path} has no rows.", "Give a file with one example in each row.")
    return rows
