"""Scores, and the ones that are kept in a run folder. Nothing here needs torch."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import filelock

from overnight import files
from overnight.run import Run, read_record, record_json

_FILE = "eval.json"
_MARKED_BYTES = 1 << 20


@dataclass(frozen=True)
class Result:
    model: str
    task: str  # A task's name, or `text:NAME`.
    metric: str
    value: float
    stderr: float | None  # None when there is a single sample.
    n: int
    chance: float | None = None  # What guessing scores.


@dataclass(frozen=True)
class Saved:
    results: list[Result] = field(default_factory=list)
    others: list[Result] = field(default_factory=list)  # Of the models that were scored beside the run.
    weights: str | None = None


def read_saved(run: Run) -> Saved:
    """The latest results for each task. Training on makes them void."""
    saved = read_record(run.path / _FILE, Saved) if (run.path / _FILE).exists() else Saved()
    return saved if saved.weights in (None, weights_mark(run)) else Saved()


def save_results(run: Run, results: list[Result], weights: str | None, others: Sequence[Result] = ()) -> None:
    """`weights` is the mark that the run's model had when it was loaded."""
    with filelock.FileLock(run.path / ".eval.lock"):
        if weights == weights_mark(run):
            tasks, old = {row.task for row in results}, read_saved(run)
            saved = Saved(
                [row for row in old.results if row.task not in tasks] + results,
                [row for row in old.others if row.task not in tasks] + list(others),
                weights,
            )
            files.write_text(run.path / _FILE, record_json(saved))


def weights_mark(run: Run) -> str | None:
    """Changes with every step of training, survives copying, and takes no time to read."""
    if not run.model_path.exists():
        return None
    with run.model_path.open("rb") as file:
        start = file.read(_MARKED_BYTES)
        file.seek(max(0, run.model_path.stat().st_size - _MARKED_BYTES))
        return hashlib.sha256(start + file.read()).hexdigest()[:16]
