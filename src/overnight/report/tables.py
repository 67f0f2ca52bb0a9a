"""The page's tables are built here as text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from overnight.analysis.results import Analysis, batch_size_hint
from overnight.config import flatten
from overnight.data.cache.document_types import document_type
from overnight.evaluation.results import GPT2_SMALL, HELD_OUT, TEXT_PREFIX, Result, text_label
from overnight.report.history import LoggedSample
from overnight.report.repeating import repetition
from overnight.report.snapshot import RunSnapshot
from overnight.report.standing import standing
from overnight.setup.components import describe_source
from overnight.units import format_amount, format_bytes, format_count, format_dollars, format_duration

Table = dict[str, list[str]]
"""A table maps each row's heading to its cells."""

MISSING = "–"
_TEXT_METRICS = ("bits_per_byte", "bits_per_character", "loss")
_SAMPLES_SHOWN = 5
_MOST_COLUMNS = 3
_LAST_STEPS = 10


def shared_and_own(
    rows_of: Callable[[RunSnapshot], dict[str, str]], snapshots: Sequence[RunSnapshot]
) -> tuple[Table, list[Table]]:
    """Return the rows on which all the runs agree, and for each run the rest."""
    columns = [rows_of(snapshot) for snapshot in snapshots]
    shared = {
        key: [cell] for key, cell in columns[0].items() if all(each.get(key) == cell for each in columns)
    }
    return shared, [{key: [cell] for key, cell in each.items() if key not in shared} for each in columns]


def headline(snapshot: RunSnapshot) -> dict[str, str]:
    plan, price = snapshot.plan, snapshot.settings.price
    result, figures = snapshot.result, _own_scores(snapshot)
    if result and (quiz := result.quiz):
        counts = {"Right before": quiz.right_before, "Right after": quiz.right_after}
        figures = {heading: f"{count:,} of {quiz.questions:,}" for heading, count in counts.items()} | figures
    if result and result.answers_asked:
        figures = {
            "Answers given back": f"{result.answers_recalled or 0:,} of {result.answers_asked:,}"
        } | figures
    if result and result.preference_accuracy is not None:
        shares = (result.preference_accuracy_before, result.preference_accuracy)
        heading = f"Preference accuracy, on {'held-out' if snapshot.has_validation else 'training'} pairs"
        figures = {
            heading: " → ".join(f"{each:.0%}" for each in shares),
            "Reward accuracy": f"{result.reward_accuracy:.0%}",
        } | figures
    figures |= {
        "Parameters": format_count(plan.parameters) if plan else MISSING,
        "Tokens": format_count(snapshot.tokens),
        "Time": format_duration(snapshot.seconds),
    }
    return figures | ({"Cost": format_dollars(price * snapshot.seconds / 3600)} if price else {})


def _own_scores(snapshot: RunSnapshot) -> dict[str, str]:
    """Return the validation scores or, where nothing was held out, the mean loss of the last steps."""
    result, losses = snapshot.result, snapshot.history["loss"]
    if snapshot.has_validation:
        loss = result.valid_loss if result else snapshot.latest("valid_loss")
        bits = result.valid_bits_per_byte if result else snapshot.latest("valid_bits_per_byte")
        figures = {"Validation loss": loss, "Bits per byte": bits}
    else:
        last = losses[-min(_LAST_STEPS, math.ceil(len(losses) / 10)) :]
        figures = {"Training loss": float(last.mean()) if len(last) else None}
    return {heading: MISSING if value is None else f"{value:.3f}" for heading, value in figures.items()}


def stages(pretraining: RunSnapshot, tuning: RunSnapshot) -> Table:
    """Tabulate the two stages of a run with `--chat`. The clock goes on from one to the other."""
    seconds = pretraining.seconds, max(0, tuning.seconds - pretraining.seconds)
    return {
        heading: [
            f"{each.step:,}",
            format_count(each.tokens),
            format_duration(taken),
            ", ".join(
                f"{name.lower()} {value}" for name, value in _own_scores(each).items() if value != MISSING
            )
            or MISSING,
        ]
        for heading, each, taken in zip(
            ("Pretraining", "Tuning"), (pretraining, tuning), seconds, strict=True
        )
    }


def facts(snapshot: RunSnapshot) -> dict[str, str]:
    settings, plan = snapshot.settings, snapshot.plan
    rows = {"State": standing(snapshot).summary, "Sources": "\n".join(settings.data.sources)}
    if later := snapshot.run.whole.settings.later.values():
        rows["To be tuned on"] = "\n".join(source for section in later for source in section.sources)
    if settings.base:
        rows["Started from"] = settings.base
    else:
        rows["Recipe"] = f"{settings.recipe}: {settings.resolve_recipe().description}"
    part = "A part of the sources" if snapshot.has_validation else "None"
    rows["Validation text"] = "\n".join(settings.data.valid) or part
    if plan:
        own, unit = snapshot.run.own_texts, document_type(settings.data).unit
        rows["Text"] = (
            f"{format_amount(sum(text.documents for text in own), unit)},"
            f" {format_count(sum(text.tokens for text in own))} tokens"
        ) + ("" if len(own) > 1 else f", read {snapshot.epochs:.3g} times")
        if sources := snapshot.sources:
            rows["Sources"] = "\n".join(map(describe_source, sources))
        if counted := settings.training.bigram_tokens:
            rows["Bigram initialisation"] = f"The bigrams of up to {format_count(counted)} tokens"
        if licences := [licence for text in snapshot.run.texts for licence in text.licences]:
            rows["Licences"] = "\n".join(licences)
        rows["Vocabulary"] = (
            f"{plan.vocab_size:,} tokens. Guessing among them has a loss of {math.log(max(1, plan.vocab_size)):.2f}"
        )
        rows["Hardware"] = plan.hardware
    if settings.price:
        rows["Price"] = f"${settings.price:g}/h"
    return rows | repetition(snapshot)


