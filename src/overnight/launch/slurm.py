"""A Slurm cluster whose nodes see the run folder, its text and this Python at the same paths."""

import dataclasses
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from overnight import files
from overnight.errors import OvernightError
from overnight.launch import STARTED_VARIABLE, places, sbatch
from overnight.launch.here import Here
from overnight.launch.place import LaunchRequest, Status, Unreachable, folder_status
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.overrides import revise

SCRIPT = "job.sbatch"
_ENDED = {"CANCELLED", "COMPLETED", "PREEMPTED"}
_BROKEN = {"BOOT_FAIL", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}


@dataclass(frozen=True)
class _Listing:
    state: str
    reason: str = ""

    @property
    def active(self) -> bool:
        return self.state not in {"", *_ENDED, *_BROKEN}


@dataclass(frozen=True)
class Slurm:
    job: int | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def named(cls, address: str) -> Self:
        return cls()

    def preview(self, request: LaunchRequest) -> str:
        return sbatch.script(request)

    def start(self, request: LaunchRequest) -> None:
        run, settings, script = request.run, request.settings, sbatch.script(request)
        if request.changes:
            revise(run, request.changes)
        for mark in (sbatch.FAILED, sbatch.IDLE):
            (run.path / mark).unlink(missing_ok=True)
        files.write_text(run.path / SCRIPT, script)
        try:
            # Variables such as SBATCH_PARTITION would overrule the script's own directives.
            reply = _call("sbatch", "--parsable", *sbatch.flags(request), SCRIPT, folder=run.path)
        except OvernightError:
            (run.path / SCRIPT).unlink()
            raise
        places.record(run, Slurm(int(reply.split()[-1].partition(";")[0])))
        if settings.slurm.gpus is None and settings.training.device != "cpu" and not settings.slurm.options:
            request.reporter.warn("The job asks for no GPU. slurm.gpus is the number for each node.")

    def status(self, run: Run) -> Status:
        name, listing = f"Slurm job {self.job}", self._listing(run)
        if listing.state == "RUNNING" or (not listing.active and run.in_use):
            return folder_status(run, name, "running")
        if listing.state == "COMPLETING":  # It may be on its way back into the queue.
            return folder_status(run, name, "running", "Slurm is ending the job.")
        failed = listing.state in _BROKEN or (run.path / sbatch.FAILED).exists()
        reason = f" ({listing.reason})" if listing.reason != "None" else ""
        note = f"Slurm says {listing.state}{reason}." if listing.active or listing.state in _BROKEN else ""
        return folder_status(
            run, name, "queued" if listing.active else "failed" if failed else "stopped", note
        )

    def stop(self, run: Run, reporter: Reporter) -> None:
        """A plain scancel would leave only seconds to save in. A job may requeue itself meanwhile."""
        told = ""
        while (listing := self._listing(run)).active:
            if listing.state not in (told, "COMPLETING"):
                how = ["--batch", f"--signal={sbatch.STOP_SIGNAL}"] if listing.state == "RUNNING" else []
                try:
                    _call("scancel", *how, str(self.job))
                except OvernightError:
                    if self._listing(run).state == listing.state:
                        raise
            told = listing.state
            time.sleep(1)
        Here().stop(run, reporter)

    def fetch(self, run: Run, reporter: Reporter) -> None:
        reporter.info(f"The job writes straight into {run.path}, so there is nothing to fetch.")

    def leave(self, run: Run, reporter: Reporter) -> None:
        pass

    def _listing(self, run: Run) -> _Listing:
        """Look the job up, but only if it runs in this folder: the folder may be a copy, and ids are used again."""
        if not shutil.which("squeue"):
            return _Listing("")
        try:
            reply = _call("squeue", "--noheader", "--states=all", f"--jobs={self.job}", "--format=%T|%r|%Z")
        except OvernightError as error:
            if "Invalid job id" not in error.cause:
                raise Unreachable(error.cause, "Try again once Slurm answers.") from None
            return _Listing("")
        fields = reply.removesuffix("\n").split("|", 2)
        return _Listing(*fields[:2]) if fields[2:] == [str(run.path.resolve())] else _Listing("")


def _call(program: str, *arguments: str, folder: Path | None = None) -> str:
    if not shutil.which(program):
        raise OvernightError(
            f"Slurm's {program} is not on this machine's PATH.",
            "Run this on the cluster's login node, or train on this machine with --on here.",
        )
    # A job inherits this environment. Its clock must not start before it leaves the queue, and the
    # user's own filters for squeue and scancel must not hide it.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name != STARTED_VARIABLE and not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    done = subprocess.run(
        [program, *arguments], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        raise OvernightError(
            f"{program} failed: {done.stderr.decode(errors='replace').strip()}",
            "Check the slurm.* settings against `sinfo`." if program == "sbatch" else "",
        )
    return os.fsdecode(done.stdout)
