"""Checks of free space, errors in writing, and file locks."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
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
    """Explain a failure to write at `path`."""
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
    """Hold a lock, so that one process at a time makes `path`."""
    import filelock

    lock_path = path.with_name(f".{path.name}.lock")
    lock = filelock.FileLock(lock_path)
    with ExitStack() as waiting:
        for tries in count():
            lock_path.touch()
            with suppress(filelock.Timeout, FileNotFoundError):
                before = lock_path.stat()
                lock.acquire(timeout=0)
                # Its last holder deletes the file, and a lock on a deleted file keeps no one out.
                if os.path.samestat(before, lock_path.stat()):
                    break
            lock.release()
            if not tries:
                waiting.enter_context(
                    reporter.task(f"Waiting for another process that is making {path.name}")
                )
            time.sleep(0.1)
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes no open file.
            lock_path.unlink()
        lock.release()
