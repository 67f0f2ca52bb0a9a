"""Where an export goes: it appears whole or not at all, and replaces only what the user asked it to."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from overnight import files
from overnight.errors import OvernightError
from overnight.export.edits import RECORD, Written, carry_over
from overnight.models.base import TOKENIZER_FILES
from overnight.reporter import Reporter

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
        known = {RECORD, *TOKENIZER_FILES, *Written.read(path / RECORD).checksums}
        exported = any(entry.name.endswith(("config.json", RECORD)) for entry in entries) and all(
            entry.is_file() and (entry.name in known or _EXPORTED_FILE.fullmatch(entry.name))
            for entry in entries
        )
        _check_replacing(path, exported, overwrite)


@contextmanager
def new_files(path: Path, beside: dict[Path, str], overwrite: bool, reporter: Reporter) -> Iterator[Path]:
    """Yield a draft of the file `path`. It appears together with the texts that go `beside` it."""
    record = path.with_name(f".{path.name}{RECORD}")
    with ExitStack() as stack:
        drafts = {each: stack.enter_context(files.publishing(each)) for each in (*beside, path)}
        for each, text in beside.items():
            drafts[each].write_text(text, encoding="utf-8", newline="\n")
        yield drafts[path]
        check_file(path, overwrite)  # Writing takes a while, and something may have come since.
        old, new = Written.read(record), Written.of({each.name: draft for each, draft in drafts.items()})
        # A GGUF file that has been moved here has no record, and is replaced as asked.
        present = [each for each in drafts if each.exists() and (each != path or path.name in old.checksums)]
        edited = [each for each in present if carry_over(each, drafts[each], old, new)]
    Written(old.checksums | new.checksums, old.texts | new.texts).save(record)
    _tell_of(edited, reporter)


@contextmanager
def new_folder(path: Path, overwrite: bool, reporter: Reporter) -> Iterator[Path]:
    with files.publishing(path, replace_folder=True) as draft:
        draft.mkdir()
        yield draft
        check_folder(path, overwrite)
        old, new = (
            Written.read(path / RECORD),
            Written.of({file.name: file for file in sorted(draft.iterdir())}),
        )
        present = [file for file in sorted(path.glob("*")) if file.name != RECORD]
        edited = [file for file in present if carry_over(file, draft / file.name, old, new)]
        new.save(draft / RECORD)
    _tell_of(edited, reporter)


def _tell_of(edited: list[Path], reporter: Reporter) -> None:
    if edited:
        reporter.info(f"Kept your edits to {', '.join(file.name for file in edited)}.")


def _check_replacing(path: Path, is_export: bool, overwrite: bool) -> None:
    if not is_export:
        raise OvernightError(
            f"{path} already holds something other than an export, which is never replaced.",
            "Choose another name.",
        )
    if not overwrite:
        raise OvernightError(f"{path} already exists.", "Choose another name, or add --overwrite.")
