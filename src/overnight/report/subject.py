"""All that the page knows of one run, read at one moment."""

from dataclasses import dataclass

from overnight.config import Settings
from overnight.evaluation.results import Result, read_saved
from overnight.report.history import History
from overnight.run import Plan, Run, TrainResult, read_record


@dataclass(frozen=True)
class Measured:
    """What is plotted of a row of `analysis.json`."""

    tokens: int
    seconds: float
    stretch: str
    source: str
    loss: float | None
    gradient_norm: float | None
    noise_norm: float | None
    noise_curvature: float | None
    random_curvature: float | None
    noise_scale: float | None


@dataclass(frozen=True)
class Analysed:
    finished: bool
    stretch_tokens: int
    batch_tokens: int
    noise_scale: float | None
    measurements: list[Measured]


@dataclass(frozen=True)
class Subject:
    name: str
    run: Run
    settings: Settings
    plan: Plan | None
    result: TrainResult | None
    """None while the present budget is not yet spent."""
    history: History
    scores: list[Result]
    other_scores: list[Result]
    """Of the models that `eval` scored beside it."""
    analysis: Analysed | None

    @classmethod
    def read(cls, name: str, run: Run, history: History) -> "Subject":
        history.catch_up()
        analysis = read_record(run.analysis_path, Analysed) if run.analysis_path.exists() else None
        result = run.result if run.finished else None
        saved = read_saved(run)
        return cls(name, run, run.settings, run.plan, result, history, saved.results, saved.others, analysis)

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
        return self.tokens / max(1, self.plan.text.tokens) if self.plan else 0