def settings_in_force(snapshot: RunSnapshot) -> dict[str, str]:
    return {
        key: "\n".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in flatten(snapshot.settings.model_dump(exclude_none=True))
        if value not in ([], "") and not (key == "recipe" and snapshot.settings.base)
    }


def samples(snapshot: RunSnapshot) -> tuple[list[LoggedSample], list[LoggedSample]]:
    """Return a few samples from the first step to the finished model, and all of them if there are more."""
    every, result = [each for each in snapshot.history.samples if each.text], snapshot.result
    if result:
        text = result.sample.removeprefix(snapshot.settings.training.prompt)
        every = [each for each in every if each.step != result.steps or snapshot.kept_step] + [
            LoggedSample(None, result.valid_loss, text)
        ]
    if len(every) <= _SAMPLES_SHOWN:
        return every, []
    return [every[i * (len(every) - 1) // (_SAMPLES_SHOWN - 1)] for i in range(_SAMPLES_SHOWN)], every


def before_and_after(snapshot: RunSnapshot) -> dict[str, str]:
    """Return what the model answered before it was tuned, and its latest answers, by their headings."""
    result, prompt = snapshot.result, snapshot.settings.training.prompt
    if result and result.sample_before:
        return {"Before tuning": result.sample_before, "After tuning": result.sample}
    base = snapshot.run.base if snapshot.plan else None
    if result or not (
        base and base.sample and snapshot.history.samples and snapshot.history.samples[-1].text
    ):
        return {}
    latest = snapshot.history.samples[-1]
    return {"Before tuning": base.sample, f"At step {latest.step:,}": prompt + latest.text}


@dataclass(frozen=True)
class Benchmarks:
    table: Table
    headings: list[str]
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
        marks = [_trained_on(each, task) for each in snapshots] + [""] * len(by_other)
        table[f"{task} {metric}"] = [
            *(
                _score_with_error(row) + mark if row else MISSING
                for row, mark in zip(measured, marks, strict=True)
            ),
            *(MISSING if value is None else _score(metric, value) for value in (quoted, chance)),
        ]
        if _is_share(metric) and (quoted is not None or task not in quoted_tasks):
            scores = [row and {"value": row.value, "stderr": row.stderr} for row in rows]
            chart.append(
                {"task": task, "metric": metric, "scores": scores, "quoted": quoted, "chance": chance}
            )
    models = [*(each.name for each in snapshots), *by_other, "GPT-2 small (quoted)", "Guessing"]
    if len(snapshots) <= _MOST_COLUMNS:
        return Benchmarks(table, models, chart)
    by_model = zip(models, zip(*table.values(), strict=True), strict=False)
    return Benchmarks(
        {model: list(cells) for model, cells in by_model if {*cells} != {MISSING}}, list(table), chart
    )


def bits(snapshots: Sequence[RunSnapshot]) -> Table:
    """Tabulate bits per byte, bits per character and loss, for each text and model."""
    rows: dict[str, Table] = {}
    for snapshot in snapshots:
        for text, cells in _scored_in_training(snapshot, len(snapshots) > 1).items():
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
                mark = _trained_on(snapshot, task) if model == snapshot.name else ""
                rows.setdefault(text, {})[model + mark] = [
                    _bits_with_error(found.get((task, model, each))) for each in _TEXT_METRICS
                ]
    return {f"{text}: {model}": cells for text, models in rows.items() for model, cells in models.items()}


def _trained_on(snapshot: RunSnapshot, task: str) -> str:
    return " (trained on)" if task in snapshot.scores.trained_on else ""


def _scored_in_training(snapshot: RunSnapshot, is_ranked: bool) -> Table:
    figures, result, rows = _own_scores(snapshot), snapshot.result, {}
    if figures.get("Validation loss", MISSING) != MISSING and not is_ranked:  # The ranking has these figures.
        rows["Validation text, in training"] = [
            figures["Bits per byte"],
            MISSING,
            figures["Validation loss"],
        ]
    if result:
        fine_tuned = {
            "Validation text, before the run": result.valid_bits_per_byte_before,
            "General text": result.general_bits_per_byte,
            "General text, before the run": result.general_bits_per_byte_before,
        }
        rows |= {text: [f"{value:.3f}", MISSING, MISSING] for text, value in fine_tuned.items() if value}
        for each in result.sources[: len(snapshot.settings.data.weights or [])]:
            if each.valid_loss is not None:
                cells = [f"{each.valid_bits_per_byte:.3f}", MISSING, f"{each.valid_loss:.3f}"]
                rows[f"Validation text of {each.source}, in training"] = cells
    return rows


def _bits_with_error(row: Result | None) -> str:
    if row is None:
        return MISSING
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
