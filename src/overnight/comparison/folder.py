"""The sweep folder: `sweep.json`, which lists the trials, beside an ordinary run folder for each."""

import dataclasses
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from overnight import files, migrations
from overnight.errors import OvernightError
from overnight.run import Run, creating, read_record, record_json

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OutOfRoom(OvernightError):
    """The disk is full. That says nothing of a trial's settings, so the trial stays pending and the sweep stops."""


def lack_of_room(error: BaseException) -> str | None:
    """Return the cause, if a full disk or a limit on files is behind this error."""
    behind: BaseException | None = error
    while behind:
        # safetensors passes on only the system's words.
        if isinstance(behind, OSError) and any(os.strerror(number) in str(behind) for number in _NO_ROOM):
            return error.cause if isinstance(error, OvernightError) else str(error)
        behind = behind.__context__
    return None


@dataclass(frozen=True)
class Trial:
    """One combination of the varied settings, with one seed."""

    name: str
    """The name of the trial's run folder, inside the sweep's."""
    settings: dict[str, Any]
    seed: int
    state: Literal["pending", "finished", "diverged", "refused"] = "pending"
    problem: str | None = None
    """Why the trial diverged or was refused."""
    steps: int | None = None
    """The steps that the trial finished with. Its run may have been extended since."""

    def refused(self, error: OvernightError) -> "Trial":
        return dataclasses.replace(self, state="refused", problem=" ".join(str(error).splitlines()))


@dataclass(frozen=True)
class SweepRecord:
    shared: dict[str, Any]
    """The settings that every trial was asked for, by dotted key."""
    varied: list[str]
    trials: list[Trial]
    format: int = migrations.FORMAT


class SweepFolder(Run):
    """To `launch`, a sweep is a run that never gets a plan: it is sent, resumed, stopped and fetched like one.

    Its own `config.yaml` is a trial's, and serves only to set up the place.
    """

    MANIFEST = "sweep.json"

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.table_path = self.path / "results.csv"

    @classmethod
    def is_sweep(cls, path: str | Path) -> bool:
        return Path(path, cls.MANIFEST).expanduser().is_file()

    def read(self) -> SweepRecord:
        if not self.is_sweep(self.path):
            cause = "is not a sweep folder" if self.path.exists() else "does not exist"
            raise OvernightError(f"{self.path} {cause}.", "Give the --out folder of `overnight sweep`.")
        record = read_record(self._manifest_path, SweepRecord, "sweep")
        for trial in record.trials:
            if trial.name in ("", "..") or Path(trial.name).name != trial.name:
                raise OvernightError(
                    f"{self._manifest_path} is damaged: {trial.name!r} is not a folder in it."
                )
        return record

    def write(self, record: SweepRecord) -> None:
        files.write_text(self._manifest_path, record_json(record))

    def update(self, *trials: Trial) -> None:
        """Replace the trials that have these names."""
        record, changed = self.read(), {trial.name: trial for trial in trials}
        self.write(dataclasses.replace(record, trials=[changed.get(t.name, t) for t in record.trials]))

    def discard(self) -> None:
        creating.discard(self.path, [self.MANIFEST])

    def out_of_room(self, cause: str) -> OutOfRoom:
        return OutOfRoom(cause, f"Free some disk space, then go on: {self.command('resume')}")

    def run_of(self, trial: Trial) -> Run:
        return Run(self.path / trial.name)

    def pending(self) -> list[Trial]:
        return [trial for trial in self.read().trials if trial.state == "pending"]

    def runs(self) -> list[Run]:
        """Return the runs that have begun to train."""
        return [run for run in self.members() if run.plan is not None]

    def members(self) -> list[Run]:
        return [run for run in map(self.run_of, self.read().trials) if Run.is_run(run.path)]

    @property
    def plan(self) -> None:
        return None

    @property
    def result(self) -> None:
        return None

    @property
    def finished(self) -> bool:
        return not self.pending()

    def metrics(self) -> Iterator[dict[str, Any]]:
        """Yield one row for all the trials: their steps and tokens so far, and their mean progress."""
        trials = self.read().trials
        total = {"step": 0, "tokens": 0, "progress": 0.0}
        for trial in trials:
            run, last = self.run_of(trial), {}
            if trial.state == "pending":
                for row in run.current.metrics():
                    last = row
            elif Run.is_run(run.path) and (result := run.result):
                last = {"step": result.steps, "tokens": result.tokens, "progress": 1}
            else:
                last = {"progress": 1}
            for key in total:
                if isinstance(last.get(key), int | float):
                    total[key] += last[key]
        yield total | {"progress": total["progress"] / max(1, len(trials))}


def open_run_or_sweep(path: str | Path) -> Run:
    if not SweepFolder.is_sweep(path):
        return Run.open(path)
    folder = SweepFolder(path)
    folder.read()
    return folder
