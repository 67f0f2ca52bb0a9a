"""The page's tables are built here as text, with a column for each run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from overnight.analysis.results import Analysis, batch_size_hint
from overnight.config import flatten
from overnight.errors import shell_command
from overnight.evaluation.quoted import GPT2_SMALL
from overnight.evaluation.results import HELD_OUT, TEXT_PREFIX, Result, text_label
from overnight.report.history import LoggedSample
from overnight.report.snapshot import RunSnapshot
from overnight.units import format_amount, format_bytes, format_count, format_dollars, format_duration

Table = dict[str, list[str]]
"""A table maps each row's heading to its cells."""

_MISSING = "–"
_TEXT_METRICS = ("bits_per_byte", "bits_per_character", "loss")
_SAMPLES_SHOWN = 5


def side_by_side(
    column_of: Callable[[RunSnapshot], dict[str, str]], snapshots: Sequence[RunSnapshot]
) -> Table:
    columns = [column_of(snapshot) for snapshot in snapshots]
    headings = dict.fromkeys(heading for column in columns for heading in column)
    return {heading: [column.get(heading, _MISSING) for column in columns] for heading in headings}


def headline(snapshot: RunSnapshot) -> dict[str, str]:
    result, plan, price = snapshot.result, snapshot.plan, snapshot.settings.price
    loss = result.valid_loss if result else snapshot.latest("valid_loss")
    bits = result.valid_bits_per_byte if result else snapshot.latest("valid_bits_per_byte")
    figures = {
        "Validation loss": _MISSING if loss is None else f"{loss:.3f}",
        "Bits per byte": _MISSING if bits is None else f"{bits:.3f}",
        "Parameters": format_count(plan.parameters) if plan else _MISSING,
        "Tokens": format_count(snapshot.tokens),
        "Time": format_duration(snapshot.seconds),
    }
    return figures | ({"Cost": format_dollars(price * snapshot.seconds / 3600)} if price else {})


def state(snapshot: RunSnapshot) -> str:
    if snapshot.result:
        return f"Finished after {format_amount(snapshot.result.steps, 'step')}"
    if not len(snapshot.history):
        return "No steps yet"
    step, progress = snapshot.latest("step"), snapshot.latest("progress") or 0
    return f"Unfinished, at step {step:,.0f} and {progress:.0%} of its budget"


def facts(snapshot: RunSnapshot) -> dict[str, str]:
    settings, plan = snapshot.settings, snapshot.plan
    rows = {"State": state(snapshot), "Sources": "\n".join(settings.data.sources)}
    if settings.base:
        rows["Started from"] = settings.base
    else:
        rows["Recipe"] = f"{settings.recipe}: {settings.resolve_recipe().description}"
    part = "A part of the sources" if settings.data.valid_size != 0 else "None"
    rows["Validation text"] = "\n".join(settings.data.valid) or part
    if plan:
        rows["Text"] = (
            f"{format_amount(plan.text.documents, 'document')},"
            f" {format_count(plan.text.tokens)} tokens, read {snapshot.epochs:.3g} times"
        )
        if counted := settings.training.bigram_tokens:
            rows["Bigram initialisation"] = f"The bigrams of up to {format_count(counted)} tokens"
        if plan.text.licences:
            rows["Licences"] = "\n".join(plan.text.licences)
        rows["Vocabulary"] = (
            f"{plan.vocab_size:,} tokens. Guessing among them has a loss of {math.log(max(1, plan.vocab_size)):.2f}"
        )
        rows["Hardware"] = plan.hardware
    if settings.price:
        rows["Price"] = f"${settings.price:g}/h"
    rows["To repeat it"] = shell_command("overnight", "train", "--config", str(snapshot.run.config_path))
    history = snapshot.history
    extensions = history["step"][:-1][np.diff(history["progress"]) < 0]
    if len(extensions):
        rows["Extended"] = (
            f"After step {', '.join(f'{step:,.0f}' for step in extensions)}."
            " The command above spends the whole budget on one schedule, so its curve will differ."
        )
    return rows


def share_validation_text(snapshots: Sequence[RunSnapshot]) -> bool:
    """Tell whether the runs have the same validation text, as far as their settings show."""
    texts = [each.settings.data for each in snapshots]
    return len({repr(text.valid or (text.sources, text.documents)) for text in texts}) == 1


