"""This machine's notes on its rentals: whose run each is, and its ssh key. The labels outlive these notes."""

import hashlib
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import filelock

from overnight import files
from overnight.errors import OvernightError
from overnight.launch.vast.bill import LABEL_PATTERN
from overnight.launch.vast.client import Client, Instance, find_keys
from overnight.planning.rental import HOURS_PER_MONTH
from overnight.run import Run


@dataclass(frozen=True)
class OpenRental:
    instance: int
    label: str
    run: str | None
    """The run is None if the instance was rented from another machine."""
    state: str
    gpu: str | None
    price: float
    """In $/h, in this state."""


@dataclass(frozen=True)
class Rentals:
    """What `status` returns when it is given no run."""

    rentals: list[OpenRental]


def folder_of(label: str) -> Path:
    return files.home() / "rentals" / label


def add(label: str, run: Run) -> None:
    files.write_text(folder_of(label) / "run", str(run.path.absolute()))


def remove(label: str) -> None:
    files.remove(folder_of(label))


def ssh_key(label: str) -> tuple[Path, str]:
    """The private key's file, and the public key. Each rental has its own, made when first needed."""
    private = folder_of(label) / "key"
    public = private.with_suffix(".pub")
    if not (private.exists() and public.exists()):
        private.parent.mkdir(parents=True, exist_ok=True)
        private.unlink(missing_ok=True)
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", label, "-f", str(private)]
        try:
            subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise OvernightError(f"No ssh key could be made: {error}", "Install OpenSSH's client.") from None
    return private, public.read_text("utf-8").strip()


def lock_of(run: Run) -> filelock.FileLock:
    """Held by whoever is renting for this run, fetching it or destroying its instance."""
    name = hashlib.sha256(bytes(run.path.resolve())).hexdigest()[:16]
    (folder := files.home() / "rentals").mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / f".{name}.lock")


def open_rentals() -> Rentals:
    """Every instance with a label of ours. Someone who has no key and has never rented has none."""
    if not find_keys() and not any((files.home() / "rentals").glob("overnight-*")):
        return Rentals([])
    rentals = []
    for instance in Client().instances():
        if re.fullmatch(LABEL_PATTERN, label := instance.label or ""):
            note = folder_of(label) / "run"
            run = note.read_text("utf-8") if note.exists() else None
            state = instance.actual_status or "starting"
            rentals.append(OpenRental(instance.id, label, run, state, instance.gpu_name, _price(instance)))
    return Rentals(rentals)


def _price(instance: Instance) -> float:
    if instance.stopped and instance.disk_space and instance.storage_cost is not None:
        return instance.disk_space * instance.storage_cost / HOURS_PER_MONTH
    return instance.dph_total or 0.0
