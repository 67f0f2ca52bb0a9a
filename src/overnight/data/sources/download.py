"""Fetching files over HTTP: whole and checked, or only the parts that are read. Nothing is fetched twice."""

import hashlib
import io
import json
import math
import re
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

from overnight import files
from overnight.data.disk import locked, require_space, writing
from overnight.data.formats.kinds import suffix_of
from overnight.data.formats.opened import refuse_impostor
from overnight.data.sources.gutenberg import unwrap
from overnight.data.sources.source import SourceFile
from overnight.data.sources.web import Transient, request, with_retries
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.reporter import Reporter, Task

_AT_A_TIME = 4
_BLOCK_BYTES = 1 << 18


def remembered(question: str, ask: Callable[[], Any]) -> tuple[Any, bool]:
    """A server's answer, kept so that it is asked only once; and whether that was just now."""
    path = _answer(question)
    if is_fresh := not path.exists():
        answer = ask()
        with writing(path):
            files.write_text(path, json.dumps(answer))
    return json.loads(path.read_bytes()), is_fresh


def download(file: SourceFile, reporter: Reporter, stop: threading.Event | None = None) -> Path:
    """The whole file. It gets its name only once it has been checked."""
    path = _place(file)
    if path.exists():
        return path
    with writing(path), locked(path, reporter):
        if path.exists():
            return path
        partial = _partial(path)
        require_space(path.parent, file.size - _size(partial), file.name)
        with reporter.task(f"Downloading {path.name.partition('-')[2]}", file.size or None, "bytes") as task:
            _adopt_blocks(path, partial)
            with_retries(lambda: _continue(file, partial, task, stop), lambda: _size(partial))
        try:
            _check(file, partial)
        except OvernightError:
            partial.unlink()
            _answer(file.url or "").unlink(missing_ok=True)  # It may have described an error page.
            raise
        finally:
            files.remove(_blocks(path))
        files.publish(partial, path)
    return path


class Downloads:
    """Whole files, four at a time, in the background."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._stop = reporter, threading.Event()
        self._threads = ThreadPoolExecutor(_AT_A_TIME)
        self._started: dict[SourceFile, Future[Path]] = {}

    def fetch_ahead(self, needed: list[SourceFile]) -> None:
        """Checks that all of these will fit, and starts on the first few."""
        missing = [file for file in needed if not _place(file).exists()]
        if missing:
            with writing(_place(missing[0])):
                size = sum(file.size - _size(_partial(_place(file))) for file in missing)
                require_space(_place(missing[0]).parent, size, "The download")
        for file in missing[:_AT_A_TIME]:
            if file not in self._started:
                self._started[file] = self._threads.submit(download, file, self._reporter, self._stop)

    def open(self, file: SourceFile, *, in_part: bool) -> io.IOBase:
        # A small file takes no longer whole, and can then be checked.
        if in_part and file.size > 4 * _BLOCK_BYTES and not _place(file).exists():
            return _Parts(file)
        if file in self._started:
            return self._started[file].result().open("rb")
        return download(file, self._reporter).open("rb")

    def close(self) -> None:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)


class _Parts(io.RawIOBase):
    """A remote file that fetches the blocks that are read, and keeps them on disk."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._folder, self._position = file, _blocks(_place(file)), 0
        self._fetched_blocks = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._file.size)
        if end <= self._position:
            return 0
        numbers = range(self._position // _BLOCK_BYTES, (end - 1) // _BLOCK_BYTES + 1)
        for is_kept, run in groupby(numbers, lambda number: (self._folder / str(number)).exists()):
            if not is_kept:
                self._fetch(list(run))
        start = self._position
        for number in numbers:
            with (self._folder / str(number)).open("rb") as block:
                block.seek(self._position - number * _BLOCK_BYTES)
                self._position += block.readinto(memoryview(buffer)[self._position - start : end - start])
        return end - start

    def _fetch(self, numbers: list[int]) -> None:
        # Each request costs a round trip, so a reader that has come far is served further ahead.
        limit = min(
            numbers[0] + min(self._fetched_blocks // 4, 32), math.ceil(self._file.size / _BLOCK_BYTES)
        )
        while numbers[-1] + 1 < limit and not (self._folder / str(numbers[-1] + 1)).exists():
            numbers.append(numbers[-1] + 1)
        self._fetched_blocks += len(numbers)
        start, end = numbers[0] * _BLOCK_BYTES, min((numbers[-1] + 1) * _BLOCK_BYTES, self._file.size)

        def attempt() -> bytes:
            with request(self._file, f"{start}-{end - 1}") as response:
                # A server that ignores the range sends the file from its start.
                skipped, data = 0 if response.status_code == 206 else start, bytearray()
                for chunk in response.iter_bytes():
                    data += chunk[skipped:]
                    skipped = max(0, skipped - len(chunk))
                    if len(data) >= end - start:
                        break
            if not start:
                _refuse_web_page(self._file, bytes(data[:512]))
            if len(data) < end - start:
                raise Transient(f"{self._file.name} cannot be fetched: the server sent too little")
            return bytes(data[: end - start])

        data = with_retries(attempt)
        for index, number in enumerate(numbers):
            with writing(self._folder / str(number)), files.publishing(self._folder / str(number)) as draft:
                draft.write_bytes(data[index * _BLOCK_BYTES : (index + 1) * _BLOCK_BYTES])


def _continue(file: SourceFile, partial: Path, task: Task, stop: threading.Event | None) -> None:
    # Only a checksum or a commit can show that two tries fetched the same file.
    have = _size(partial) if file.sha256 or file.on_hub else 0
    if have and have >= file.size:
        return
    with (
        request(file, f"{have}-" if have else None) as response,
        partial.open("ab" if response.status_code == 206 else "wb") as output,
    ):
        for chunk in response.iter_bytes():
            if stop and stop.is_set():
                raise CancelledError
            output.write(chunk)
            task.update(output.tell())


def _adopt_blocks(path: Path, partial: Path) -> None:
    """Begin with what a trial has already fetched of the file's start."""
    if not partial.exists():
        with partial.open("wb") as output:
            number = 0
            while (block := _blocks(path) / str(number)).exists():
                output.write(block.read_bytes())
                number += 1


def _check(file: SourceFile, partial: Path) -> None:
    with partial.open("rb") as arrived:
        _refuse_web_page(file, arrived.read(512))
    if file.title:
        partial.write_bytes(unwrap(partial.read_bytes(), file.title, file.name))
    elif (file.size and _size(partial) != file.size) or (file.sha256 and file_sha256(partial) != file.sha256):
        raise OvernightError(
            f"{file.name} arrived damaged: it does not have the expected size and SHA-256.",
            "Run the command again to fetch it afresh.",
        )


def _refuse_web_page(file: SourceFile, start: bytes) -> None:
    refuse_impostor(file.name, start, may_be_markup=suffix_of(file.name) in ("html", "htm", "xhtml", "xml"))


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _answer(question: str) -> Path:
    return files.home() / "listings" / f"{_key(question)}.json"


def _place(file: SourceFile) -> Path:
    name = re.sub(r"[^\w.-]", "_", file.name.rpartition("/")[2])[-80:]
    origin = file.name if file.on_hub else f"{file.url} {file.version}"
    return files.home() / "downloads" / f"{_key(file.sha256 or origin)}-{name}"


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _blocks(path: Path) -> Path:
    return path.with_name(f"{path.name}.blocks")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
