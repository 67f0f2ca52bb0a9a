"""`evaluate`: models side by side, on tasks and on texts."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np

from overnight.api.options import Sources, listed
from overnight.config import DataSettings
from overnight.data.cache import TokenCache, is_cache
from overnight.data.formats.kinds import kind_of
from overnight.data.sources.corpus import encoding_name
from overnight.errors import OvernightError
from overnight.evaluation.choices import sit
from overnight.evaluation.long_text import TextScorer
from overnight.evaluation.results import Result, save_results, weights_mark
from overnight.evaluation.sources import HELD_OUT, Text, held_out_text, open_texts
from overnight.evaluation.statistics import paired_p_value
from overnight.evaluation.tasks import Benchmark, load_task
from overnight.models.folders import find_folder, read_config, read_tokenizer, stored_weights
from overnight.models.loading import load_model, require_model, run_named
from overnight.report import RunPage
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.dataset import recover_cache


@dataclass(frozen=True)
class Comparison:
    """Two models on the same examples. `p_value` is how often chance alone gives so large a difference."""

    task: str
    metric: str
    first: str
    second: str
    difference: float  # The first's accuracy less the second's.
    p_value: float


@dataclass(frozen=True)
class EvalResult:
    results: list[Result]
    comparisons: list[Comparison]


@dataclass
class _Sheet:
    """One model's scores, and for each task and metric the examples that it got right."""

    model: str
    run: Run | None
    weights: str | None = None  # The mark of the run's model when it was loaded.
    results: list[Result] = field(default_factory=list)
    marks: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)


def evaluate(
    models: Sources,
    *,
    tasks: str | Sequence[str] = (),
    texts: Sources = (),
    limit: int | None = None,
    encoding: str | None = None,
    text_field: str | list[str] | None = None,
    reporter: Reporter | None = None,
) -> EvalResult:
    """Score each model on each task (NAME or NAME=FILE) and text, or else on the runs' held-out text."""
    reporter = reporter or Reporter()
    names, specs, sources = listed(models), listed(tasks), listed(texts)
    _check_options(names, specs, sources, limit, encoding, text_field)
    reading = DataSettings(encoding=encoding_name(encoding or "utf-8"), text_field=text_field)
    sheets = [_Sheet(name, run_named(name)) for name in names]
    for sheet in sheets:  # A mistake in the last is refused before the first is scored.
        _check_model(sheet)
    loaded_tasks = [load_task(spec, limit, reading.encoding, reporter) for spec in specs]
    if len({task.name for task in loaded_tasks}) < len(specs):
        raise OvernightError("Two tasks have the same name.", "Give each name once.")
    if specs or sources:
        opened, own_texts = open_texts(sources, limit, reading, reporter), dict[str, str]()
    else:
        opened, own_texts = _held_out_texts(sheets, limit, reporter)
    try:
        for sheet in sheets:
            _score(sheet, loaded_tasks, opened, reporter)
    finally:  # Ctrl-C or a fault in the last text must not cost an hour's scores.
        for sheet in sheets:
            _keep(sheet, sheets, own_texts.get(sheet.model), reporter)
    comparisons = [each for first, second in combinations(sheets, 2) for each in _compare(first, second)]
    return EvalResult([result for sheet in sheets for result in sheet.results], comparisons)


def _check_options(
    models: list[str],
    tasks: list[str],
    texts: list[str],
    limit: int | None,
    encoding: str | None,
    text_field: str | list[str] | None,
) -> None:
    if not models:
        raise OvernightError(
            "No model was given.", "Name a run folder, a `transformers` folder or a Hub model."
        )
    if limit is not None and not 0 < limit < 2**63:
        raise OvernightError("--limit is out of range.", "It must be 1 or more.")
    reads_text = not all(is_cache(Path(name).expanduser()) for name in texts)
    if text_field and not reads_text:
        raise OvernightError(
            "--text-field names a column of a --text file, and none was given.", "Leave it out."
        )
    task_kinds = {kind_of(task.partition("=")[2].strip()) for task in tasks if "=" in task}
    if encoding and not (reads_text or task_kinds - {"parquet", "arrow"}):
        raise OvernightError(
            "--encoding is for text, JSON and CSV files of your own, and none was given.", "Leave it out."
        )