def settings_in_force(snapshot: RunSnapshot) -> dict[str, str]:
    return {
        key: "\n".join(value) if isinstance(value, list) else str(value)
        for key, value in flatten(snapshot.settings.model_dump(exclude_none=True))
        if value not in ([], "") and not (key == "recipe" and snapshot.settings.base)
    }


def samples(snapshot: RunSnapshot) -> tuple[list[LoggedSample], list[LoggedSample]]:
    """Return a few samples from the first step to the finished model, and all of them if there are more."""
    every, result = list(snapshot.history.samples), snapshot.result
    if result:
        text = result.sample.removeprefix(snapshot.settings.training.prompt)
        every = [each for each in every if each.step != result.steps] + [
            LoggedSample(None, result.valid_loss, text)
        ]
    if len(every) <= _SAMPLES_SHOWN:
        return every, []
    return [every[i * (len(every) - 1) // (_SAMPLES_SHOWN - 1)] for i in range(_SAMPLES_SHOWN)], every


@dataclass(frozen=True)
class Benchmarks:
    table: Table
    """It has a column for each of `others`, and two more: GPT-2 small as quoted, and guessing."""
    others: list[str]
    chart: list[dict[str, Any]]


def benchmarks(snapshots: Sequence[RunSnapshot]) -> Benchmarks:
    by_run = [
        {
            (row.task, row.metric): row
            for row in snapshot.scores.results
            if not row.task.startswith(TEXT_PREFIX)
        }
        for snapshot in snapshots
    ]
    by_other: dict[str, dict[tuple[str, str], Result]] = {}
    for row in (
        row
        for snapshot in snapshots
        for row in snapshot.scores.others
        if not row.task.startswith(TEXT_PREFIX)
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


def bits(snapshots: Sequence[RunSnapshot]) -> Table:
    """Tabulate bits per byte, bits per character and loss, for each text and model."""
    rows: dict[str, Table] = {}
    for snapshot in snapshots:
        for text, cells in _scored_in_training(snapshot).items():
            rows.setdefault(text, {})[snapshot.name] = cells
        scores = [(snapshot.name, row) for row in snapshot.scores.results]
        scores += [(row.model, row) for row in snapshot.scores.others]
        found = {(row.task, model, row.metric): row for model, row in scores}
        for (task, model, metric), row in found.items():
            if task.startswith(TEXT_PREFIX) and metric == "bits_per_byte":
                owner = (
                    f" of {snapshot.name}" if task == TEXT_PREFIX + HELD_OUT and len(snapshots) > 1 else ""
                )
                text = f"{text_label(task)}{owner}, {format_bytes(row.n)}"
                rows.setdefault(text, {})[model] = [
                    _bits_with_error(found.get((task, model, each))) for each in _TEXT_METRICS
                ]
    return {f"{text}: {model}": cells for text, models in rows.items() for model, cells in models.items()}


def _scored_in_training(snapshot: RunSnapshot) -> Table:
    figures, result, rows = headline(snapshot), snapshot.result, {}
    if figures["Validation loss"] != _MISSING:
        rows["Validation text, in training"] = [
            figures["Bits per byte"],
            _MISSING,
            figures["Validation loss"],
        ]
    if result:
        fine_tuned = {
            "Validation text, before the run": result.valid_bits_per_byte_before,
            "General text": result.general_bits_per_byte,
            "General text, before the run": result.general_bits_per_byte_before,
        }
        rows |= {text: [f"{value:.3f}", _MISSING, _MISSING] for text, value in fine_tuned.items() if value}
    return rows


def _bits_with_error(row: Result | None) -> str:
    if row is None:
        return _MISSING
    return f"{row.value:.3f}" + ("" if row.stderr is None else f" ±\N{NO-BREAK SPACE}{row.stderr:.3f}")


def describe_analysis(analysis: Analysis) -> str:
    text = f"Each split has {format_count(analysis.stretch_tokens)} tokens."
    if any(row.source == "held-out" for row in analysis.measurements):
        text += " The unseen one is validation text."
    text += f" {batch_size_hint(analysis)}"
    return text if analysis.finished else f"{text} The analysis is unfinished."


def _is_share(metric: str) -> bool:
    return "acc" in metric.split("_")


def _score(metric: str, value: float) -> str:
    return f"{value:.2%}" if _is_share(metric) else f"{value:.4g}"


def _score_with_error(row: Result) -> str:
    error = [] if row.stderr is None else [f"± {_score(row.metric, row.stderr).rstrip('%')}"]
    parts = _score(row.metric, row.value), *error, f"(n = {row.n:,})"
    return " ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts)
