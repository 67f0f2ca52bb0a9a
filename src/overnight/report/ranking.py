"""The top of the page of many runs: their ranked table, the score against each setting, and the law."""

import dataclasses
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from overnight.comparison.groups import Comparison, Group, Outcome
from overnight.comparison.summary import predict_larger, prediction_cells, remarks, short_names
from overnight.planning.scaling import CONFIDENCE, NoLaw
from overnight.report import tables
from overnight.report.charts import Chart
from overnight.report.findings import divergence
from overnight.report.snapshot import RunSnapshot
from overnight.report.standing import standing
from overnight.units import format_count, parse_count, parse_duration

_LOG_AXIS_FROM_RATIO = 4


@dataclass(frozen=True)
class RankedRun:
    name: str
    index: int | None
    """The run's place among the snapshots. A sweep's trial that has not begun has none."""
    figures: dict[str, str]
    note: str
    diverged: bool = False


@dataclass(frozen=True)
class RankedGroup:
    label: str
    score: str
    note: str
    settings: dict[str, str]
    runs: list[RankedRun]


@dataclass(frozen=True)
class Law:
    text: str
    chart: Chart | None = None
    headings: list[str] = dataclasses.field(default_factory=list)
    table: tables.Table = dataclasses.field(default_factory=dict)


