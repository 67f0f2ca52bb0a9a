"""The folder of extracted text: private to its owner, and kept only while a token cache of that text exists."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from overnight import files
from overnight.data.disk import writing
from overnight.data.layout import is_cache
from overnight.errors import OvernightError

# Text that no cache has claimed may be for one that is being made, or whose making will be resumed.
_UNCLAIMED_SECONDS = 24 * 3600
_CLAIM = ".claim"


def folder() -> Path:
    return files.home() / "extracted"


def create() -> Path:
    with writing(path := folder()):
        path.mkdir(mode=0o700, exist_ok=True)
        path.chmod(0o700)  # Earlier versions made it readable by all.
    return path


def write(name: str, text: str) -> Path:
    files.write_text(path := create() / name, text)
    path.chmod(0o600)
    return path


def entry_name(file_name: str, *reading: object) -> str:
    """Name the entry of one reading of a file. All of a file's entries begin alike."""
    return f"{_key(file_name)}-{_key(reading)}"


def keep_for(cache: Path, file_names: Iterable[str]) -> None:
    """Keep the text of these documents for as long as `cache` exists, and delete what has outlived its caches."""
    if not folder().is_dir():
        return
    with suppress(OSError, OvernightError):  # A cache can be used where nothing can be written.
        if keys := sorted(map(_key, file_names)):
            write(f"{_key(str(cache))}{_CLAIM}", json.dumps([str(cache), keys]))
        _delete_unused()


def _delete_unused() -> None:
    kept: set[str] = set()
    released: set[str] = set()
    for claim in folder().glob(f"*{_CLAIM}"):
        with suppress(FileNotFoundError, ValueError):
            cache, keys = json.loads(claim.read_bytes())
            if is_cache(cache):
                kept.update(keys, [claim.name])
            else:
                released.update(keys, [claim.name])
    oldest = time.time() - _UNCLAIMED_SECONDS
    for entry in list(os.scandir(folder())):
        if (key := entry.name.partition("-")[0]) not in kept:
            with suppress(FileNotFoundError):
                if key in released or entry.stat().st_mtime < oldest:
                    files.remove(Path(entry.path))


def _key(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
