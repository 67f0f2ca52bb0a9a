"""This machine, where a run trains in the foreground of the command that started it."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, Self

import psutil

from overnight.errors import OvernightError
from overnight.launch.place import LaunchRequest, Status, folder_status
from overnight.reporter import Reporter
from overnight.run import Run


@dataclass(frozen=True)
class Here:
    @classmethod
    def named(cls, address: str) -> Self:
        return cls()

    def preview(self, request: LaunchRequest) -> NoReturn:
        raise OvernightError(
            "--dry-run shows what --on would do, and this run would train here.",
            "Give --on, or see `overnight plan`.",
        )

    def start(self, request: LaunchRequest) -> None:
        """There is nothing to arrange: the caller trains."""

    def status(self, run: Run) -> Status:
        # What holds a finished run is `analyze`.
        return folder_status(run, "here", "running" if run.in_use and not run.finished else "stopped")

    def stop(self, run: Run, reporter: Reporter) -> None:
        if not run.in_use or run.finished:
            return
        with suppress(psutil.NoSuchProcess):
            trainer = _trainer(run)
            trainer.terminate()
            while run.in_use and trainer.is_running():
                time.sleep(0.1)

    def fetch(self, run: Run, reporter: Reporter) -> None:
        reporter.info(f"{run.path} is here, so there is nothing to fetch.")

    def leave(self, run: Run, reporter: Reporter) -> None:
        pass


def _trainer(run: Run) -> psutil.Process:
    """The oldest process that has the lock open. A recorded process id could by now be another's."""
    lock, holders = str(run.lock_path.resolve()), []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and any(file.path == lock for file in process.open_files()):
                holders.append(process)
    if not holders:
        raise OvernightError(
            f"{run.path} is being trained from another machine or account.", "Stop it from there."
        )
    return min(holders, key=psutil.Process.create_time)
