"""Where an export goes: it appears whole or not at all, and replaces only what the user asked it to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from overnight import files
from overnight.errors import OvernightError
from overnight.models.base import TOKENIZER_FILES

_EXPORTED_FILE = re.compile(
    r"README\.md|(adapter_|generation_)?config\.json|(adapter_)?model[\w-]*\.safetensors(\.index\.json)?"
)


def check_file(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise OvernightError(f"{path} is a folder.", f"Name a file, such as {path / 'model.gguf'}.")
    if path.exists():
        with path.open("rb") as file:
            _check_replacing(path, file.read(4) in (b"GGUF", b""), overwrite)


def check_folder(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise OvernightError(f"{path} is a file.", "Name a new or empty folder.")
    # A folder appears by being renamed into place, which would leave a shell in one that is deleted.
    if path == Path.cwd() or path.is_mount():
        raise OvernightError(
            f"{path} is the current folder or a mount point, and an export takes its folder's place.",
            f"Name one inside it, such as {path / 'model'}.",
        )
    if path.exists() and (entries := list(path.iterdir())):
        exported = any(entry.name.endswith("config.json") for entry in entries) and all(
            entry.is_file() and (entry.name in TOKENIZER_FILES or _EXPORTED_FILE.fullmatch(entry.name))
            for entry in entries
        )
        _check_replacing(path, exported, overwrite)


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Path]:
    with files.publishing(path) as draft:
        yield draft
        check_file(path, overwrite)  # Writing takes a while, and something may have come since.


@contextmanager
def new_folder(path: Path, overwrite: bool) -> Iterator[Path]:
    with files.publishing(path, replace_folder=True) as draft:
        draft.mkdir()
        yield draft
        check_folder(path, overwrite)


def _check_replacing(path: Path, is_export: bool, overwrite: bool) -> None:
    if not is_export:
        raise OvernightError(
            f"{path} already holds something other than an export, which is never replaced.",
            "Choose another name.",
        )
    if not overwrite:
        raise OvernightError(f"{path} already exists.", "Choose another name, or add --overwrite.")
