"""The list of the runs that were made or trained with this `OVERNIGHT_HOME`, so that `clean` spares their caches.

It holds only paths. All else is read from the runs' own folders. A run that is moved drops out of it, so an
unfinished one also pins the caches that it could not make again by itself.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from overnight import files

_LOCK_WAIT_SECONDS = 600


def _folder() -> Path:
    return files.home() / "known-runs"


@contextmanager
def locked() -> Iterator[None]:
    """Keep runs from starting within this block."""
    with filelock.FileLock(files.private_folder(_folder()) / ".lock", timeout=_LOCK_WAIT_SECONDS):
        yield


def register(run: Path) -> None:
    name = os.fsencode(run.resolve())
    with suppress(OSError, NotImplementedError), locked():  # A run can train where the home is read-only.
        (_folder() / f"{hashlib.sha256(name).hexdigest()[:24]}.path").write_bytes(name)


def registered() -> list[Path]:
    """Return the paths, of which some may hold no run any more."""
    names = (entry.read_bytes() for entry in _folder().glob("*.path"))
    return [Path(os.fsdecode(name)) for name in names if name]


def pin(run: Path, caches: Sequence[str]) -> None:
    """Replace the run's pins. They go by its folder's inode, which a move keeps and a new run at its path lacks."""
    with suppress(OSError):
        entry = _folder() / f"{run.stat().st_ino}.pins"
        if caches:
            files.write_text(entry, "\0".join(map(files.escaped, caches)))
        else:
            entry.unlink()


def is_pinned(cache: Path) -> bool:
    for entry in _folder().glob("*.pins"):
        with suppress(FileNotFoundError):  # Its run has just finished.
            if any(Path(name).resolve() == cache for name in entry.read_text("utf-8").split("\0")):
                return True
    return False