class Ranking:
    def __init__(self, comparison: Comparison, snapshots: Sequence[RunSnapshot]) -> None:
        self._snapshots = snapshots
        self._indices = {each.run.path: index for index, each in enumerate(snapshots)}
        self._comparison = Comparison.of(comparison.varied, map(self._checked, comparison.outcomes))
        self.varied = comparison.varied
        self._names = short_names(self.varied)
        # Only a finished run's validation text is compared by its checksum.
        named_apart = {"data.sources", "data.valid"} & set(self.varied) and not all(
            s.result for s in snapshots
        )
        self.comparable = comparison.same_validation_text and not named_apart
        self.has_validation = any(each.has_validation for each in snapshots)
        # What such runs say of themselves follows their own weights, so the page leaves it out.
        self.by_plain_mean = "data.weights" in self.varied and not any(
            s.settings.data.valid for s in snapshots
        )
        self.groups = [self._ranked(group) for group in self._comparison.groups]
        self.figures = list(
            dict.fromkeys(key for group in self.groups for run in group.runs for key in run.figures)
        )

    def _checked(self, outcome: Outcome) -> Outcome:
        """A run that diverged is listed without a score, as in a sweep."""
        index = self._indices.get(outcome.run.path)
        if outcome.problem is None and index is not None and divergence(self._snapshots[index]):
            return dataclasses.replace(outcome, problem="Diverged.", bits_per_byte=None, loss=None)
        return outcome

    def _ranked(self, group: Group) -> RankedGroup:
        best, notes = self._comparison.groups[0], []
        score = tables.MISSING if group.mean is None else f"{group.mean:.4f}"
        if group.sd is not None:
            score += f" ±\N{NO-BREAK SPACE}{group.sd:.4f}"
        if (
            group is not best
            and self.comparable
            and not group.failed
            and self._comparison.within_noise(best, group)
        ):
            notes.append("within noise of the best")
        if group.failed and group.scores:
            notes.append("a seed failed")
        settings = {self._names[key]: _shown(group.settings[key]) for key in self.varied}
        runs = [self._run(outcome) for outcome in sorted(group.outcomes, key=lambda each: each.seed)]
        label = ", ".join(f"{name} {value}" for name, value in settings.items())
        if len(group.outcomes) == 1 and len(label) > 40:
            label = runs[0].name
        return RankedGroup(label, score, ", ".join(notes), settings, runs)

    def _run(self, outcome: Outcome) -> RankedRun:
        seeds_differ = any(other.seed != outcome.seed for other in self._comparison.outcomes)
        seed, index = {"Seed": str(outcome.seed)} if seeds_differ else {}, self._indices.get(outcome.run.path)
        if index is None:
            return RankedRun(outcome.run.path.name, None, seed, outcome.problem or "Not begun")
        snapshot = self._snapshots[index]
        note = outcome.problem or ("" if snapshot.result else standing(snapshot).summary)
        figures = tables.headline(snapshot)
        if snapshot.has_validation and (snapshot.result or outcome.problem or self.by_plain_mean):
            ranked = {"Validation loss": outcome.loss, "Bits per byte": outcome.bits_per_byte}
            figures |= {
                key: tables.MISSING if value is None else f"{value:.3f}" for key, value in ranked.items()
            }
        diverged = bool(divergence(snapshot) or (outcome.problem and not snapshot.result))
        return RankedRun(snapshot.name, index, seed | figures, note, diverged)

    def remarks(self) -> list[str]:
        return remarks(self._comparison) if self.comparable else []

    def setting_charts(self) -> list[Chart]:
        """Chart the score against each varied setting. Settings that only ever change together share a chart."""
        scored = [(rank, group) for rank, group in enumerate(self._comparison.groups) if group.scores]
        together: dict[tuple[int, ...], list[str]] = {}
        for key in self.varied if self.comparable else []:
            values = [group.settings[key] for _, group in scored]
            if any(pattern := tuple(map(values.index, values))):
                together.setdefault(pattern, []).append(key)
        return [self._setting_chart(f"setting-{n}", keys, scored) for n, keys in enumerate(together.values())]

    def _setting_chart(self, id: str, keys: list[str], scored: list[tuple[int, Group]]) -> Chart:
        key, *followers = keys
        values = [group.settings[key] for _, group in scored]
        labels = list(map(_shown, values))
        places = [parse_duration(v) if key == "budget.time" and isinstance(v, str) else v for v in values]
        numeric = all(type(place) in (int, float) for place in places)
        if not numeric:
            places = list(map(sorted(set(labels)).index, labels))
        # A line joins the groups that agree on every other setting.
        lines: dict[str, list[tuple[float, float | None]]] = {}
        for place, (_, group) in zip(places, scored, strict=True):
            others = json.dumps([value for name, value in group.settings.items() if name not in keys])
            lines.setdefault(others, []).append((place, group.mean))
        return {
            "id": id,
            "title": key
            + (f", with {', '.join(self._names[each] for each in followers)}" if followers else ""),
            "log": numeric and min(places) > 0 and max(places) >= _LOG_AXIS_FROM_RATIO * min(places),
            "ticks": sorted(set(zip(places, labels, strict=True))),
            "points": [_point(place, *each) for place, each in zip(places, scored, strict=True)],
            "lines": [sorted(line) for line in lines.values() if len(line) > 1],
        }

    def law(self) -> Law | None:
        """Return the scaling law, or why there is none, if budgets or sizes vary."""
        if not self._comparison.scale_keys:
            return None
        try:
            law, larger = self._comparison.scaling_law(), predict_larger(self._comparison).predictions
        except NoLaw as refusal:
            return Law(f"No law is fitted. {refusal}")

        table = {
            f"{each.flops / law.max_flops:.0f} \N{MULTIPLICATION SIGN} the largest run": prediction_cells(
                each
            )
            for each in larger
        }
        curve = []
        for flops in np.geomspace(min(point.flops for point in law.points), larger[-1].flops, 30).tolist():
            with suppress(NoLaw):
                curve.append(vars(law.best_for(flops)))
        groups = enumerate(self._comparison.groups)
        chart = {
            "id": "law",
            "title": f"Bits per byte, and the best that the law expects, with its {CONFIDENCE:.0%} interval",
            "points": [_point(point.flops, rank, group) for rank, group in groups if (point := group.point)],
            "curve": curve,
        }
        headings = ["FLOPs", "Bits per byte", f"{CONFIDENCE:.0%} interval"]
        text = (
            f"Bits per byte = {law.formula}. It is {law.error:.1%} from the {len(law.points)} points that it was"
            " fitted to, and assumes that the text is not repeated."
        )
        return Law(text, chart, headings + (["Best size", "Tokens"] if law.knows_sizes else []), table)


def _point(x: float, rank: int, group: Group) -> dict[str, Any]:
    return {"x": x, "y": group.mean, "sd": group.sd or 0, "group": rank}


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value)) or tables.MISSING
    if type(value) is int and value >= 100_000:
        return format_count(value) if parse_count(format_count(value)) == value else f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return tables.MISSING if value is None else str(value)
