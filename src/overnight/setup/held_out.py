"""A run's own copy of its validation text, which outlasts its caches and is as private as they are."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from overnight import files
from overnight.data.cache import TokenCache, read_validation
from overnight.data.disk import writing
from overnight.run import Run, TextRecord


def keep_validation(run: Run, caches: Sequence[TokenCache]) -> None:
    """Copy each cache's validation text, unless the run has a sound copy."""
    for cache in caches:
        stored = cache.manifest.held_out
        if stored.size and not _is_sound(path := _path(run, stored.sha256), stored.sha256):
            with writing(path):
                files.private_folder(path.parent)
                with files.publishing(path) as draft:
                    shutil.copyfile(cache.validation_path, draft)
                    files.make_private(draft)


def kept_validation(run: Run, record: TextRecord) -> list[str]:
    """Return the validation text of one of a run's caches. A run that has lost its copy has none."""
    if (checksum := record.validation_sha256) and _is_sound(path := _path(run, checksum), checksum):
        return list(read_validation(path))
    return []


def _path(run: Run, checksum: str) -> Path:
    # A record may come from a stranger, so its checksum cannot lead out of the folder.
    return run.held_out_path / f"{''.join(filter(str.isalnum, checksum[:16]))}.jsonl"


def _is_sound(path: Path, checksum: str) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and files.file_sha256(path) == checksum
