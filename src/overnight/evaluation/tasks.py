"""A benchmark's rows are downloaded or read, and turned into prompts, endings and metrics."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from overnight.data.conversations import Conversation
from overnight.data.formats import notes
from overnight.data.formats.columns import NoTextColumn
from overnight.data.formats.conversations import holds, read_conversations
from overnight.data.formats.opened import Opened
from overnight.data.formats.records import read_records
from overnight.data.sources.remote import dataset_file
from overnight.errors import OvernightError, suggest
from overnight.evaluation.grading import final_number
from overnight.evaluation.questions import CONTEXT, QUESTION, QuestionRow, answers
from overnight.evaluation.results import TEXT_PREFIX
from overnight.reporter import Reporter

# A rule names the length that normalises an ending's loss. With `greedy`, each token must be the likeliest.
Rule = Literal["total", "tokens", "characters", "greedy"]

_HARNESS_METRICS: dict[str, Rule] = {"acc": "total", "acc_norm": "characters"}
_HELLASWAG_SOURCES = ("activitynet", "wikihow")
# These notes' own advice is for `train`.
_REWORDED = {
    notes.OTHER_COLUMN: notes.Note(
        "The column {example} of {where} is not read. If it holds choices, name them A, B and so on."
    ),
    notes.UNKNOWN_ROLE: notes.Note(
        "Left out {count:,} turn{s} in {where} whose role is not known, such as {example}."
        " Call the roles `user` and `assistant`."
    ),
}


@dataclass(frozen=True)
class Example:
    prompt: str
    endings: list[str]  # Each follows the prompt after one space.
    answer: int = 0
    source: str = ""


@dataclass(frozen=True)
class EvalTask:
    """A task is a benchmark's rows in one prompt format, with the metrics to report."""

    examples: list[Example]
    metrics: dict[str, Rule]
    # lm-eval encodes prompt and ending together, and llm.c apart.
    joined: bool = True
    variant: str = ""  # Messages tell a benchmark's tasks apart by this.


@dataclass(frozen=True)
class OpenQuestion:
    messages: Conversation  # The last is the question.
    answer: str


@dataclass(frozen=True)
class OpenTask:
    """An open task has no choices: the model writes each reply."""

    examples: list[OpenQuestion]
    variant: str = ""

    @property
    def numeric(self) -> bool:
        """Tell whether every answer ends in a number, as GSM8K's do."""
        return all(final_number(question.answer) is not None for question in self.examples)


@dataclass(frozen=True)
class Benchmark:
    """`--task` names a benchmark. HellaSwag has two tasks, llm.c's and lm-eval's; the others have one."""

    name: str
    tasks: Sequence[EvalTask | OpenTask]
    file: Path

    @property
    def questions(self) -> list[str]:
        if isinstance(task := self.tasks[0], OpenTask):
            return [each.messages[-1]["content"] for each in task.examples]
        return [each.prompt.removeprefix("Question: ").removesuffix("Answer:") for each in task.examples]


def _hellaswag(rows: list[QuestionRow]) -> list[EvalTask]:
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
    tasks = [
        EvalTask(
            reference, {"acc": "total", "acc_token_norm": "tokens"}, joined=False, variant="llm.c's way"
        ),
        EvalTask(
            harness,
            {f"harness_{name}": rule for name, rule in _HARNESS_METRICS.items()},
            variant="lm-eval's way",
        ),
    ]
    return (
        tasks if all({"activity_label", "ctx_a", "ctx_b"} <= row.fields.keys() for row in rows) else tasks[:1]
    )


