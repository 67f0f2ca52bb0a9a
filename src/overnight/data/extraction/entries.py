"""The extraction cache. An entry is a file of two lines of JSON: what became of a job, and its texts."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from overnight.data.extraction.faults import Reason, Unreadable
from overnight.data.formats.notes import Findings, Note


class Job(NamedTuple):
    name: str
    path: str
    reader: str
    encoding: str
    part: tuple[int, int] | None  # The offsets of a part of a large mailbox.
    entry: str  # Its path. A file that has changed overwrites its old entry.
    stamp: str  # The versions of the file and of the extractor.
    senders: tuple[str, ...] = ()  # Whose mail to take, if not everyone's.


class Mail(NamedTuple):
    """A reader of mail yields this in place of a bare text."""

    text: str
    address: str
    name: str


class Entry(NamedTuple):
    fault: Unreadable | None
    findings: Findings
    seconds: float = 0.0  # That one process took.
    text_bytes: int = 0  # With JSON's escapes.
    senders: tuple[tuple[str, str, int], ...] = ()  # Each address and name in the file, with its characters.


def write_entry(job: Job, entry: Entry, texts: list[str]) -> None:
    """Write an entry. It is not synced: one that a crash has cut short is known by its size, and made again."""
    body = json.dumps(texts, ensure_ascii=False).encode()
    fault = entry.fault and [entry.fault.reason, entry.fault.detail]
    head = json.dumps(
        [job.stamp, len(body), entry.seconds, fault, list(entry.findings.items()), entry.senders]
    )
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
            stamp, size, seconds, fault, findings, senders = json.loads(file.readline())
            if stamp != job.stamp or os.fstat(file.fileno()).st_size != file.tell() + size:
                return None
    except (OSError, ValueError, TypeError):
        return None
    findings = {Note(*note): (count, example) for note, (count, example) in findings}
    return Entry(
        fault and Unreadable(Reason(*fault[0]), fault[1]), findings, seconds, size, tuple(map(tuple, senders))
    )


def read_texts(job: Job) -> list[str] | None:
    try:
        return json.loads(Path(job.entry).read_bytes().partition(b"\n")[2])
    except (OSError, ValueError):
        return None
