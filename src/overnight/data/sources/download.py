"""Remote files, whole or their first parts: fetched, checked, and kept, so that nothing is fetched twice."""

import io
import math
import re
import threading
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from overnight import files
from overnight.data.disk import locked, require_space, writing
from overnight.data.formats.kinds import PAGES, suffix_of
from overnight.data.formats.opened import check_file_signature
from overnight.data.sources import hub
from overnight.data.sources.answers import answer_path, short_hash
from overnight.data.sources.catalogue import without_gutenberg_wrapper
from overnight.data.sources.source import SourceFile
from overnight.data.sources.web import request, with_retries
from overnight.errors import OvernightError
from overnight.reporter import Reporter, Task

_AT_A_TIME = 4
_BLOCK_BYTES = 1 << 18


class Downloads:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._started: dict[SourceFile, _Download] = {}
        with writing(folder := files.home() / "downloads"):
            files.private_folder(folder)

    def fetch_ahead(self, needed: list[SourceFile]) -> None:
        """Check that all of these will fit, and start on the first few."""
        missing = [file for file in needed if not _place(file).exists()]
        if waiting := [file for file in missing if file not in self._started]:
            with writing(_place(waiting[0])):
                # The drafts that a killed command left are deleted to make room.
                left = (path for file in waiting for path in _draft(_place(file)).rglob("*.incomplete"))
                size = sum(file.size for file in waiting) - sum(path.stat().st_size for path in left)
                require_space(_place(waiting[0]).parent, size, "The download")
        for file in missing[:_AT_A_TIME]:
            if file not in self._started:
                self._started[file] = _Download(file, self._reporter)

    def fetch(self, file: SourceFile) -> Path:
        self.fetch_ahead([file])
        return self._started.pop(file).result() if file in self._started else _place(file)

    def open(self, file: SourceFile, *, in_part: bool) -> io.IOBase:
        # A small file takes no longer whole, and can then be checked.
        if in_part and file.size > 4 * _BLOCK_BYTES and not _place(file).exists():
            return _RangeReader(file, _blocks(_place(file)), self._reporter)
        return self.fetch(file).open("rb")

    def close(self) -> None:
        for download in self._started.values():
            download.cancelled = True


class _RangeReader(io.RawIOBase):
    """A remote file that fetches the blocks that are read, and keeps them in `folder`.

    Preparing goes over the start of the text several times. fsspec reads ranges too, but over HTTP it needs
    aiohttp, and would go around `with_retries` and the check for a login page.
    """

    def __init__(self, file: SourceFile, folder: Path, reporter: Reporter) -> None:
        self._file, self._folder, self._reporter = file, folder, reporter
        self._position = self._fetched_blocks = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._file.size)
        for number in range(start // _BLOCK_BYTES, math.ceil(end / _BLOCK_BYTES) if end > start else 0):
            if not (self._folder / str(number)).exists():
                self._fetch(number, math.ceil(end / _BLOCK_BYTES))
            with (self._folder / str(number)).open("rb") as block:
                block.seek(self._position - number * _BLOCK_BYTES)
                self._position += block.readinto(memoryview(buffer)[self._position - start : end - start])
        return self._position - start

    def _fetch(self, first: int, stop: int) -> None:
        # Each request costs a round trip, so a reader that has come far is served further ahead.
        stop = max(stop, first + min(self._fetched_blocks // 4, 32))
        stop = next(
            (number for number in range(first + 1, stop) if (self._folder / str(number)).exists()), stop
        )
        self._fetched_blocks += stop - first
        start, end = first * _BLOCK_BYTES, min(stop * _BLOCK_BYTES, self._file.size)
        data = with_retries(self._file.name, lambda: self._request(start, end), self._reporter)
        for number, offset in enumerate(range(0, len(data), _BLOCK_BYTES), first):
            with writing(self._folder / str(number)), files.publishing(self._folder / str(number)) as draft:
                draft.write_bytes(data[offset : offset + _BLOCK_BYTES])

    def _request(self, start: int, end: int) -> bytearray:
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
            raise EOFError("the server sent too little")
        return data[: end - start]


def _refuse_web_page(file: SourceFile, start: bytes) -> None:
    check_file_signature(file.name, start, may_be_markup=suffix_of(file.name) in (*PAGES, "xml"))


class _Download(threading.Thread):
    """A daemon thread that is never waited for at exit: nothing wakes the library from a rate limit's sleep."""

    def __init__(self, file: SourceFile, reporter: Reporter) -> None:
        super().__init__(daemon=True)
        self._file, self._path, self._reporter = file, _place(file), reporter
        self._answer = answer_path(file.url or "")
        self._progress = Task()
        self._error: Exception | None = None
        self.cancelled = False
        self.start()

    def result(self) -> Path:
        """Wait for the file. The caller draws the progress bar, so that it ends with a Ctrl-C."""
        name = self._path.name.partition("-")[2]
        try:
            with self._reporter.task(f"Downloading {name}", self._file.size or None, "bytes") as task:
                while self.is_alive():
                    task.update(self._progress.done, self._progress.note)
                    self.join(0.2)
        finally:
            self.cancelled = True
        if self._error:
            raise self._error
        return self._path

    def run(self) -> None:
        draft = _draft(self._path)
        self._progress.update(0, "waiting for another process")
        try:
            with writing(self._path), locked(self._path, Reporter()):
                if not self._path.exists():
                    files.remove(draft)
                    try:
                        arrived = with_retries(self._file.name, lambda: self._fetch(draft), self._reporter)
                        self._check(arrived)
                        files.publish(arrived, self._path)
                    finally:
                        files.remove(draft)
                    files.remove(_blocks(self._path))
        except Exception as error:
            self._error = error

    def _fetch(self, draft: Path) -> Path:
        self._update(0)
        if self._file.on_hub:
            return hub.download_file(self._file, draft, self._update)
        with request(self._file) as response, draft.open("wb") as output:
            for chunk in response.iter_bytes():
                output.write(chunk)
                self._update(output.tell())
        return draft

    def _update(self, done: float) -> None:
        # Xet reports from threads of its own, which an exception would not stop.
        if self.cancelled and threading.current_thread() is self:
            raise CancelledError
        self._progress.update(done)

    def _check(self, arrived: Path) -> None:
        """Check the SHA-256 too, which the library does not."""
        file = self._file
        try:
            with arrived.open("rb") as start:
                _refuse_web_page(file, start.read(512))
            if file.title:
                arrived.write_bytes(without_gutenberg_wrapper(arrived.read_bytes(), file.title, file.name))
            elif (file.size and arrived.stat().st_size != file.size) or (
                file.sha256 and files.file_sha256(arrived) != file.sha256
            ):
                raise OvernightError(
                    f"{file.name} arrived damaged: it does not have the expected size and SHA-256.",
                    "Run the command again to fetch it afresh.",
                )
        except OvernightError:
            self._answer.unlink(missing_ok=True)  # It may have described an error page.
            raise


def _place(file: SourceFile) -> Path:
    name = re.sub(r"[^\w.-]", "_", file.name.rpartition("/")[2])[-80:]
    origin = file.name if file.on_hub else f"{file.url} {file.version}"
    return files.home() / "downloads" / f"{short_hash(file.sha256 or origin)}-{name}"


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _blocks(path: Path) -> Path:
    return path.with_name(f"{path.name}.blocks")