def _tidied(text: str) -> str:
    """Remove WikiHow's markup, exactly as lm-eval does."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def _questions(rows: list[QuestionRow], trim: Callable[[str], str] = str) -> list[EvalTask]:
    examples = []
    for row, answer in zip(rows, answers(rows)[0], strict=True):
        context, question = trim(row.text(*CONTEXT)), trim(row.text(*QUESTION))
        if not (context or question):
            raise row.missing("question")
        prompt = "\n".join(filter(None, [context, question and f"Question: {question}\nAnswer:"]))
        examples.append(Example(prompt, [trim(choice) for choice in row.choices()], answer))
    return [EvalTask(examples, _HARNESS_METRICS)]


def _own_questions(rows: list[QuestionRow]) -> list[EvalTask]:
    (task,) = _questions(rows, str.strip)
    for row, example in zip(rows, task.examples, strict=True):
        if not all(example.endings):
            raise row.fault("has an empty choice", "Fill it in, or move it to the end of the row.")
    return [task]


def _lambada(rows: list[QuestionRow]) -> list[EvalTask]:
    examples = []
    for row in rows:
        if not row.text("text"):
            raise row.missing("text", "Each row needs a passage, whose last word is to be predicted.")
        prompt, _, word = row.text("text").rstrip().rpartition(" ")
        examples.append(Example(prompt, [word]))
    return [EvalTask(examples, {"acc": "greedy"})]


def _gsm8k(rows: list[QuestionRow]) -> list[OpenTask]:
    examples = []
    for row in rows:
        question, answer = row.text("question").strip(), row.text("answer").strip()
        if not question or final_number(answer) is None:
            raise row.fault(
                "lacks a `question`, or an `answer` that ends in `#### NUMBER`",
                "Give GSM8K's own rows, or score these under a name of your own.",
            )
        examples.append(OpenQuestion([{"role": "user", "content": question}], answer))
    return [OpenTask(examples)]


@dataclass(frozen=True)
class Published:
    repository: str
    commit: str
    path: str
    tasks: Callable[[list[QuestionRow]], Sequence[EvalTask | OpenTask]]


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
    "gsm8k": Published(
        "openai/gsm8k", "740312add88f781978c0658806c59bc2815b9866", "main/test-00000-of-00001.parquet", _gsm8k
    ),
}


def load_benchmark(spec: str, limit: int | None, encoding: str, reporter: Reporter) -> Benchmark:
    """Load the benchmark that `spec` names, as NAME or NAME=FILE."""
    name, has_file, file = (part.strip() for part in spec.partition("="))
    canonical = name.lower().replace("_", "-").removesuffix("-openai")
    if not name or name.startswith(TEXT_PREFIX) or (has_file and not file):
        raise OvernightError(f"--task {spec} is not understood.", "Write --task NAME or --task NAME=FILE.")
    if canonical in PUBLISHED:
        path = Path(file) if has_file else _download(canonical, reporter)
        tasks = PUBLISHED[canonical].tasks(_read_rows(path, limit, encoding))
        if canonical == "hellaswag" and len(tasks) == 1:
            reporter.warn(
                f"{path} is scored in llm.c's way only: lm-eval's needs `activity_label`, `ctx_a` and `ctx_b`."
            )
        return Benchmark(canonical, tasks, path)
    if not has_file:
        raise OvernightError(
            f"There is no task {name}.", f"{suggest(name, PUBLISHED)} For a file, write --task NAME=FILE."
        )
    if task := _own_open_questions(Path(file), limit, encoding, reporter):
        return Benchmark(name, [task], Path(file))
    rows = _read_rows(Path(file), limit, encoding)
    positions, notation = answers(rows)
    if notation == "position" and min(positions) > 0:
        reporter.warn(f"No answer in {file} is 0. Positions are counted from 0: 1 is the second choice.")
    return Benchmark(name, _own_questions(rows), Path(file))


def _download(name: str, reporter: Reporter) -> Path:
    published = PUBLISHED[name]
    try:
        return dataset_file(published.repository, published.commit, published.path, reporter)
    except OvernightError as error:
        raise OvernightError(error.cause, f"{error.remedy} Or give a copy: --task {name}=FILE.") from None


def _own_open_questions(path: Path, limit: int | None, encoding: str, reporter: Reporter) -> OpenTask | None:
    """Read a file that has no choices as training reads conversations. Each one's last answer is asked for."""
    with suppress(OvernightError):
        if any(row.has_choices() for row in _read_rows(path, min(limit or 100, 100), encoding)):
            return None
    _refuse_listed_answers(path, limit, encoding)
    with _opened(path, encoding) as file:
        if holds(file) != "conversations":
            return None
        try:
            conversations = list(islice(read_conversations(file), limit))
        except NoTextColumn as error:  # Its own advice is for `train`.
            raise OvernightError(error.cause, "Keep one column `question`, and one `answer`.") from None
    if not (examples := [OpenQuestion(each[:-1], each[-1]["content"]) for each in conversations]):
        causes = (message for message, _ in _left_out(file))
        raise OvernightError(
            " ".join([f"{path} holds no question with an answer.", *causes]),
            "Each needs a turn of the user's, and after it an answer.",
        )
    # Answers that are all letters belong to choices, under names that are not known. Those are asked for.
    if all(re.fullmatch("[A-Ea-e]", question.answer) for question in examples):
        return None
    reporter.info(f"{path} has no choices, so the replies are generated, and compared with its answers.")
    for message, is_warning in _left_out(file):
        (reporter.warn if is_warning else reporter.info)(message)
    return OpenTask(examples)


def _left_out(file: Opened) -> Iterator[tuple[str, bool]]:
    return notes.messages(
        {file.name: {_REWORDED.get(note, note): each for note, each in file.findings.items()}}
    )


def _refuse_listed_answers(path: Path, limit: int | None, encoding: str) -> None:
    """Tuning would join the list into one text, which no right reply holds."""
    rows: list[QuestionRow] = []
    with suppress(OvernightError):  # Conversations come in more layouts than rows do.
        rows = _read_rows(path, limit, encoding)
    for row in rows:
        listed = row.get("answer", "answers")
        if isinstance(listed, list) and len(listed) > 1 and not isinstance(listed[0], dict):
            raise row.fault(
                "has a list of answers",
                "Give one answer in words. If these are its choices, name the list `choices`.",
            )


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[Opened]:
    if not path.expanduser().is_file():
        cause = "is not a file" if path.expanduser().exists() else "does not exist"
        raise OvernightError(f"{path} {cause}.", "Give a JSON Lines, JSON, CSV, Parquet or Arrow file.")
    with path.expanduser().open("rb") as raw:
        yield Opened(str(path), raw, encoding)


def _read_rows(path: Path, limit: int | None, encoding: str) -> list[QuestionRow]:
    with _opened(path, encoding) as file:
        records = read_records(file, [*QUESTION, *CONTEXT, "text"])
        rows = [QuestionRow(f"{place} of {path}", fields) for place, fields in islice(records, limit)]
    if not rows:
        raise OvernightError(f"{path} has no rows.", "Give a file with one example in each row.")
    return rows
