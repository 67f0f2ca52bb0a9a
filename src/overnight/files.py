"""Where things are kept, and writing them so that they appear whole or not at all."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder of downloads and automatic caches."""
    chosen = os.environ.get("OVERNIGHT_HOME") or platformdirs.user_cache_dir("overnight")
    return Path(chosen).expanduser().absolute()


@contextmanager
def publishing(destination: Path) -> Iterator[Path]:
    """Yield a free path beside `destination`; the file or folder made there is then synced and renamed.

    A file replaces an existing one. A folder replaces only an empty one.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".{destination.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        publish(draft, destination)
    finally:
        remove(draft)


def publish(draft: Path, destination: Path) -> None:
    """Sync a finished file or folder to disk, then rename it."""
    for path in [*draft.rglob("*"), draft]:
        sync(path)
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


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
