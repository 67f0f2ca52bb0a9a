"""A snapshot is all that the page knows of one run, read at one moment."""

from dataclasses import dataclass

from overnight.analysis.results import Analysis
from overnight.config import Settings
from overnight.errors import OvernightError, shell_command
from overnight.evaluation.results import SavedResults, read_saved
from overnight.report.history import History
from overnight.run import Plan, Run, SourceResult, TrainResult, read_record
from overnight.setup.parts import sources_of
from overnight.units import format_amount


@dataclass(frozen=True)
class RunSnapshot:
    name: str
    run: Run
    settings: Settings
    plan: Plan | None
    result: TrainResult | None
    """It is None while the present budget is not yet spent."""
    history: History
    scores: SavedResults
    analysis: Analysis | None
    damage: list[tuple[str, str]]
    """Each entry is a cause and its remedy."""

    @classmethod
    def read(cls, name: str, run: Run, history: History) -> "RunSnapshot":
        """Read a run. What is damaged and can be made again is left out, and noted in `damage`."""
        history.catch_up()
        damage, analysis, saved = [], None, SavedResults()
        if lines := history.damaged_lines:
            count = format_amount(len(lines), "line")
            cause = f"{count} of metrics.jsonl cannot be read, from line {lines[0]:,}."
            damage.append((cause, "The charts leave those steps out. The model is unharmed."))
        try:
            saved = read_saved(run)
        except OvernightError as error:
            damage.append((error.cause, error.remedy))
        try:
            analysis = read_record(run.analysis_path, Analysis) if run.analysis_path.exists() else None
        except OvernightError as error:
            command = shell_command("overnight", "analyze", str(run.path))
            damage.append((error.cause, f"Delete that file, or write it again: {command}"))
        result = run.result if run.finished else None
        return cls(name, run, run.settings, run.plan, result, history, saved, analysis, damage)

    def latest(self, column: str) -> float | None:
        steps = self.history.having(column)
        return float(self.history[column][steps[-1]]) if len(steps) else None

    @property
    def tokens(self) -> float:
        return self.latest("tokens") or 0

    @property
    def seconds(self) -> float:
        return self.result.seconds if self.result else self.latest("seconds") or 0

    @property
    def epochs(self) -> float:
        return self.tokens / max(1, self.plan.epoch_tokens) if self.plan else 0

    @property
    def sources(self) -> list[SourceResult]:
        """What the run has taken of each source so far. It is empty unless there are several."""
        return sources_of(self.run, self.tokens) if self.plan and len(self.run.texts) > 1 else []
