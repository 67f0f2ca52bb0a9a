"""The host's end of `Workspace`. Run in the workspace, it takes one request in JSON and prints one reply."""

import dataclasses
import json
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from overnight import files
from overnight.comparison.folder import open_run_or_sweep
from overnight.config import load_settings
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.launch import STARTED_VARIABLE
from overnight.launch.here import Here
from overnight.launch.place import LOG, State, folder_status, run_files
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.loggers import check_loggers

_ENDED, _PID = Path("ended").absolute(), Path("supervisor.pid")
_OUTBOX = Path("outbox")


def start(
    run: Run,
    procs: int | None,
    changes: dict[str, Any],
    spent: float,
    stop_after: float | None,
    secrets: dict[str, str],
) -> None:
    if _state(run) == "running":
        raise OvernightError("The run is already training.", "Wait for it to end, or `overnight stop` it.")
    os.environ.update(secrets)
    check_loggers(load_settings(run.config_path, changes))
    if changes:
        from overnight.setup.overrides import apply_overrides

        apply_overrides(run, changes)
    _ENDED.unlink(missing_ok=True)
    training = [sys.executable, "-m", "overnight", "resume", str(run.path)]
    training += [f"--procs={procs}"] if procs else []
    alarm = 0 if stop_after is None else max(1, math.ceil(stop_after))
    with (run.path / LOG).open("ab") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("supervisor.py"), _ENDED, str(alarm), *training],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {STARTED_VARIABLE: str(time.time() - spent)},
            start_new_session=True,
        )
    files.write_text(_PID, str(supervisor.pid))


def status(run: Run) -> dict[str, Any]:
    return dataclasses.asdict(folder_status(run, "", _state(run)))


def stop(run: Run, patience: float) -> None:
    """A trainer that hangs would keep the machine busy, or billed, so it is killed after `patience` seconds."""
    if supervisor := _supervisor():
        deadline = time.monotonic() + patience
        with suppress(psutil.NoSuchProcess):
            supervisor.terminate()
        while _supervisor():
            if time.monotonic() > deadline:
                with suppress(psutil.NoSuchProcess):
                    # Workers before their launcher, or they could no longer be found.
                    for process in reversed(supervisor.children(recursive=True)):
                        process.kill()
            time.sleep(0.1)
    Here().stop(run, Reporter())  # The trainer may have outlived its supervisor.
    if not _ENDED.exists():
        files.write_text(_ENDED, "stopped")


def snapshot(run: Run, checkpoints: bool) -> list[dict[str, Any]]:
    """Put the run's files in the outbox, each named by its checksum, where training cannot change them."""
    Path("fetching").touch()
    files.remove(_OUTBOX)
    _OUTBOX.mkdir()
    held, gone = {}, set()
    folders = ["", *(f"{stage.path.name}/" for stage in run.stages)]
    left_out = () if checkpoints else tuple(f"{folder}checkpoints/" for folder in folders)
    # The manifest first: if it says that the run is finished, all that follows is final.
    for number, name in enumerate(reversed(run_files(run))):
        if not name.startswith(left_out):
            try:
                held[name] = _hold(run.path / name, _OUTBOX / str(number))
            except FileNotFoundError:
                gone.add(Path(name).parent)  # A checkpoint that has just been pruned.
    listing = []
    for name, path in held.items():
        if Path(name).parent not in gone - {Path()}:
            listing.append({"name": name, "size": path.stat().st_size, "sha256": file_sha256(path)})
            path.replace(_OUTBOX / str(listing[-1]["sha256"]))
    return listing


def _hold(path: Path, place: Path) -> Path:
    """Weights are replaced but never rewritten, so a link will do, where the disk has links."""
    if path.suffix == ".safetensors":
        with suppress(OSError):
            place.hardlink_to(path.resolve())
            return place
    return shutil.copyfile(path, place)


def _state(run: Run) -> State:
    if _ENDED.exists():
        return "stopped" if _ENDED.read_text() in ("finished", "stopped") else "failed"
    return "running" if _supervisor() or run.in_use else "stopped"


def _supervisor() -> psutil.Process | None:
    """After a reboot, its id may be another process's."""
    with suppress(FileNotFoundError, psutil.Error):
        process = psutil.Process(int(_PID.read_text()))
        if str(_ENDED) in process.cmdline():
            return process
    return None


if __name__ == "__main__":
    verbs: dict[str, Any] = {verb.__name__: verb for verb in (start, status, stop, snapshot)}
    try:
        print(
            json.dumps(verbs[sys.argv[1]](open_run_or_sweep(Path("run").absolute()), **json.load(sys.stdin)))
        )
    except (OvernightError, OSError) as error:
        sys.exit(str(error))
