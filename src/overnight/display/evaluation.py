"""The view of `eval`'s scores."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from overnight.display.blocks import Block, Table

if TYPE_CHECKING:
    from overnight.api.evaluation import Comparison, EvalResult
    from overnight.evaluation.results import Result

_SIGNIFICANT = 0.05
_TEXT_METRICS = {
    "bits_per_byte": "bits per byte",
    "bits_per_character": "bits per character",
    "loss": "loss per token",
}


def scores(result: "EvalResult", asked: Sequence[str] = ()) -> Iterator[Block]:
    """Each of the models that were `asked` about has a column, even if it has no score."""
    models = list(asked or dict.fromkeys(row.model for row in result.results))
    by_metric: dict[tuple[str, str], list[Result]] = {}
    for row in result.results:
        by_metric.setdefault((row.task, row.metric), []).append(row)
    on_tasks = [
        rows
        for (task, metric), rows in by_metric.items()
        if not task.startswith("text:") or metric not in _TEXT_METRICS
    ]
    on_texts = [
        by_metric[task, metric]
        for metric in _TEXT_METRICS
        for task, other in by_metric
        if task.startswith("text:") and other == metric
    ]
    tables = [
        (
            ["Task", "Metric", "Examples", "Guessing", *models],
            [_task_line(rows, models) for rows in on_tasks],
        ),
        (["Text", "Lower is better", *models], [_text_line(rows, models) for rows in on_texts]),
        (["Task", "Metric", "Paired test", "p", ""], [_comparison_line(each) for each in result.comparisons]),
    ]
    for number, (headings, cells) in enumerate(table for table in tables if table[1]):
        if number:
            yield ""
        yield Table(headings, cells)
    if result.replies:
        yield "\nWith --json, every reply is listed beside its expected answer."
    if on_texts and len(models) > 1:
        yield "\nCompare models by their bits: the loss per token depends on the tokenizer."


def _task_line(rows: list["Result"], models: list[str]) -> list[str]:
    first = rows[0]
    if first.chance is None:
        return [first.task, first.metric, f"{first.n:,}", "", *_figures(rows, models, ",.2f")]
    return [first.task, first.metric, f"{first.n:,}", f"{first.chance:.1%}", *_figures(rows, models, ".2%")]


def _text_line(rows: list["Result"], models: list[str]) -> list[str]:
    from overnight.evaluation.results import text_label

    return [text_label(rows[0].task), _TEXT_METRICS[rows[0].metric], *_figures(rows, models, ".4f")]


def _figures(rows: list["Result"], models: list[str], style: str) -> list[str]:
    """Return a cell for each model, although some may have no score."""
    figures = {row.model: _figure(row, style) for row in rows}
    return [figures.get(model, "-") for model in models]


def _figure(row: "Result", style: str) -> str:
    style = ".2e" if row.value >= 1e7 else style
    return f"{row.value:{style}}" + ("" if row.stderr is None else f" ± {row.stderr:{style}}")


def _comparison_line(pair: "Comparison") -> list[str]:
    ahead, behind = (pair.first, pair.second) if pair.difference >= 0 else (pair.second, pair.first)
    lead = f"{ahead} leads {behind} by {abs(pair.difference) * 100:.2f} points"
    return [
        pair.task,
        pair.metric,
        lead if pair.difference else f"{ahead} ties with {behind}",
        f"{pair.p_value:.2g}",
        "more than chance" if pair.p_value < _SIGNIFICANT else "could be chance",
    ]
