"""Extraction on every core, ahead of the reader, and only once for a file that has not changed."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from overnight import files
from overnight.data import extraction
from overnight.data.disk import writing
from overnight.data.extraction import faults, store
from overnight.data.extraction.faults import Unreadable
from overnight.data.extraction.store import Entry, Job, read_entry, read_texts
from overnight.data.formats.kinds import EXTRACTORS, MAIL, is_compressed
from overnight.errors import OvernightError

MAILBOX_PART_BYTES = 1 << 22
# Results wait on disk, so the others can go far ahead of a process that has met a long book.
_JOBS_AHEAD_PER_PROCESS = 64


def jobs_for(
    name: str,
    path: str,
    size: int,
    version: str,
    kind: str,
    encoding: str,
    senders: Sequence[str],
    as_markdown: bool,
) -> list[Job]:
    """Return a file's one job, or the several of a large mailbox."""
    extractor, parts = EXTRACTORS[kind], list[tuple[int, int] | None]([None])
    if kind == "mbox" and size > MAILBOX_PART_BYTES and not is_compressed(name):
        parts = [(start, start + MAILBOX_PART_BYTES) for start in range(0, size, MAILBOX_PART_BYTES)]
    encoding = "utf-8" if extractor.is_binary else encoding
    senders = tuple(senders) if kind in MAIL else ()
    folder, stamp = store.folder(), f"{size} {version} {extraction.version()}"
    keys = (store.entry_name(name, path, encoding, part, senders, as_markdown) for part in parts)
    return [
        Job(
            name,
            path,
            extractor.reader,
            encoding,
            part,
            f"{folder}{os.sep}{key}",
            stamp,
            senders,
            as_markdown,
        )
        for part, key in zip(parts, keys, strict=True)
    ]


class Pool:
    """Each thread drives one worker process, which it starts when it first meets a job with no entry.

    `multiprocessing` would either fork a process that has threads, or run the user's script again. In loky's pool,
    a file that crashes one process fails all jobs that are waiting, and nothing says which file it was.
    """

    def __init__(self, count: int) -> None:
        self._threads, self._ahead = ThreadPoolExecutor(count), count * _JOBS_AHEAD_PER_PROCESS
        self._own, self._lock = threading.local(), threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._closed = False
        self._expected: list[Job] = []
        self._places: dict[Job, int] = {}
        self._started: dict[int, Future[Entry]] = {}
        self._next = 0  # The place after the one that was last asked for.
        self._failed: dict[Job, Entry] = {}  # Faults that may not last, and so have no entry.

    def expect(self, jobs: list[Job]) -> None:
        """Say in which order jobs will be asked for."""
        for job in jobs:
            if self._places.setdefault(job, len(self._expected)) == len(self._expected):
                self._expected.append(job)

    def entry(self, job: Job) -> Entry:
        self.expect([job])
        place = self._places[job]
        if place != self._next:
            self._cancel_waiting()
        last = min(place + self._ahead, len(self._expected) - 1)
        is_in_step = place in self._started and place == self._next and last - 1 in self._started
        for at in range(last if is_in_step else place, last + 1):
            if at not in self._started:
                self._started[at] = self._threads.submit(self._run, self._expected[at])
        self._next = place + 1
        return self._started.pop(place).result()

    def entries(self, jobs: list[Job]) -> list[Entry]:
        """Return these jobs' entries, out of turn."""
        self._cancel_waiting()
        return list(self._threads.map(self._run, jobs))

    def texts(self, job: Job) -> list[str]:
        """Return the texts of a job whose entry has no fault."""
        if (texts := read_texts(job)) is None:  # The entry was deleted or damaged.
            files.remove(Path(job.entry))
            self._threads.submit(self._run, job).result()
            texts = read_texts(job)
        if texts is None:
            raise OvernightError(f"{job.entry} cannot be read.", "Check its disk, and run the command again.")
        return texts

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._processes:
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            with suppress(OSError), process:
                pass

    def _cancel_waiting(self) -> None:
        self._started = {at: future for at, future in self._started.items() if not future.cancel()}

    def _run(self, job: Job) -> Entry:
        if entry := self._failed.get(job) or read_entry(job):
            return entry
        process = self._process(job)
        assert process.stdin and process.stdout
        with suppress(OSError):
            process.stdin.write(json.dumps(job).encode() + b"\n")
            process.stdin.flush()
        if not (line := process.stdout.readline()):
            self._own.process = None
            fault = Unreadable(faults.DAMAGED, "its reader crashed or ran out of memory")
            if -process.wait() == getattr(signal, "SIGPROF", None):
                fault = Unreadable(faults.TOO_LARGE, f"it takes over {faults.MAX_CPU_SECONDS} s")
        else:
            match json.loads(line):
                case ["import", problem]:
                    raise OvernightError(
                        f"The `documents` extra does not work: {problem}.", extraction.install_advice()
                    )
                case ["write", number, problem]:
                    with writing(Path(job.entry)):
                        raise OSError(number, problem)
                case ["read", problem]:
                    fault = Unreadable(faults.DAMAGED, problem)
                case _:
                    return read_entry(job) or Entry(None, {})
        return self._failed.setdefault(job, Entry(fault, {}))

    def _process(self, job: Job) -> subprocess.Popen[bytes]:
        if not getattr(self._own, "process", None):
            store.create()
            with self._lock:
                if self._closed:
                    raise CancelledError
                self._own.process = subprocess.Popen(
                    [sys.executable, "-P", "-m", f"{__package__}.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(str(each) for each in sys.path if each)},
                    umask=0o077,
                    start_new_session=True,  # The terminal's signals are for this process, which ends the other.
                )
                self._processes.append(self._own.process)
        return self._own.process
