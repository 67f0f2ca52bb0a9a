"""What `list` returns."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from overnight import files
from overnight.comparison.folder import SweepFolder
from overnight.reporter import Displayed
from overnight.storage.caches import StoredCache
from overnight.storage.runs import UNREADABLE, State, StoredRun
from overnight.storage.survey import Survey
from overnight.storage.walk import size_of


@dataclass(frozen=True)
class RunRow:
    path: str
    kind: Literal["run", "stage", "sweep"]
    part_of: str | None
    """The run or sweep whose folder holds this one, and whose `bytes` include these."""
    state: State
    note: str
    bytes: int
    age_seconds: float
    """The time since it last trained."""
    valid_bits_per_byte: float | None = None
    """The last score. A sweep has that of its best finished run."""
    answers_asked: int | None = None
    answers_recalled: int | None = None
    preference_accuracy: float | None = None
    quiz_accuracy: float | None = None


@dataclass(frozen=True)
class CacheRow:
    path: str
    state: Literal["needed", "used", "unused", "damaged"]
    """A cache is needed by a run that has not finished, and used by one that has."""
    note: str
    bytes: int
    age_seconds: float
    tokens: int | None
    sources: list[str]
    runs: list[str]


@dataclass(frozen=True)
class Listing(Displayed):
    runs: list[RunRow]
    caches: list[CacheRow]
    bytes: int
    """What the runs and caches take together."""
    home: str
    home_bytes: int
    """What else `OVERNIGHT_HOME` holds: downloads, extracted text and caches that are not yet made."""

    _view = "storage.listing"


def listing(survey: Survey) -> Listing:
    caches, home = [each.path for each in survey.caches], files.home()
    total = size_of(*survey.runs, *caches)
    return Listing(
        runs=[_run_row(run, survey) for run in survey.runs.values()],
        caches=[_cache_row(cache, survey) for cache in survey.caches],
        bytes=total,
        home=str(home),
        home_bytes=size_of(home, *survey.runs, *caches) - total,
    )


def _run_row(stored: StoredRun, survey: Survey) -> RunRow:
    run, owner = stored.run, survey.owner_of(stored)
    is_stage = owner and not SweepFolder.is_sweep(owner.path)
    records = [
        path / name for path in (run.path, *stored.members) for name in (run.MANIFEST, "metrics.jsonl")
    ]
    scores: dict[str, Any] = {}
    with suppress(*UNREADABLE):
        scores = _scores(stored)
    return RunRow(
        str(run.path),
        "sweep" if SweepFolder.is_sweep(run.path) else "stage" if is_stage else "run",
        str(owner.path) if owner else None,
        stored.state,
        stored.note,
        size_of(run.path),
        _age(records),
        **scores,
    )


def _scores(stored: StoredRun) -> dict[str, Any]:
    run = stored.run
    if isinstance(run, SweepFolder):
        scores = (result.valid_bits_per_byte for each in run.members() if (result := each.result))
        return {"valid_bits_per_byte": min(filter(None, scores), default=None)}
    if run.finished and (result := run.result):
        names = "valid_bits_per_byte", "answers_asked", "answers_recalled", "preference_accuracy"
        quiz = result.quiz and result.quiz.right_after / max(1, result.quiz.questions)
        return {name: getattr(result, name) for name in names} | {"quiz_accuracy": quiz}
    logged = [bits for row in run.metrics() if isinstance(bits := row.get("valid_bits_per_byte"), float)]
    return {"valid_bits_per_byte": logged[-1] if logged else None}


def _cache_row(stored: StoredCache, survey: Survey) -> CacheRow:
    users, cache = survey.users_of(stored), stored.cache
    is_needed = any(map(survey.unfinished, users))
    return CacheRow(
        path=str(stored.path),
        state="damaged" if cache is None else "needed" if is_needed else "used" if users else "unused",
        note=stored.note,
        bytes=size_of(stored.path),
        age_seconds=_age(stored.own_files[-1:] or [stored.path]),
        tokens=cache.train_tokens if cache else None,
        sources=stored.sources,
        runs=[str(run.path) for run in users],
    )


def _age(paths: list[Path]) -> float:
    times = []
    for path in paths:
        with suppress(OSError):
            times.append(path.lstat().st_mtime)
    return round(max(0.0, time.time() - max(times, default=time.time())), 3)
