"""The page's figures and facts as text, with a column for each run."""

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from overnight.config import flatten
from overnight.evaluation.quoted import GPT2_SMALL
from overnight.evaluation.results import Result
from overnight.report.history import Sample
from overnight.report.subject import Subject
from overnight.units import format_amount, format_bytes, format_count, format_dollars, format_duration

Table = dict[str, list[str]]
"""The cells of each row, by its heading."""

_MISSING = "–"
_TEXT = "text:"
_TEXT_METRICS = ("bits_per_byte", "bits_per_character", "loss")
_SAMPLES_SHOWN = 5


def side_by_side(column_of: Callable[[Subject], dict[str, str]], subjects: Sequence[Subject]) -> Table:
    columns = [column_of(subject) for subject in subjects]
    headings = dict.fromkeys(heading for column in columns for heading in column)
    return {heading: [column.get(heading, _MISSING) for column in columns] for heading in headings}


def headline(subject: Subject) -> dict[str, str]:
    result, plan, price = subject.result, subject.plan, subject.settings.price
    loss = result.valid_loss if result else subject.latest("valid_loss")
    bits = result.valid_bits_per_byte if result else subject.latest("valid_bits_per_byte")
    figures = {
        "Held-out loss": _MISSING if loss is None else f"{loss:.3f}",
        "Bits a byte": _MISSING if bits is None else f"{bits:.3f}",
        "Parameters": format_count(plan.parameters) if plan else _MISSING,
        "Tokens": format_count(subject.tokens),
        "Time": format_duration(subject.seconds),
    }
    return figures | ({"Cost": format_dollars(price * subject.seconds / 3600)} if price else {})


def state(subject: Subject) -> str:
    if subject.result:
        return f"Finished after {format_amount(subject.result.steps, 'step')}"
    if not len(subject.history):
        return "No steps yet"
    return f"Unfinished, at step {subject.latest('step'):,.0f} and {subject.latest('progress') or 0:.0%} of its budget"


def facts(subject: Subject) -> dict[str, str]:
    settings, plan = subject.settings, subject.plan
    rows = {"State": state(subject), "Sources": "\n".join(settings.data.sources)}
    if settings.base:
        rows["Started from"] = settings.base
    rows["Held-out text"] = "\n".join(settings.data.valid) or "A part of the sources"
    if plan:
        rows["Text"] = (
            f"{format_amount(plan.text.documents, 'document')},"
            f" {format_count(plan.text.tokens)} tokens, read {subject.epochs:.3g} times"
        )
        if counted := settings.training.bigram_tokens:
            rows["Head start"] = f"The bigrams of up to {format_count(counted)} tokens"
        if plan.text.licences:
            rows["Licences"] = "\n".join(plan.text.licences)
        rows["Vocabulary"] = (
            f"{plan.vocab_size:,} tokens. Guessing among them has a loss of {math.log(max(1, plan.vocab_size)):.2f}"
        )
        rows["Hardware"] = plan.hardware
    if settings.price:
        rows["Price"] = f"${settings.price:g} an hour"
    rows["To repeat it"] = shlex.join(["overnight", "train", "--config", str(subject.run.config_path)])
    history = subject.history
    extensions = history["step"][:-1][np.diff(history["progress"]) < 0]
    if len(extensions):
        rows["Extended"] = (
            f"After step {', '.join(f'{step:,.0f}' for step in extensions)}."
            " The command above spends the whole budget on one schedule, so its curve will differ."
        )
    return rows


def share_held_out_text(subjects: Sequence[Subject]) -> bool:
    """As far as their settings tell."""
    texts = [each.settings.data for each in subjects]
    return len({repr(text.valid or (text.sources, text.documents)) for text in texts}) == 1


def settings_in_force(subject: Subject) -> dict[str, str]:
    return {
        key: "\n".join(value) if isinstance(value, list) else str(value)
        for key, value in flatten(subject.settings.model_dump(exclude_none=True))
        if value not in ([], "")
    }