def _check_model(sheet: _Sheet) -> None:
    """All that can be checked without downloading weights."""
    name = sheet.model
    if sheet.run:
        require_model(sheet.run)
        return
    folder = find_folder(name, weights=False)
    read_config(folder, name)
    read_tokenizer(folder, name)
    if Path(name).expanduser().exists():
        stored_weights(folder, name)


def _held_out_texts(
    sheets: list[_Sheet], limit: int | None, reporter: Reporter
) -> tuple[list[Text], dict[str, str]]:
    """The different held-out texts of the runs, and the name of each run's own."""
    runs = {sheet.model: sheet.run for sheet in sheets if sheet.run}
    if not runs:
        raise OvernightError(
            "There is nothing to score: only a run has held-out text.", "Add --task or --text."
        )
    caches: dict[str, TokenCache] = {}
    first_with: dict[str, str] = {}
    for name, run in runs.items():
        caches[name] = recover_cache(run, reporter)
        first_with.setdefault(caches[name].manifest.held_out.sha256, name)
    labels = {digest: f"{HELD_OUT} of {name}" for digest, name in first_with.items()}
    if len(labels) == 1:
        labels = dict.fromkeys(labels, HELD_OUT)
    else:
        reporter.warn("The runs hold out different texts, so one may have trained on what another held out.")
    texts = [held_out_text(labels[digest], caches[name], limit) for digest, name in first_with.items()]
    return texts, {name: labels[cache.manifest.held_out.sha256] for name, cache in caches.items()}


def _score(sheet: _Sheet, tasks: list[Benchmark], texts: list[Text], reporter: Reporter) -> None:
    name, sheet.weights = sheet.model, weights_mark(sheet.run) if sheet.run else None
    with reporter.task(f"Loading {name}"):
        loaded = load_model(name)
    if loaded.device.precision != "fp32":
        reporter.info(f"{name} is scored in {loaded.device.precision}, because it may not fit in fp32.")

    def note(subject: str, nats: float, notes: list[str]) -> None:
        if not math.isfinite(nats):
            raise OvernightError(
                f"{name} gives a loss that is not a number on {subject}.", "Its training may have diverged."
            )
        for each in notes:
            reporter.warn(f"{name} on {subject}: {each}")

    for task in tasks:
        results: list[Result] = []
        for exam in task.exams:
            subject = ", ".join(filter(None, [task.name, exam.manner]))
            with reporter.task(f"{name} on {subject}", unit="fraction") as progress:
                answers = sit(loaded, exam, progress)
            note(subject, answers.nats.sum(), answers.notes)
            results += answers.results(name, task.name)
            sheet.marks |= {(task.name, metric): right for metric, right in answers.marks().items()}
        sheet.results += results
    for text in texts:
        scorer = TextScorer(loaded)
        with reporter.task(f"{name} on {text.name}", text.size, "bytes") as progress:
            score = scorer.read(text.read(), progress)
        if not score.tokens:
            raise OvernightError(f"{text.name} holds no text to score.", "Give at least one character.")
        note(text.name, score.nats, scorer.notes)
        sheet.results += scorer.results(name, f"text:{text.name}")


def _keep(sheet: _Sheet, sheets: list[_Sheet], own_text: str | None, reporter: Reporter) -> None:
    """Other runs' scores are not kept with it: they change as those runs train."""
    if not ((run := sheet.run) and sheet.results):
        return

    def renamed(rows: Iterable[Result]) -> list[Result]:
        own = own_text and f"text:{own_text}"
        return [dataclasses.replace(row, task=f"text:{HELD_OUT}") if row.task == own else row for row in rows]

    tasks = {row.task for row in sheet.results}
    others = (row for other in sheets if not other.run for row in other.results if row.task in tasks)
    try:
        save_results(run, renamed(sheet.results), sheet.weights, renamed(others))
    except (OSError, OvernightError, ValueError) as error:  # The last is for a name that is not Unicode.
        reporter.warn(f"The scores could not be kept in {run.path}: {error}")
    else:
        RunPage(run, reporter).refresh()


def _compare(first: _Sheet, second: _Sheet) -> Iterable[Comparison]:
    for (task, metric), mine in first.marks.items():
        theirs = second.marks[task, metric]
        wins, losses = int((mine & ~theirs).sum()), int((theirs & ~mine).sum())
        difference = (wins - losses) / len(mine)
        yield Comparison(task, metric, first.model, second.model, difference, paired_p_value(wins, losses))
