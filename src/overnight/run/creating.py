"""Make a run's folder so that a kill on the way leaves either a run, or what the same command may clear."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from overnight import files
from overnight.errors import OvernightError

# This is locked while the folder is made. If it is there and free, what lies beside it is a killed command's.
MARK = ".creating"
_MADE_FIRST = ("config.yaml", "base", "base.json")
_DRAFT = re.compile(r"\.(config\.yaml|run\.json|base\.json)\.[0-9a-f]{8}\.partial")


@contextmanager
def creating(path: Path, stages: Sequence[str]) -> Iterator[None]:
    """Hold an empty folder, in which the block writes `run.json` last. If the block fails, its work is undone."""
    files.require_utf8(path)
    _leftovers(path, stages)  # Refuse before anything is written.
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / MARK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise OvernightError(f"Another process is making {path}.", "Choose another --out.") from None
    with ExitStack() as undo:
        undo.callback(_remove_if_empty, path)
        undo.callback((path / MARK).unlink, missing_ok=True)
        undo.callback(lock.release)
        for leftover in _leftovers(path, stages):
            files.remove(leftover)
        try:
            yield
        except BaseException:
            discard(path, stages)
            raise


def _leftovers(path: Path, stages: Sequence[str]) -> list[Path]:
    """Return what a killed command left here. A folder that holds anything else is refused."""
    made_first = (*_MADE_FIRST, *stages) if (path / MARK).exists() else ()

    def is_ours(entry: Path) -> bool:
        is_empty_config = entry.name == "config.yaml" and entry.is_file() and not entry.stat().st_size
        return entry.name in made_first or is_empty_config or bool(_DRAFT.fullmatch(entry.name))

    entries = [entry for entry in path.glob("*") if entry.name != MARK]
    if path.is_file() or not all(map(is_ours, entries)):
        raise OvernightError(f"{path} already holds something else.", "Choose a new or empty --out folder.")
    return entries


def discard(path: Path, stages: Sequence[str]) -> None:
    """Undo `creating`. The folder goes too, if that empties it."""
    for name in ("tokenizer.json", ".lock"):
        (path / name).unlink(missing_ok=True)
    (path / MARK).touch()
    for name in ("run.json", *stages, *reversed(_MADE_FIRST)):
        files.remove(path / name)
    with suppress(OSError):  # On Windows, `creating` may still hold it.
        (path / MARK).unlink()
    _remove_if_empty(path)


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()
