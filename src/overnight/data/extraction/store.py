"""The cache of extracted text: private to its owner, and kept only while a token cache of that text exists.

An entry is a file of two lines of JSON: what became of a job, and its texts.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from overnight import files
from overnight.data.disk import writing
from overnight.data.extraction.faults import Reason, Unreadable
from overnight.data.formats.notes import Findings, Note
from overnight.data.layout import is_cache
from overnight.errors import OvernightError

# Text that no cache has claimed may be for one that is being made, or whose making will be resumed.
_UNCLAIMED_SECONDS = 24 * 3600
_CLAIM = ".claim"
_ENTRY = re.compile(r"([0-9a-f]{24})-[0-9a-f]{24}(\.\d+\.partial)?")


class Job(NamedTuple):
    name: str
    path: str
    reader: str
    encoding: str
    part: tuple[int, int] | None  # The offsets of a part of a large mailbox.
    entry: str  # Its path. A file that has changed overwrites its old entry.
    stamp: str  # The versions of the file and of the extractor.
    senders: tuple[str, ...] = ()  # Whose mail to take, if not everyone's.
    as_markdown: bool = False


class Mail(NamedTuple):
    """A reader of mail yields this in place of a bare text."""

    text: str
    address: str
    name: str


class Entry(NamedTuple):
    fault: Unreadable | None
    findings: Findings
    text_bytes: int = 0  # With JSON's escapes.
    senders: tuple[tuple[str, str, int], ...] = ()  # Each address and name in the file, with its characters.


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


def write_entry(job: Job, entry: Entry, texts: list[str]) -> None:
    """Write an entry. It is not synced: one that a crash has cut short is known by its size, and made again."""
    body = json.dumps(texts, ensure_ascii=False).encode()
    fault = entry.fault and [entry.fault.reason, entry.fault.detail]
    head = json.dumps([job.stamp, len(body), fault, list(entry.findings.items()), entry.senders])
    draft = Path(f"{job.entry}.{os.getpid()}.partial")
    try:
        draft.write_bytes(head.encode() + b"\n" + body)
        draft.replace(job.entry)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def read_entry(job: Job) -> Entry | None:
    """Return the job's entry, unless it is missing, out of date or cut short."""
    try:
        with open(job.entry, "rb") as file:  # noqa: PTH123
            stamp, size, fault, findings, senders = json.loads(file.readline())
            if stamp != job.stamp or os.fstat(file.fileno()).st_size != file.tell() + size:
                return None
    except (OSError, ValueError, TypeError):
        return None
    findings = {Note(*note): (count, example) for note, (count, example) in findings}
    return Entry(
        fault and Unreadable(Reason(*fault[0]), fault[1]), findings, size, tuple(map(tuple, senders))
    )


def read_texts(job: Job) -> list[str] | None:
    try:
        return json.loads(Path(job.entry).read_bytes().partition(b"\n")[2])
    except (OSError, ValueError):
        return None


def keep_for(cache: Path, file_names: Iterable[str]) -> None:
    """Keep the text of these documents for as long as `cache` exists, and delete what has outlived its caches."""
    if not folder().is_dir():
        return
    with suppress(OSError, OvernightError):  # A cache can be used where nothing can be written.
        if keys := sorted(map(_key, file_names)):
            write(f"{_key(str(cache))}{_CLAIM}", json.dumps([str(cache), keys]))
        _delete_unused()


def files_of(cache: Path, file_names: Iterable[str], shared: bool) -> list[Path]:
    """Return the entries of a cache's documents, then its claims. Only with `shared`, those of other caches too."""
    top, keys, others, claims = files.home().resolve() / folder().name, set(map(_key, file_names)), set(), []
    for claim in top.glob(f"*{_CLAIM}"):
        with suppress(OSError, ValueError, TypeError):
            owner, claimed = json.loads(claim.read_bytes())
            if Path(owner).resolve() == cache:
                keys.update(claimed)
                claims.append(claim)
            elif not shared and is_cache(owner):
                others.update(claimed)
    keys -= others
    entries = (path for path in top.glob("*-*") if (name := _ENTRY.fullmatch(path.name)) and name[1] in keys)
    return [*entries, *claims]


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
