"""A snapshot is all that the page knows of one run, read at one moment."""

from dataclasses import dataclass

import numpy as np

from overnight.analysis.results import Analysis
from overnight.config import Settings
from overnight.errors import OvernightError, shell_command
from overnight.evaluation.results import SavedResults, read_saved
from overnight.report.attempts import Attempt, last_saved, read_attempts
from overnight.report.history import History
from overnight.run import Plan, Run, SourceResult, TrainResult, read_record
from overnight.setup.components import sources_of
from overnight.training.state import TrainState
from overnight.units import format_amount


@dataclass(frozen=True)
class RunSnapshot:
    name: str
    run: Run
    settings: Settings
    plan: Plan | None
    result: TrainResult | None
    """The result is None while the present budget is not yet spent."""
    history: History
    scores: SavedResults
    analysis: Analysis | None
    damage: list[tuple[str, str]]
    """Each entry is a cause and its remedy."""
    attempts: list[Attempt]
    saved: TrainState | None
    running: bool

    @classmethod
    def read(cls, name: str, run: Run, history: History, running: bool = False) -> "RunSnapshot":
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
        attempts = read_attempts(run)
        if not (running or result or (attempts and attempts[-1].ending)):
            running = run.lock_path.exists() and run.in_use
        return cls(
            name,
            run,
            run.settings,
            run.plan,
            result,
            history,
            saved,
            analysis,
            damage,
            attempts,
            last_saved(run),
            running,
        )

    def latest(self, column: str) -> float | None:
        steps = self.history.having(column)
        return float(self.history[column][steps[-1]]) if len(steps) else None

    @property
    def step(self) -> int:
        return int(self.latest("step") or 0)

    @property
    def extensions(self) -> list[int]:
        """The steps after which a larger budget began the schedule again."""
        progress = self.history["progress"]
        again = (np.diff(progress) < 0) | ((progress[:-1] == 1) & (self.history["resumed"][1:] == 1))
        steps = {int(step) for step in self.history["step"][:-1][again]}
        if self.saved and self.saved.extended:
            steps.add(self.saved.extended_at)
        if self.result is None and (earlier := self.run.result):
            steps.add(earlier.steps)
        return sorted(steps)

    @property
    def kept_step(self) -> int | None:
        """The step whose weights the finished model has, if that is not the last."""
        if self.result is None:
            return None
        step = self.attempts[-1].best_step if self.attempts else None
        if self.saved and self.saved.step == self.result.steps:
            step = self.saved.best_step
        return None if step == self.result.steps else step

    @property
    def has_validation(self) -> bool:
        if self.result:
            return self.result.valid_loss is not None
        if self.history.samples:  # Every evaluation has one.
            return self.history.samples[-1].loss is not None
        return self.settings.data.valid_size != 0

    @property
    def is_pretraining(self) -> bool:
        return self.run.parent is not None

    @property
    def follows_pretraining(self) -> bool:
        return bool(self.run.stages)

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
