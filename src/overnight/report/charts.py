"""The page's script draws these series. They are downsampled, so a long run's page stays small."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from overnight.report.history import History
from overnight.report.snapshot import RunSnapshot

Series = dict[str, Any]
Chart = dict[str, Any]

_POINTS = 200
_MOST_WITH_TWO_CURVES = 3
_AXES = ("step", "tokens", "seconds")
_TRAINING_CHARTS = {
    "learning_rate": "Learning rate",
    "grad_norm": "Gradient norm",
    "tokens_per_second": "Tokens per second",
    "mfu": "MFU",
}
_ANALYSIS_CHARTS = {
    "Loss on each split": {"loss": ""},
    "Gradient and noise norms": {"noise_norm": "noise", "gradient_norm": "mean gradient"},
    "Curvature": {"noise_curvature": "along the noise", "random_curvature": "random"},
    "Gradient noise scale, in tokens": {"noise_scale": ""},
}


def training_charts(snapshots: Sequence[RunSnapshot], with_validation: bool = True) -> list[Chart]:
    def curves(column: str, **manner: Any) -> list[Series]:
        return [{"run": i, **curve(each.history, column), **manner} for i, each in enumerate(snapshots)]

    with_validation &= any(each.has_validation for each in snapshots)
    scored = {"dots": True, "firstApart": True}
    losses, title = curves("loss"), "Training loss, in nats per token"
    if with_validation and len(snapshots) <= _MOST_WITH_TWO_CURVES:
        losses = curves("loss", label="training", faint=True) + curves(
            "valid_loss", label="validation", **scored
        )
        title = "Loss, in nats per token"
    if all(each.settings.data.has_preferences for each in snapshots):
        title = title.replace("nats per token", "nats per pair (DPO)")
    charts = [{"id": "loss", "title": title, "series": losses, "guessing": _guessing(snapshots)}]
    if with_validation and len(snapshots) > 1:
        title = "Validation bits per byte, which is fair across tokenizers"
        charts.insert(0, {"id": "bits", "title": title, "series": curves("valid_bits_per_byte", **scored)})
    return charts + [
        {"id": column, "title": title, "series": curves(column)} for column, title in _TRAINING_CHARTS.items()
    ]


def _guessing(snapshots: Sequence[RunSnapshot]) -> float | None:
    """Return the loss of guessing, if the runs share one and start there. It would flatten a trained model's."""
    sizes = {each.plan.vocab_size for each in snapshots if each.plan}
    if len(sizes) != 1 or all(each.settings.base for each in snapshots):
        return None
    return math.log(max(1, *sizes))


def pretraining_chart(snapshot: RunSnapshot) -> Chart:
    loss = training_charts([snapshot])[0]
    return loss | {"id": "pretraining-loss", "title": f"Pretraining: {loss['title'].lower()}"}


def marks(snapshot: RunSnapshot) -> Series:
    """Return the steps to draw a line at, each with its label."""
    history, extensions = snapshot.history, snapshot.extensions
    labels = {
        int(index): "extended" if history["step"][index] - 1 in extensions else "resumed"
        for index in history.having("resumed")
    }
    labels |= {int(index): "weights kept" for index in np.flatnonzero(history["step"] == snapshot.kept_step)}
    return {axis: history[axis][list(labels)].tolist() for axis in _AXES} | {"labels": list(labels.values())}


def analysis_charts(snapshots: Sequence[RunSnapshot]) -> list[Chart]:
    charts = []
    for title, columns in _ANALYSIS_CHARTS.items():
        series = [
            {
                "run": index,
                "label": f"{name}, {split}" if name else split,
                "dots": True,
                "dashed": split == "seen",
                "hollow": second,
                "step": [row.step for row in rows],
                "tokens": [row.tokens for row in rows],
                "seconds": [row.seconds for row in rows],
                "y": [getattr(row, column) for row in rows],
            }
            for index, snapshot in enumerate(snapshots)
            if snapshot.analysis
            for second, (column, name) in zip((False, True), columns.items(), strict=False)
            for split in ("seen", "unseen")
            if (rows := [row for row in snapshot.analysis.measurements if row.stretch == split])
        ]
        if series:
            charts.append({"id": f"analysis-{next(iter(columns))}", "title": title, "series": series})
    return charts


def curve(history: History, column: str) -> Series:
    """Average a column over buckets of steps. The extremes go along, so that no spike is averaged away."""
    steps = history.having(column)
    if not len(steps):
        return {key: [] for key in (*_AXES, "y")}
    # Finer at the start, which a logarithmic axis spreads out.
    starts = np.unique((np.linspace(0, 1, _POINTS, endpoint=False) ** 1.5 * len(steps)).astype(int))
    if len(steps) <= _POINTS:
        starts = np.arange(len(steps))
    sizes = np.diff(starts, append=len(steps))
    columns = {axis: axis for axis in _AXES} | {"y": column}
    series = {key: np.add.reduceat(history[name][steps], starts) / sizes for key, name in columns.items()}
    if len(starts) < len(steps) and column in ("loss", "grad_norm"):
        values = history[column][steps]
        series |= {"low": np.minimum.reduceat(values, starts), "high": np.maximum.reduceat(values, starts)}
    return {key: [float(f"{value:.6g}") for value in values.tolist()] for key, values in series.items()}
