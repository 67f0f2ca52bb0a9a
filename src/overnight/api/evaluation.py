"""`evaluate` scores models side by side, on tasks and on texts."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, combinations, islice
from pathlib import Path

import numpy as np

from overnight.api.options import command, listed
from overnight.config import DataSettings
from overnight.config.requests import EvalRequest
from overnight.data.cache import TokenCache, is_cache
from overnight.data.formats.kinds import kind_of
from overnight.data.sources.corpus import encoding_name
from overnight.errors import OvernightError
from overnight.evaluation.choices import Answers, score_task
from overnight.evaluation.replies import GradedReply, Replies, generate_replies
from overnight.evaluation.results import (
    HELD_OUT,
    TEXT_PREFIX,
    Result,
    paired_p_value,
    save_results,
    text_label,
    weights_fingerprint,
)
from overnight.evaluation.sources import EvalText, has_validation, open_texts, validation_text
from overnight.evaluation.tasks import Benchmark, OpenTask, load_benchmark
from overnight.evaluation.trained_on import TrainingText
from overnight.files import escaped
from overnight.models.answering import require_chat
from overnight.models.folders import find_folder, read_config, read_tokenizer, stored_weights
from overnight.models.loading import load_model, require_model, run_named
from overnight.report import RunPage
from overnight.reporter import Displayed, Reporter
from overnight.run import Run
from overnight.setup.components import components_of, unfolded
from overnight.setup.recovery import find_cache, recover_caches
from overnight.training.datasets import dataset_class
from overnight.units import format_bytes


@dataclass(frozen=True)
class Comparison:
    """A comparison is of two models on the same examples. `p_value` is McNemar's, two-sided."""

    task: str
    metric: str
    first: str
    second: str
    difference: float  # The first's accuracy minus the second's.
    p_value: float


@dataclass(frozen=True)
class EvalResult(Displayed):
    _view = "evaluation.scores"

    results: list[Result]
    comparisons: list[Comparison]
    replies: list[GradedReply] = field(default_factory=list)


@dataclass
class _ModelScores:
    """One model's results, and for each task and metric the examples that it got right."""

    model: str
    run: Run | None
    weights: str | None = None  # The run's model had this fingerprint when it was loaded.
    results: list[Result] = field(default_factory=list)
    replies: list[GradedReply] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)
    correct: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)


@command(EvalRequest)
def evaluate(request: EvalRequest) -> EvalResult:
    reporter, limit, max_tokens = request.reporter, request.limit, request.max_tokens
    names, specs = listed(request.models), listed(request.tasks)
    sources = [
        each for text in listed(request.texts) for each in unfolded(DataSettings(sources=[text])).sources
    ]
    _check_options(request, specs, sources)
    all_scores = [_ModelScores(name, run_named(name)) for name in names]
    for scores in all_scores:  # A mistake in the last is refused before the first is scored.
        _check_model(scores)
    reading = DataSettings(
        encoding=encoding_name(request.encoding or "utf-8"),
        text_field=request.text_field,
        lines=request.lines,
        keep_markup=any(scores.run and scores.run.settings.data.keep_markup for scores in all_scores),
    )
    benchmarks = [load_benchmark(spec, limit, reading.encoding, reporter) for spec in specs]
    if len({each.name for each in benchmarks}) < len(specs):
        raise OvernightError("Two tasks have the same name.", "Give each name once.")
    if max_tokens is not None and not any(isinstance(each.tasks[0], OpenTask) for each in benchmarks):
        raise OvernightError(
            "--max-tokens is for tasks whose replies are generated, such as gsm8k.", "Leave it out."
        )
    if max_tokens is not None and max_tokens < 1:
        raise OvernightError("--max-tokens is out of range.", "It must be 1 or more.")
    if specs or sources:
        opened, own_texts = open_texts(sources, limit, reading, reporter), dict[str, dict[str, str]]()
    else:
        opened, own_texts = _validation_texts(all_scores, limit, reporter)
    try:
        for scores in all_scores:
            _score(scores, benchmarks, opened, own_texts.get(scores.model, {}), max_tokens, reporter)
    finally:  # Ctrl-C or a fault in the last text must not cost an hour's scores.
        for scores in all_scores:
            _save(scores, all_scores, own_texts.get(scores.model, {}), reporter)
    comparisons = [each for first, second in combinations(all_scores, 2) for each in _compare(first, second)]
    results = [result for scores in all_scores for result in scores.results]
    return EvalResult(results, comparisons, [reply for scores in all_scores for reply in scores.replies])


