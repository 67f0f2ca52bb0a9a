"""A process that extracts one file after another, for `pool.py`.

Processes are needed because PDFium allows one thread, and so that a file that crashes a library, or takes
all the memory or time, costs only itself. Each line of input is a `Job`, and each gets a line in reply: null
once its entry is written, or the fault that kept it from that.
"""

import gc
import io
import json
import mmap
import os
import pkgutil
import re
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from overnight.data.extraction import faults
from overnight.data.extraction.faults import Unreadable
from overnight.data.extraction.store import Entry, Job, Mail, write_entry
from overnight.data.formats import notes
from overnight.data.formats.kinds import MBOX_SEPARATOR
from overnight.data.formats.opened import Opened

# Control characters, soft hyphens, zero-width spaces, halves of surrogate pairs, and fonts' private symbols.
_INVISIBLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u200b\u2060\ud800-\uf8ff\ufeff\ufffe\uffff]+")
_PRIVATE = re.compile("[\ue000-\uf8ff]")


def extract(job: Job, raw: BinaryIO) -> tuple[Entry, list[str]]:
    reader = pkgutil.resolve_name(f"{__package__}.{job.reader}")
    file = Opened(job.name, raw, job.encoding, as_markdown=job.as_markdown)
    try:
        if job.part:
            file.raw = _messages_from(raw, *job.part)
        if file.start().startswith(b"version https://git-lfs"):
            raise Unreadable(faults.DAMAGED, "a Git LFS pointer: run `git lfs pull`")
        senders: Counter[tuple[str, str]] = Counter()
        texts = []
        for each in reader(file):
            text = _visible(each.text if isinstance(each, Mail) else each, file)
            if isinstance(each, Mail):
                senders[each.address, each.name] += len(text)
                if job.senders and each.address not in job.senders and each.name not in job.senders:
                    file.note(notes.OTHER_SENDERS)
                    continue
            if text.strip():
                texts.append(text)
        is_on_purpose = file.findings.keys() & {notes.OTHER_SENDERS, notes.DISCARDED_MAIL}
        if not (texts or job.part or is_on_purpose):
            raise Unreadable(faults.EMPTY)
        shares = tuple((*sender, count) for sender, count in senders.items())
        return Entry(None, file.findings, senders=shares), texts
    except Unreadable as error:
        fault = error
    except MemoryError:
        fault = Unreadable(faults.TOO_LARGE, "it takes too much memory")
    except RecursionError:
        fault = Unreadable(faults.NESTED)
    except ImportError:
        raise
    except Exception as error:  # Each library has errors of its own for bytes that it cannot parse.
        fault = Unreadable(faults.DAMAGED, " ".join(str(error).split())[:80])
    return Entry(fault, {}), []


def _visible(text: str, file: Opened) -> str:
    visible = _INVISIBLE.sub("", text).replace("\xa0", " ")
    if len(visible) < len(text):
        count = len(_PRIVATE.findall(text))
        file.note(notes.SYMBOLS, count=count)
        faults.require_most(visible, count, faults.UNMAPPED)
    return visible


def _messages_from(raw: BinaryIO, start: int, end: int) -> BinaryIO:
    """Return the whole messages of a mailbox that begin between these offsets."""
    with mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as mailbox:
        first = MBOX_SEPARATOR.search(mailbox, start, end + 2000)
        start = 0 if not start else first.start() if first else end
        if start >= end:
            return io.BytesIO()
        following = MBOX_SEPARATOR.search(mailbox, end)
        end = following.start() if following else len(mailbox)
        faults.require_small(end - start)
        return io.BytesIO(mailbox[start:end])


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(resource.RLIMIT_DATA, (faults.MAX_MEMORY_BYTES, faults.MAX_MEMORY_BYTES))
    sys.setrecursionlimit(10_000)  # Old pages leave hundreds of elements open.
    gc.set_threshold(100_000)  # A page makes many small objects, and no cycles.
    for line in sys.stdin:
        job = Job(*json.loads(line))
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_PROF, faults.MAX_CPU_SECONDS)  # Its signal ends the process.
        reply: list[object] | None = None
        try:
            with Path(job.path).open("rb") as raw:
                extracted = extract(job, raw)
        except ImportError as error:
            reply = ["import", str(error)]
        except OSError as error:
            reply = ["read", error.strerror]
        else:
            try:
                write_entry(job, *extracted)
            except OSError as error:
                reply = ["write", error.errno, error.strerror]
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    _serve()
