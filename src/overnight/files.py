"""Where things are kept, and writing them so that they appear whole or not at all."""

import hashlib
import json
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from overnight.errors import OvernightError

_LOCK = "overnight.lock"
# Until this file is there, a free lock may be one that its owner is about to take.
_LOCK_TAKEN = "overnight.locked"
# Work that never had a lock counts as abandoned at this age.
_UNLOCKED_SECONDS = 3600
# Near the top of every report, so that one is known wherever it lies.
REPORT_MARK = b'<meta name="generator" content="overnight">'


def home() -> Path:
    """The folder of downloads and automatic caches."""
    chosen = os.environ.get("OVERNIGHT_HOME") or platformdirs.user_cache_dir("overnight")
    return Path(chosen).expanduser().absolute()


def private_folder(path: Path) -> Path:
    """Make a folder if need be, and close it to all but its owner. An earlier version may have left it open."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    make_private(path)
    return path


def make_private(path: Path) -> None:
    """Take away what the group and others may do with a file or folder."""
    with suppress(OSError):  # It may be another user's, or on a file system that has no modes.
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & ~0o077)


def escaped(name: str) -> str:
    """Return a file's name as valid Unicode: a byte that is not UTF-8 is spelled out, as in `caf\\xe9`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def require_utf8(path: Path) -> None:
    """Refuse a place for tokenizers or weights that their libraries cannot name."""
    if (shown := escaped(name := str(path.absolute()))) != name:
        raise OvernightError(
            f"The path {shown} is not UTF-8, and tokenizers and weights cannot be kept there.",
            "Choose another folder, or rename that one.",
        )


@contextmanager
def publishing(destination: Path, replace_folder: bool = False) -> Iterator[Path]:
    """Yield a free path in a hidden folder beside `destination`. What is made there is synced and renamed.

    A file replaces an existing one. A folder replaces only an empty one, unless `replace_folder` is set.
    What killed processes left beside `destination` is cleared first.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(destination)
    work = destination.with_name(f".{destination.name}.{uuid.uuid4().hex[:8]}.partial")
    work.mkdir()
    import filelock  # It is slow to import, and `--help` has no need of it.

    lock, draft, old = filelock.FileLock(work / _LOCK), work / "draft", work / "old"
    try:
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            lock.acquire()
            (work / _LOCK_TAKEN).touch()
        yield draft
        _sync_tree(draft)
        if replace_folder and destination.exists():
            destination.rename(old)
        _rename(draft, destination)
    finally:
        if old.exists() and not destination.exists():
            old.rename(destination)
        lock.release()
        shutil.rmtree(work, ignore_errors=True)


def _clear_abandoned(destination: Path) -> None:
    """Delete the work folders whose locks are free: the system frees a lock when its process dies."""
    import filelock

    for work in destination.parent.glob(f".*.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError.
            if (work / _LOCK_TAKEN).exists():
                with filelock.FileLock(work / _LOCK, timeout=0):
                    pass
                remove(work)
            elif (
                work.name.rsplit(".", 2)[0] == f".{destination.name}"
                and time.time() - work.stat().st_mtime > _UNLOCKED_SECONDS
            ):
                remove(work)


def publish(draft: Path, destination: Path) -> None:
    """Sync a finished file or folder to disk, then rename it."""
    _sync_tree(draft)
    _rename(draft, destination)


def _sync_tree(root: Path) -> None:
    for path in [*root.rglob("*"), root]:
        sync(path)


def _rename(draft: Path, destination: Path) -> None:
    if os.name == "nt" and draft.is_dir() and destination.is_dir():
        destination.rmdir()  # Windows renames nothing onto a folder, even an empty one.
    draft.replace(destination)
    sync(destination.parent)


def write_text(destination: Path, text: str) -> None:
    with publishing(destination) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def remove(path: Path) -> None:
    """Delete a file or folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_sha256(path: Path) -> str:
    """Return a checksum of a JSON file that ignores its layout."""
    return hashlib.sha256(json.dumps(json.loads(path.read_bytes()), sort_keys=True).encode()).hexdigest()


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