def samples(subject: Subject) -> tuple[list[Sample], list[Sample]]:
    """A few from the first step to the last, and all of them. The last is the finished model's."""
    every, result = list(subject.history.samples), subject.result
    if result:
        text = result.sample.removeprefix(subject.settings.training.prompt)
        every = [each for each in every if each.step != result.steps] + [
            Sample(None, result.valid_loss, text)
        ]
    if len(every) <= _SAMPLES_SHOWN:
        return every, []
    return [every[i * (len(every) - 1) // (_SAMPLES_SHOWN - 1)] for i in range(_SAMPLES_SHOWN)], every


@dataclass(frozen=True)
class Benchmarks:
    table: Table
    """With a column for each of `others`, and two more: GPT-2 small as quoted, and guessing."""
    others: list[str]
    chart: list[dict[str, Any]]


def benchmarks(subjects: Sequence[Subject]) -> Benchmarks:
    by_run = [
        {(row.task, row.metric): row for row in subject.scores if not row.task.startswith(_TEXT)}
        for subject in subjects
    ]
    by_other: dict[str, dict[tuple[str, str], Result]] = {}
    for row in (
        row for subject in subjects for row in subject.other_scores if not row.task.startswith(_TEXT)
    ):
        by_other.setdefault(row.model, {})[row.task, row.metric] = row
    quoted_tasks = {task for task, _ in GPT2_SMALL}
    table, chart = {}, []
    for task, metric in dict.fromkeys(key for scores in by_run for key in scores):
        rows, quoted = [scores.get((task, metric)) for scores in by_run], GPT2_SMALL.get((task, metric))
        chance = next(row for row in rows if row).chance
        measured = rows + [scores.get((task, metric)) for scores in by_other.values()]
        table[f"{task} {metric}"] = [
            *(_score_with_error(row) if row else _MISSING for row in measured),
            *(_MISSING if value is None else _score(metric, value) for value in (quoted, chance)),
        ]
        if _is_share(metric) and (quoted is not None or task not in quoted_tasks):
            scores = [row and {"value": row.value, "stderr": row.stderr} for row in rows]
            chart.append(
                {"task": task, "metric": metric, "scores": scores, "quoted": quoted, "chance": chance}
            )
    return Benchmarks(table, list(by_other), chart)


def bits(subjects: Sequence[Subject]) -> Table:
    """For each text and model: bits a byte, bits a character and loss. Rows for one text stay together."""
    rows: dict[str, Table] = {}
    for subject in subjects:
        for text, cells in _scored_in_training(subject).items():
            rows.setdefault(text, {})[subject.name] = cells
        scores = [(subject.name, row) for row in subject.scores]
        scores += [(row.model, row) for row in subject.other_scores]
        found = {(row.task, model, row.metric): row for model, row in scores}
        for (task, model, metric), row in found.items():
            if task.startswith(_TEXT) and metric == "bits_per_byte":
                owner = f" of {subject.name}" * (task == f"{_TEXT}held-out" and len(subjects) > 1)
                text = f"{task.removeprefix(_TEXT)}{owner}, {format_bytes(row.n)}"
                rows.setdefault(text, {})[model] = [
                    _bits_with_error(found.get((task, model, each))) for each in _TEXT_METRICS
                ]
    return {f"{text}: {model}": cells for text, models in rows.items() for model, cells in models.items()}


def _scored_in_training(subject: Subject) -> Table:
    figures, result = headline(subject), subject.result
    rows = {"Start of its held-out text": [figures["Bits a byte"], _MISSING, figures["Held-out loss"]]}
    if result:
        continued = {
            "Start of its held-out text, before the run": result.valid_bits_per_byte_before,
            "General text": result.general_bits_per_byte,
            "General text, before the run": result.general_bits_per_byte_before,
        }
        rows |= {text: [f"{value:.3f}", _MISSING, _MISSING] for text, value in continued.items() if value}
    return rows


def _bits_with_error(row: Result | None) -> str:
    if row is None:
        return _MISSING
    return f"{row.value:.3f}" + ("" if row.stderr is None else f" ±\N{NO-BREAK SPACE}{row.stderr:.3f}")


def batch_hint(subject: Subject) -> str:
    analysis = subject.analysis
    assert analysis is not None
    held_out = any(row.source == "held-out" for row in analysis.measurements)
    scale = (
        "too large to measure on them"
        if analysis.noise_scale is None
        else f"about {format_count(analysis.noise_scale)} tokens: batches well below that waste few tokens,"
        " and larger ones save few steps"
    )
    unfinished = "" if analysis.finished else " The analysis is unfinished."
    return (
        f"Stretches of {format_count(analysis.stretch_tokens)} tokens{'; the unseen one is held-out text' * held_out}."
        f" The gradient noise scale is {scale}. The run's batch is {analysis.batch_tokens:,} tokens.{unfinished}"
    )


def _is_share(metric: str) -> bool:
    return "acc" in metric.split("_")


def _score(metric: str, value: float) -> str:
    return f"{value:.2%}" if _is_share(metric) else f"{value:.4g}"


def _score_with_error(row: Result) -> str:
    error = [] if row.stderr is None else [f"± {_score(row.metric, row.stderr).rstrip('%')}"]
    parts = _score(row.metric, row.value), *error, f"(n = {row.n:,})"
    return " ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts)
