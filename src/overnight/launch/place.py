"""What the places that a run can train in have in common."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from overnight import files
from overnight.config import Settings
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.run import BaseRecord, Run, TrainResult
from overnight.setup.overrides import keep_overrides

State = Literal["queued", "running", "stopped", "failed", "finished"]

LOG = "job.log"
"""In the run folder: the output of a job that has no terminal."""
RECORD = "place.json"
_NAME = r"\w[\w.+-]*"
_RUN_FILE = re.compile(
    rf"((?!damaged-){_NAME}/){{0,4}}"
    rf"({_NAME}\.(csv|html|jinja|json|jsonl|log|md|model|safetensors|txt|wandb|yaml)|events\.out\.{_NAME}|LICENSE|NOTICE)",
    re.ASCII,
)
_LOG_LINES, _LOG_BYTES = 12, 8192


class Unreachable(OvernightError):
    """The place does not answer, which says nothing of the run."""


@dataclass(frozen=True)
class Status:
    """What `status`, `stop` and `fetch` return, and `train` and `resume` when they leave a run elsewhere."""

    run: str
    place: str
    state: State
    steps: int = 0
    tokens: int = 0
    progress: float = 0.0
    loss: float | None = None
    valid_loss: float | None = None
    log: str = ""
    note: str = ""

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def summary(self) -> str:
        """A few words for a progress bar. Before the first step, only the log has any."""
        return self.log.rpartition("\n")[2] if self.loss is None else f"loss {self.loss:.3f}"


@dataclass(frozen=True)
class LaunchRequest:
    """A run that a place is to take to the end of its budget."""

    run: Run
    """In a dry run of `train`, the folder does not exist."""
    settings: Settings
    """The run's settings, with `changes` applied."""
    changes: Mapping[str, Any]
    """What `resume` was given, for the place to apply where the run is."""
    procs: int | None
    reporter: Reporter
    yes: bool = False
    """Rent without asking."""
    base: BaseRecord | None = None
    """The base of a run whose folder does not exist."""


class Place(Protocol):
    """A frozen dataclass, whose fields are all that it takes to find the run again.

    One that equals the place that `--on` names is resumed as it stands, so ids are left out of comparisons.
    """

    @classmethod
    def named(cls, address: str) -> Self:
        """Parse the text after `--on`."""

    def preview(self, request: LaunchRequest) -> str:
        """Describe what `start` would do."""

    def start(self, request: LaunchRequest) -> TrainResult | None:
        """Record the place in the run folder, and start or resume. None: the run goes on by itself."""

    def status(self, run: Run) -> Status: ...

    def stop(self, run: Run, reporter: Reporter) -> None:
        """Return once the run has saved and stopped."""

    def fetch(self, run: Run, reporter: Reporter) -> None:
        """Bring the run folder up to date."""

    def leave(self, run: Run, reporter: Reporter) -> None:
        """Fetch everything and release the place, because the run is moving."""


@contextmanager
def settings_restored_on_failure(run: Run) -> Iterator[None]:
    """A launch that is refused leaves the run's settings as they were."""
    before = {each.config_path: each.config_path.read_text("utf-8") for each in (run, *run.stages)}
    try:
        yield
    except BaseException:
        for path, text in before.items():
            files.write_text(path, text)
        keep_overrides(run)
        raise


def folder_status(run: Run, place: str, state: State, note: str = "") -> Status:
    """Read the run's progress from its folder."""
    last: dict[str, Any] = {}
    for row in run.current.metrics():
        # A line that was edited by hand may hold anything.
        last |= {
            key: value for key, value in row.items() if type(value) in (int, float) and 0 <= value < 1e18
        }
    status = Status(
        run=str(run.path),
        place=place,
        state=state,
        steps=last.get("step", 0),
        tokens=last.get("tokens", 0),
        progress=last.get("progress", 0.0),
        loss=last.get("loss"),
        valid_loss=last.get("valid_loss"),
        log="\n".join(log_tail(run, _LOG_BYTES).splitlines()[-_LOG_LINES:]),
        note=note,
    )
    if status.active or not run.finished:
        return status
    if result := run.result:
        status = dataclasses.replace(
            status, steps=result.steps, tokens=result.tokens, valid_loss=result.valid_loss
        )
    return dataclasses.replace(status, state="finished", progress=1.0)


def is_run_file(name: str) -> bool:
    """Return whether a path may be copied between machines: a run's data, not code, keys or its place."""
    return bool(_RUN_FILE.fullmatch(name)) and name.lower() != RECORD


def run_files(run: Run) -> list[str]:
    """List the files that another machine needs, with the manifests last."""
    paths = (Path(folder, name) for folder, _, names in os.walk(run.path, followlinks=True) for name in names)
    names = filter(is_run_file, (path.relative_to(run.path).as_posix() for path in paths))
    if not Run.is_run(run.path):  # A sweep may have dropped some of its runs.
        members = {member.path.name for member in run.members()}
        names = filter(lambda name: "/" not in name or name.partition("/")[0] in members, names)
    return sorted(names, key=lambda name: (name == run.MANIFEST, name.endswith(f"/{Run.MANIFEST}"), name))


def log_tail(run: Run, size: int) -> str:
    if not (run.path / LOG).exists():
        return ""
    with (run.path / LOG).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read().decode(errors="replace")
