"""Room on the disk, and taking turns at it."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.units import format_bytes

_MAKE_ROOM = "Free some space, or point --out or OVERNIGHT_HOME at a larger disk. Finished work is kept."


def require_space(folder: Path, needed: int, subject: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise OvernightError(
            f"{subject} needs about {format_bytes(needed)} in {folder}, which has {format_bytes(free)} free.",
            _MAKE_ROOM,
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explains a failure to write at `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise OvernightError(
            f"{error.filename or path} cannot be written: {error.strerror or error}.",
            _MAKE_ROOM if is_full else "Check the folder and its permissions.",
        ) from None


@contextmanager
def locked(path: Path, reporter: Reporter) -> Iterator[None]:
    """One process at a time makes `path`."""
    import filelock

    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        with reporter.task(f"Waiting for another process that is making {path.name}"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
