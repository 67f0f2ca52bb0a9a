"""A sweep's result: the ranking, what can be said of it, its scaling law, and its CSV file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from overnight.comparison.folder import SweepFolder
from overnight.comparison.groups import Comparison, Group
from overnight.planning.scaling import NoLaw, Prediction
from overnight.reporter import Displayed
from overnight.units import format_count

_BUDGET_FACTORS = (1, 4, 16)


@dataclass(frozen=True)
class Ranked:
    """One combination. Scores are in bits per byte, and each figure is a mean over its sound runs."""

    settings: dict[str, Any]
    runs: list[str]
    """The folders of the combination's runs. A run that was refused may have none."""
    mean: float | None
    sd: float | None
    scores: list[float]
    within_noise: bool | None
    """Whether the seeds' noise could explain its distance from the best. None for the best, or with one seed."""
    parameters: int | None
    tokens: int | None
    flops: float | None
    seconds: float | None
    problems: list[str]


@dataclass(frozen=True)
class Scaling:
    formula: str
    error: float
    """The root mean square of the law's relative errors at the points that it was fitted to."""
    largest_flops: float
    predictions: list[Prediction]


@dataclass(frozen=True)
class SweepResult(Displayed):
    """What `sweep` returns."""

    _view = "training.sweep"

    sweep: str
    csv: str
    varied: list[str]
    results: list[Ranked]
    """The best first."""
    edges: dict[str, str]
    """The settings whose best value is the "lowest" or the "highest" tried."""
    remarks: list[str]
    """What the noise of seeds and the edges mean for this ranking, in sentences."""
    scaling: Scaling | None
    no_scaling: str | None
    """Why there is no law, although budgets or sizes vary."""


def summarize(folder: SweepFolder, comparison: Comparison) -> SweepResult:
    scaling, no_scaling = None, None
    if comparison.scale_keys:
        try:
            scaling = predict_larger(comparison)
        except NoLaw as refusal:
            no_scaling = str(refusal)
    return SweepResult(
        sweep=str(folder.path),
        csv=str(folder.table_path),
        varied=comparison.varied,
        results=[_ranked(group, comparison) for group in comparison.groups],
        edges=comparison.edges(),
        remarks=remarks(comparison),
        scaling=scaling,
        no_scaling=no_scaling,
    )


def remarks(comparison: Comparison) -> list[str]:
    """Say how far the ranking can be trusted. Rows are numbered from 1, in its order."""
    best, *rest = comparison.groups
    noise = {rank: comparison.within_noise(best, group) for rank, group in enumerate(rest, 2) if group.scores}
    said = []
    if tied := [str(rank) for rank, within in noise.items() if within]:
        rows = f"rows {', '.join(tied)}" if len(tied) > 1 else f"row {tied[0]}"
        said.append(f"The best's lead over {rows} is within the noise of seeds. More seeds may part them.")
    elif None in noise.values():
        said.append("One seed cannot tell a small difference from noise: a sweep with --seeds 3 can.")
    elif noise:
        said.append("The best leads every other by more than the seeds differ.")
    for key, edge in comparison.edges().items():
        beyond = "lower" if edge == "lowest" else "higher"
        said.append(f"The best {key} is at the edge, the {edge} tried: a {beyond} one may be better.")
    return said


def _ranked(group: Group, comparison: Comparison) -> Ranked:
    best, point = comparison.groups[0], group.point
    seconds = [o.seconds for o in group.outcomes if o.seconds is not None and o.bits_per_byte is not None]
    return Ranked(
        settings=group.settings,
        runs=[str(outcome.run.path) for outcome in group.outcomes if outcome.run.path.exists()],
        mean=group.mean,
        sd=group.sd,
        scores=group.scores,
        within_noise=None if group is best else comparison.within_noise(best, group),
        parameters=round(point.parameters) if point else None,
        tokens=round(point.tokens) if point else None,
        flops=point.flops if point else None,
        seconds=sum(seconds) / len(seconds) if seconds else None,
        problems=[outcome.problem for outcome in group.outcomes if outcome.problem],
    )


def predict_larger(comparison: Comparison) -> Scaling:
    law, predictions = comparison.scaling_law(), []
    for factor in _BUDGET_FACTORS:
        try:
            predictions.append(law.best_for(factor * law.max_flops))
        except NoLaw:
            if not predictions:
                raise
    return Scaling(law.formula, law.error, law.max_flops, predictions)


def prediction_cells(found: Prediction) -> list[str]:
    """Return the FLOPs, the score and its interval, and the best size and tokens if the law knows them."""
    size = [format_count(count) for count in (found.parameters, found.tokens) if count]
    return [f"{found.flops:.2g}", f"{found.bits_per_byte:.3f}", f"{found.low:.3f} to {found.high:.3f}", *size]


def short_names(keys: list[str]) -> dict[str, str]:
    """Return each key without its section, unless another ends alike."""
    ends = [key.rpartition(".")[2] for key in keys]
    return {key: end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)}


def table_rows(comparison: Comparison) -> Iterator[list[object]]:
    """Yield the headings, and a row for each run in the order of the ranking."""
    figures = ["bits_per_byte", "parameters", "tokens", "flops", "seconds", "problem"]
    yield ["rank", *comparison.varied, "seed", "mean", "sd", *figures, "run"]
    for rank, group in enumerate(comparison.groups, 1):
        values = [shown(group.settings[key]) for key in comparison.varied]
        for outcome in group.outcomes:
            own = [getattr(outcome, name) for name in figures]
            yield [rank, *values, outcome.seed, group.mean, group.sd, *own, outcome.run.path.name]


def shown(value: Any) -> str:
    """Write a setting's value as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value)