def _check_options(request: EvalRequest, tasks: list[str], texts: list[str]) -> None:
    if not listed(request.models):
        raise OvernightError(
            "No model was given.", "Name a run folder, a `transformers` folder or a Hub model."
        )
    if request.limit is not None and not 0 < request.limit < 2**63:
        raise OvernightError("--limit is out of range.", "It must be 1 or more.")
    reads_text = not all(is_cache(Path(name).expanduser()) for name in texts)
    if request.text_field and not reads_text:
        raise OvernightError(
            "--text-field names a column of a --text file, and none was given.", "Leave it out."
        )
    if request.lines and not reads_text:
        raise OvernightError("--lines is for a --text file, and none was given.", "Leave it out.")
    task_kinds = {kind_of(task.partition("=")[2].strip()) for task in tasks if "=" in task}
    if request.encoding and not (reads_text or task_kinds - {"parquet", "arrow"}):
        raise OvernightError(
            "--encoding is for text, JSON and CSV files of your own, and none was given.", "Leave it out."
        )


def _check_model(scores: _ModelScores) -> None:
    """Check all that can be checked without downloading weights."""
    name = scores.model
    if scores.run:
        require_model(scores.run)
        return
    folder = find_folder(name, weights=False)
    read_config(folder, name)
    read_tokenizer(folder, name)
    if Path(name).expanduser().exists():
        stored_weights(folder, name)


def _validation_texts(
    all_scores: list[_ModelScores], limit: int | None, reporter: Reporter
) -> tuple[list[EvalText], dict[str, dict[str, str]]]:
    """Return the runs' distinct validation texts, and for each run what it calls those that are its own."""
    runs = {scores.model: scores.run for scores in all_scores if scores.run}
    owned = {name: _own_texts(run, reporter) for name, run in runs.items()}
    if not any(owned.values()):
        why = f"{' and '.join(runs)} trained with no" if runs else "only a run has"
        raise OvernightError(
            f"There is nothing to score: {why} validation text.",
            "Name a text with --text SOURCE, or a task with --task NAME."
            + " To hold some text out of a new run: --set data.valid_size=5%" * bool(runs),
        )
    alike = len({frozenset(own) for own in owned.values()}) == 1
    if not alike:
        reporter.warn("The runs validate on different texts, so one may have trained on another's.")
    texts: dict[str, EvalText] = {}
    for name, own in owned.items():
        for digest, (label, cache) in own.items():
            texts.setdefault(digest, validation_text(label if alike else f"{label} of {name}", cache, limit))
        if limit is None:
            _explain_training_score(name, runs[name], [cache for _, cache in own.values()], reporter)
    return list(texts.values()), {
        name: {TEXT_PREFIX + texts[digest].name: TEXT_PREFIX + label for digest, (label, _) in own.items()}
        for name, own in owned.items()
    }


def _explain_training_score(name: str, run: Run, caches: list[TokenCache], reporter: Reporter) -> None:
    """Say why `train` printed another figure, if it did. Each validation text had an equal part of its bytes."""
    scored, sizes = run.read_config().training.valid_bytes, [cache.manifest.valid_bytes for cache in caches]
    if any(size > scored / len(sizes) for size in sizes):
        reporter.info(
            f"This scores all {format_bytes(sum(sizes))} of the validation text of {name}. Training scored only"
            f" {format_bytes(sum(min(size, scored / len(sizes)) for size in sizes))} from its start,"
            " so that figure differs."
        )


def _own_texts(run: Run, reporter: Reporter) -> dict[str, tuple[str, TokenCache]]:
    """Return a label and a cache for each validation text of a run, by its checksum."""
    caches, data = recover_caches(run, reporter), run.settings.data
    labels = [HELD_OUT] * len(caches)
    if len(caches) > 1 and not data.valid:
        names = [escaped(Path(source).name).partition("@")[0] for source in data.sources]
        labels = [
            f"{HELD_OUT} of {name if names.count(name) == 1 else f'{name} ({number})'}"
            for number, name in enumerate(names, 1)
        ]
    pairs = zip(labels, caches, strict=True)
    return {cache.manifest.held_out.sha256: (label, cache) for label, cache in pairs if has_validation(cache)}


