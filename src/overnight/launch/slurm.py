"""A Slurm cluster whose nodes see the run folder, its text and this Python at the same paths."""

import dataclasses
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Self

from overnight import addresses, files
from overnight.data.sources.remote import private_download
from overnight.errors import OvernightError
from overnight.launch import STARTED_VARIABLE, places, sbatch
from overnight.launch.here import Here
from overnight.launch.place import (
    LaunchRequest,
    Status,
    Unreachable,
    folder_status,
    log_tail,
    settings_restored_on_failure,
)
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.overrides import apply_overrides

SCRIPT = "job.sbatch"
_ENDED = {"CANCELLED", "COMPLETED", "PREEMPTED"}
_BROKEN = {"BOOT_FAIL", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
_LOG_BYTES_SEARCHED = 1 << 18
_TOO_LITTLE_MEMORY = "Memory specification can not be satisfied"
_NO_SUCH_NODE = r"(?i)gres|node configuration is not available"
_ON_CPUS = "To train on CPUs instead: --set training.device=cpu"
# The first lines of what torchrun, Python and Slurm print when a rank has failed.
_OTHERS_OUTPUT = r"^\[?[EW]\d{3,4} |^\[rank\d|^Traceback |^srun: |^slurmstepd"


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
    cluster: str | None = dataclasses.field(default=None, compare=False)
    """The cluster that took the job, if `sbatch` was given a choice."""

    @classmethod
    def named(cls, address: str) -> Self:
        return cls()

    def preview(self, request: LaunchRequest) -> str:
        return sbatch.script(request)

    def start(self, request: LaunchRequest) -> None:
        run = request.run
        sbatch.flags(request)  # Bad settings are refused before anything changes.
        if shutil.which("sbatch"):
            _refuse_torch_without_cuda(request)
        with settings_restored_on_failure(run):
            if request.changes:
                apply_overrides(run, request.changes, request.reporter)
            _download_private_text(run, request.reporter)
            for mark in (sbatch.FAILED, sbatch.IDLE):
                (run.path / mark).unlink(missing_ok=True)
            reply = _submit(request)
        job, _, cluster = reply.split()[-1].partition(";")
        places.record(run, Slurm(int(job), cluster or None))

    def status(self, run: Run) -> Status:
        name, listing = f"Slurm job {self.job}", self._listing(run)
        if self.cluster:
            name += f" on {self.cluster}"
        if listing.state == "RUNNING" or (not listing.active and run.in_use):
            return folder_status(run, name, "running")
        if listing.state == "COMPLETING":  # It may be on its way back into the queue.
            return folder_status(run, name, "running", "Slurm is ending the job.")
        failed = listing.state in _BROKEN or (run.path / sbatch.FAILED).exists()
        reason = f" ({listing.reason})" if listing.reason != "None" else ""
        note = f"Slurm says {listing.state}{reason}." if listing.active or listing.state in _BROKEN else ""
        now = folder_status(
            run, name, "queued" if listing.active else "failed" if failed else "stopped", note
        )
        if now.state == "failed" and (error := _last_error(run)):
            return dataclasses.replace(now, log=error)
        return now

    def stop(self, run: Run, reporter: Reporter) -> None:
        """A plain scancel would leave only seconds to save in. A job may requeue itself meanwhile."""
        told = ""
        while (listing := self._listing(run)).active:
            if listing.state not in (told, "COMPLETING"):
                how = ["--batch", f"--signal={sbatch.STOP_SIGNAL}"] if listing.state == "RUNNING" else []
                try:
                    _call("scancel", *self._cluster_flags, *how, str(self.job))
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

    @property
    def _cluster_flags(self) -> list[str]:
        return [f"--clusters={self.cluster}"] if self.cluster else []

    def _listing(self, run: Run) -> _Listing:
        """Look the job up, but only if it runs in this folder: the folder may be a copy, and ids are used again."""
        if not shutil.which("squeue"):
            return _Listing("")
        try:
            flags = ["--noheader", "--states=all", f"--jobs={self.job}", "--format=%T|%r|%Z"]
            reply = _call("squeue", *self._cluster_flags, *flags)
        except OvernightError as error:
            if "Invalid job id" not in error.cause:
                raise Unreachable(error.cause, "Try again once Slurm answers.") from None
            return _Listing("")
        # Some versions print this heading in spite of --noheader.
        reply = reply.removeprefix(f"CLUSTER: {self.cluster}\n")
        fields = reply.removesuffix("\n").split("|", 2)
        return _Listing(*fields[:2]) if fields[2:] == [str(run.path.resolve())] else _Listing("")


def _refuse_torch_without_cuda(request: LaunchRequest) -> None:
    if sbatch.uses_gpus(request) and metadata.version("torch").endswith("+cpu"):
        raise OvernightError(
            "The job asks for a GPU, and this torch was built without CUDA, so it would fail as it left the queue.",
            f"Install a CUDA build: https://pytorch.org/get-started/locally/\n{_ON_CPUS}",
        )


def _submit(request: LaunchRequest, whole_memory: bool = False) -> str:
    path = request.run.path / SCRIPT
    files.write_text(path, sbatch.script(request, whole_memory))
    try:
        # Variables such as SBATCH_PARTITION would overrule the script's own directives.
        return _call("sbatch", "--parsable", *sbatch.flags(request, whole_memory), SCRIPT, folder=path.parent)
    except OvernightError as error:
        path.unlink()
        # Small nodes say this, and so does every node of a cluster that does not count its memory.
        if _TOO_LITTLE_MEMORY in error.cause and (usual := sbatch.memory(request)) and not whole_memory:
            request.reporter.info(f"No node has {usual} of memory, so the job asks for all of a node's.")
            return _submit(request, whole_memory=True)
        if sbatch.gpus(request) and re.search(_NO_SUCH_NODE, error.cause):
            raise OvernightError(
                error.cause,
                "Name a partition that has GPUs, with --set slurm.partition=NAME: `sinfo -o '%P %G'` lists them."
                f"\n{_ON_CPUS}",
            ) from None
        raise


def _last_error(run: Run) -> str:
    """Find the last job's own error and remedy, which torchrun buries under pages of its report."""
    job = log_tail(run, _LOG_BYTES_SEARCHED).rpartition(sbatch.STARTING)[2]
    errors = re.findall(rf"(?ms)^error: .*?(?=^error: |{_OTHERS_OUTPUT}|\Z)", job)
    return errors[0].strip() if errors else ""


def _download_private_text(run: Run, reporter: Reporter) -> None:
    """A job is given no credentials, so it finds the text behind them among the downloads."""
    names = []
    for settings in (each.settings for each in run.folders().values() if each.plan is None):
        names += [*settings.data.sources, *settings.data.valid, *(settings.training.replay or [])]
        names += [source for section in settings.later.values() for source in section.sources]
    for name in filter(addresses.is_private, dict.fromkeys(names)):
        private_download(name, reporter)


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
        if name not in (STARTED_VARIABLE, addresses.VARIABLE) and not name.startswith(("SQUEUE_", "SCANCEL_"))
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
