"""The sweep folder: `sweep.json`, which lists the trials, beside an ordinary run folder for each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overnight import files
from overnight.errors import OvernightError
from overnight.run import Run, read_record, record_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Trial:
    """One combination of the varied settings, with one seed."""

    name: str
    """Its run folder, inside the sweep's."""
    settings: dict[str, Any]
    seed: int
    problem: str | None = None
    """Why it diverged or was refused."""


@dataclass(frozen=True)
class SweepRecord:
    shared: dict[str, Any]
    """The settings that every trial has, by dotted key."""
    varied: list[str]
    trials: list[Trial]
    format: int = FORMAT_VERSION


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record_path = self.path / "sweep.json"
        self.table_path = self.path / "results.csv"

    @staticmethod
    def is_sweep(path: str | Path) -> bool:
        return Path(path, "sweep.json").expanduser().is_file()

    def read(self) -> SweepRecord:
        if not self.is_sweep(self.path):
            cause = "is not a sweep folder" if self.path.exists() else "does not exist"
            raise OvernightError(f"{self.path} {cause}.", "Give the --out folder of `overnight sweep`.")
        version = read_record(self.record_path, dict).get("format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise OvernightError(
                f"{self.path} is a sweep of format {version}; this overnight reads up to format {FORMAT_VERSION}.",
                "Upgrade overnight.",
            )
        record = read_record(self.record_path, SweepRecord)
        for trial in record.trials:
            if trial.name in ("", "..") or Path(trial.name).name != trial.name:
                raise OvernightError(f"{self.record_path} is damaged: {trial.name!r} is not a folder in it.")
        return record

    def write(self, record: SweepRecord) -> None:
        files.write_text(self.record_path, record_json(record))

    def run_of(self, trial: Trial) -> Run:
        return Run(self.path / trial.name)

    def runs(self) -> list[Run]:
        """Return the runs that have begun to train."""
        runs = map(self.run_of, self.read().trials)
        return [run for run in runs if Run.is_run(run.path) and run.plan is not None]
