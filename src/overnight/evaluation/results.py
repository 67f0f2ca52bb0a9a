"""Scores, their standard errors, and `eval.json`, where a run keeps its latest. Nothing here needs torch."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import filelock
import numpy as np

from overnight import files
from overnight.errors import OvernightError
from overnight.run import Run, read_record, record_json

TEXT_PREFIX = "text:"
HELD_OUT = "held-out"  # Results call a run's own validation text by this name.
_FILE = "eval.json"
_FINGERPRINTED_BYTES = 1 << 20

# Others have published these scores for GPT-2 small (124M) on the whole of each task.
GPT2_SMALL: dict[tuple[str, str], float] = {
    # From llm.c's dev/data/hellaswag.py, which gives its own figures and lm-eval's.
    ("hellaswag", "acc"): 0.2859,
    ("hellaswag", "acc_token_norm"): 0.2955,
    ("hellaswag", "harness_acc"): 0.2892,
    ("hellaswag", "harness_acc_norm"): 0.3114,
    # From reports of lm-eval's results.
    ("arc-easy", "acc"): 0.4381,
    ("arc-challenge", "acc_norm"): 0.2270,
    ("piqa", "acc"): 0.6289,
    ("piqa", "acc_norm"): 0.6251,
    ("lambada", "acc"): 0.3256,
    ("lambada", "perplexity"): 40.06,
}


@dataclass(frozen=True)
class Result:
    model: str
    task: str  # A task's name, or `text:NAME`.
    metric: str
    value: float
    stderr: float | None  # A single sample has none.
    n: int
    chance: float | None = None  # Random guessing scores this.


@dataclass(frozen=True)
class SavedResults:
    results: list[Result] = field(default_factory=list)
    others: list[Result] = field(default_factory=list)  # Other models got these beside the run.
    weights: str | None = None
    trained_on: list[str] = field(default_factory=list)  # The tasks that are in the run's training text.


def text_label(task: str) -> str:
    """Return what tables call the text of a `text:NAME` task."""
    return re.sub(f"^{HELD_OUT}(?=$| of )", "validation text", task.removeprefix(TEXT_PREFIX))


def read_saved(run: Run) -> SavedResults:
    """Return the latest results for each task, or none if the model has trained since."""
    path = run.path / _FILE
    try:
        saved = read_record(path, SavedResults) if path.exists() else SavedResults()
    except OvernightError as error:
        remedy = "The model is unharmed. Delete that file, or run `overnight eval` again, which replaces it."
        raise OvernightError(error.cause, remedy) from None
    return saved if saved.weights in (None, weights_fingerprint(run)) else SavedResults()


def save_results(
    run: Run,
    results: list[Result],
    weights: str | None,
    others: Sequence[Result] = (),
    trained_on: Sequence[str] = (),
) -> None:
    """Merge results into `eval.json`, unless the model has changed since its fingerprint `weights` was taken.

    A damaged file is set aside as `eval.damaged.json`.
    """
    with filelock.FileLock(run.path / ".eval.lock"):
        if weights == weights_fingerprint(run):
            try:
                old = read_saved(run)
            except OvernightError:
                (run.path / _FILE).replace(run.path / "eval.damaged.json")
                old = SavedResults()
            tasks = {row.task for row in results}
            saved = SavedResults(
                [row for row in old.results if row.task not in tasks] + results,
                [row for row in old.others if row.task not in tasks] + list(others),
                weights,
                [task for task in old.trained_on if task not in tasks] + list(trained_on),
            )
            files.write_text(run.path / _FILE, record_json(saved))


def weights_fingerprint(run: Run) -> str | None:
    """Hash both ends of the model's file. That is quick, survives copying, and changes with every step."""
    if not run.model_path.exists():
        return None
    with run.model_path.open("rb") as file:
        start = file.read(_FINGERPRINTED_BYTES)
        file.seek(max(0, run.model_path.stat().st_size - _FINGERPRINTED_BYTES))
        return hashlib.sha256(start + file.read()).hexdigest()[:16]


def mean_and_error(samples: np.ndarray) -> tuple[float, float | None]:
    error = float(samples.std(ddof=1)) / math.sqrt(len(samples)) if len(samples) > 1 else None
    return float(samples.mean()), error


def paired_p_value(only_first: int, only_second: int) -> float:
    """Return McNemar's (1947) exact two-sided p, from the examples that only one of two models gets right."""
    n = only_first + only_second
    tail = (
        math.exp(math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) - n * math.log(2))
        for k in range(min(only_first, only_second) + 1)
    )
    return min(1.0, 2 * math.fsum(tail))


@dataclass
class RatioEstimator:
    """The standard error of sum(x) / sum(y) by the delta method, from running sums."""

    n: int = 0
    x: float = 0
    y: float = 0
    xx: float = 0
    xy: float = 0
    yy: float = 0

    def add(self, x: float, y: float) -> None:
        self.n, self.x, self.y = self.n + 1, self.x + x, self.y + y
        self.xx, self.xy, self.yy = self.xx + x * x, self.xy + x * y, self.yy + y * y

    @property
    def error(self) -> float | None:
        if self.n < 2 or not self.y:
            return None
        ratio = self.x / self.y
        residuals = max(0.0, self.xx - 2 * ratio * self.xy + ratio**2 * self.yy)
        return math.sqrt(residuals * self.n / (self.n - 1)) / self.y
