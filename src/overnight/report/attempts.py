"""`attempts.json` has an entry for each time that a run began or resumed: what held then, and how it ended."""

import dataclasses
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from overnight import files
from overnight.addresses import redacted
from overnight.config import Settings, flatten
from overnight.errors import OvernightError
from overnight.run import Run, read_record, record_json
from overnight.training.state import TrainState

_FILE = "attempts.json"
# Of the settings that `resume` may change, these change the losses.
_TELLING = re.compile(r"budget\..*|training\.(dropout|weight_decay|precision|device|micro_batch|compile)")


@dataclass(frozen=True)
class Attempt:
    after_step: int
    settings: dict[str, Any]
    ending: Literal["finished", "stopped", "failed"] | None = None
    """The ending is None while the attempt goes on, and stays so if its process is killed."""
    error: str | None = None
    best_step: int | None = None
    """The checkpoints have this too, but they may be deleted."""


@dataclass(frozen=True)
class _Record:
    attempts: list[Attempt]


@dataclass(frozen=True)
class _Checkpoint:
    position: TrainState


def telling_settings(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in flatten(settings.model_dump(mode="json")) if _TELLING.fullmatch(key)}


def read_attempts(run: Run) -> list[Attempt]:
    """Return the attempts whose steps the run still has, and the last."""
    try:
        return read_record(run.path / _FILE, _Record).attempts
    except (OvernightError, OSError):
        return []


def last_saved(run: Run) -> TrainState | None:
    """Return the state of the newest checkpoint that can be read, without loading torch."""
    steps = [int(path.name[5:]) for path in run.checkpoints_path.glob("step-*") if path.name[5:].isdecimal()]
    for step in sorted(steps, reverse=True):
        with suppress(OvernightError, OSError):
            return read_record(run.checkpoints_path / f"step-{step}" / "state.json", _Checkpoint).position
    return None


def begin_attempt(run: Run) -> None:
    step = saved.step if (saved := last_saved(run)) else 0
    earlier = [each for each in read_attempts(run) if each.after_step < step]
    _write(run, [*earlier, Attempt(step, telling_settings(run.settings))])


def end_attempt(run: Run, error: BaseException | None) -> None:
    if not (attempts := read_attempts(run)):
        return
    last = dataclasses.replace(
        attempts[-1], best_step=saved.best_step if (saved := last_saved(run)) else None
    )
    if isinstance(error, Exception):
        cause = error.cause if isinstance(error, OvernightError) else f"{type(error).__name__}: {error}"
        last = dataclasses.replace(last, ending="failed", error=files.escaped(redacted(cause)))
    else:
        last = dataclasses.replace(last, ending="stopped" if error else "finished")
    _write(run, [*attempts[:-1], last])


def _write(run: Run, attempts: list[Attempt]) -> None:
    files.write_text(run.path / _FILE, record_json(_Record(attempts)))