def _score(
    scores: _ModelScores,
    benchmarks: list[Benchmark],
    texts: list[EvalText],
    own_texts: dict[str, str],
    max_tokens: int | None,
    reporter: Reporter,
) -> None:
    name, scores.weights = scores.model, weights_fingerprint(scores.run) if scores.run else None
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

    training_text = _training_text(scores.run)

    def mark(task: str, files: Sequence[str], passages: Sequence[str]) -> None:
        if training_text.holds(files, passages):
            scores.trained_on.append(task)
            reporter.info(
                f"{name} was trained on {text_label(task)}, so that score shows only what it recalls."
            )

    for benchmark in benchmarks:
        mark(benchmark.name, [str(benchmark.file)], benchmark.questions)
        results: list[Result] = []
        for task in benchmark.tasks:
            subject = ", ".join(filter(None, [benchmark.name, task.variant]))
            answers: Answers | Replies
            if isinstance(task, OpenTask):
                with reporter.task(f"{name} on {subject}", len(task.examples)) as progress:
                    answers = generate_replies(loaded, task, max_tokens, progress)
                note(subject, 0, answers.notes)
                scores.replies += answers.graded(name, benchmark.name)
            else:
                with reporter.task(f"{name} on {subject}", unit="fraction") as progress:
                    answers = score_task(loaded, task, progress)
                note(subject, answers.nats.sum(), answers.notes)
            results += answers.results(name, benchmark.name)
            scores.correct |= {(benchmark.name, metric): right for metric, right in answers.correct().items()}
        scores.results += results
    for text in texts:
        label, dataset = text_label(text.name), dataset_class(text.settings)
        if dataset.documents.uses_template and not loaded.tokenizer.chat:
            if len(texts) == 1:
                require_chat(loaded.tokenizer, name)
            reporter.warn(f"{name} has no chat template, so it is not scored on {label}.")
            continue
        scorer = dataset.scorer(loaded)
        with reporter.task(f"{name} on {label}", text.size, "bytes") as progress:
            first = list(islice(batches := text.read(), 1))
            score = scorer.read(chain(first, batches), progress)
        if not score.tokens:
            raise OvernightError(f"{label} holds no text to score.", "Give at least one character.")
        note(label, score.nats, scorer.notes)
        if TEXT_PREFIX + text.name not in own_texts:
            documents = map(dataset.documents.said, first[0].texts)
            mark(TEXT_PREFIX + text.name, text.files, [each.decode(errors="ignore") for each in documents])
        scores.results += scorer.results(name, TEXT_PREFIX + text.name)


def _training_text(run: Run | None) -> TrainingText:
    """Return what a run was trained on, with the runs that it started from, as far as they are still there."""
    caches, sources, seen = [], [], set()
    with suppress(OvernightError):
        while run and run.path not in seen:
            seen.add(run.path)
            for component, record in zip(components_of(run.settings), run.texts, strict=False):
                if cache := find_cache(record, *component.data.sources):
                    caches.append(cache)
                else:
                    sources += component.data.sources
            base = run.settings.base
            run = run_named(run.pretrained_path) or (run_named(base) if base else None)
    return TrainingText(caches, sources)


def _save(
    scores: _ModelScores, all_scores: list[_ModelScores], own_texts: dict[str, str], reporter: Reporter
) -> None:
    """Save a run's results with it. Other runs' results are left out: they change as those runs train."""
    if not ((run := scores.run) and scores.results):
        return

    def renamed(rows: Iterable[Result]) -> list[Result]:
        return [dataclasses.replace(row, task=own_texts.get(row.task, row.task)) for row in rows]

    tasks = {row.task for row in scores.results}
    others = (row for other in all_scores if not other.run for row in other.results if row.task in tasks)
    try:
        save_results(run, renamed(scores.results), scores.weights, renamed(others), scores.trained_on)
    except (OSError, OvernightError, ValueError) as error:  # A name that is not Unicode gives ValueError.
        reporter.warn(f"The scores could not be kept in {run.path}: {error}")
    else:
        RunPage(run, reporter).refresh()


def _compare(first: _ModelScores, second: _ModelScores) -> Iterable[Comparison]:
    for (task, metric), mine in first.correct.items():
        theirs = second.correct[task, metric]
        wins, losses = int((mine & ~theirs).sum()), int((theirs & ~mine).sum())
        difference = (wins - losses) / len(mine)
        yield Comparison(task, metric, first.model, second.model, difference, paired_p_value(wins, losses))
