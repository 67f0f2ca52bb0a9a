"""Whole remote files: fetched in the background, checked, and kept, so that none is fetched twice."""

import io
import re
import threading
from concurrent.futures import CancelledError
from pathlib import Path

from overnight import files
from overnight.data.disk import locked, require_space, writing
from overnight.data.sources import hub
from overnight.data.sources.answers import answer_path, short_hash
from overnight.data.sources.gutenberg import unwrap
from overnight.data.sources.ranges import BLOCK_BYTES, RangeReader, refuse_web_page
from overnight.data.sources.source import SourceFile
from overnight.data.sources.web import request, with_retries
from overnight.errors import OvernightError
from overnight.reporter import Reporter, Task

_AT_A_TIME = 4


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
        if in_part and file.size > 4 * BLOCK_BYTES and not _place(file).exists():
            return RangeReader(file, _blocks(_place(file)), self._reporter)
        return self.fetch(file).open("rb")

    def close(self) -> None:
        for download in self._started.values():
            download.cancelled = True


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
                refuse_web_page(file, start.read(512))
            if file.title:
                arrived.write_bytes(unwrap(arrived.read_bytes(), file.title, file.name))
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
