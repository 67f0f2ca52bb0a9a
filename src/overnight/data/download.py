"""Fetching files over HTTP: whole and checked, or only the parts that are read. Nothing is fetched twice."""

import hashlib
import io
import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from overnight import files
from overnight.data.cache import file_sha256
from overnight.data.disk import locked, require_space, writing
from overnight.data.formats.kinds import kind_of
from overnight.data.formats.opened import refuse_impostor
from overnight.data.gutenberg import unwrap
from overnight.data.source import SourceFile
from overnight.errors import OvernightError
from overnight.reporter import Reporter, Task

if TYPE_CHECKING:
    import httpx

Result = TypeVar("Result")

LOG_IN = "If it needs a login, accept its terms on its page, then run `hf auth login` or set HF_TOKEN."
RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
_AT_A_TIME = 4
_BLOCK_BYTES = 1 << 18


class Transient(OvernightError):
    """A failure that another try may get past."""

    wait = 0.0


def with_retries(attempt: Callable[[], Result], progress: Callable[[], int] = int) -> Result:
    """Tries that get further than any before them do not count."""
    failures, furthest = 0, progress()
    while True:
        try:
            return attempt()
        except Transient as error:
            if progress() > furthest:
                failures, furthest = 0, progress()
            if failures == len(RETRY_SECONDS):
                raise OvernightError(
                    f"{error.cause.rstrip('.')}, after {failures + 1} tries.",
                    "Check the network, and run the command again: finished work is kept.",
                ) from None
            time.sleep(max(RETRY_SECONDS[failures], error.wait))
            failures += 1


def remembered(question: str, ask: Callable[[], Any]) -> tuple[Any, bool]:
    """A server's answer, kept so that it is asked only once; and whether that was just now."""
    path = _answer(question)
    if is_fresh := not path.exists():
        answer = ask()
        with writing(path):
            files.write_text(path, json.dumps(answer))
    return json.loads(path.read_bytes()), is_fresh


def describe(url: str) -> tuple[int, str, bool]:
    """A file's size (0 if the server does not say), its version, and whether parts of it can be fetched."""

    def ask() -> tuple[int, str, bool]:
        with _get(SourceFile(url, 0, url=url), "0-0") as response:
            version = response.headers.get("etag") or response.headers.get("last-modified", "")
            total = response.headers.get("content-range", "").rpartition("/")[2]
            if response.status_code == 206 and total.isdigit():
                return int(total), version, True
            return (
                int(response.headers.get("content-length", 0)) * (response.status_code == 200),
                version,
                False,
            )

    return with_retries(ask)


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
            self._start(file)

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

    def _start(self, file: SourceFile) -> None:
        if file not in self._started:
            self._started[file] = self._threads.submit(download, file, self._reporter, self._stop)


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
            with _get(self._file, f"{start}-{end - 1}") as response:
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


@cache
def _client() -> "httpx.Client":
    import httpx

    # httpx drops the Authorization header when a redirect leads to another host.
    return httpx.Client(follow_redirects=True, timeout=30, headers={"Accept-Encoding": "identity"})


@contextmanager
def _get(file: SourceFile, byte_range: str | None) -> Iterator["httpx.Response"]:
    import httpx

    headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
    on_hub = file.name.startswith("hf://")
    if on_hub:
        from huggingface_hub.utils import build_hf_headers

        headers |= build_hf_headers(library_name="overnight")
    try:
        with _client().stream("GET", file.url or "", headers=headers) as response:
            status = response.status_code
            problem = f"{file.name} cannot be fetched: HTTP {status} {response.reason_phrase}"
            if status in (408, 429) or status >= 500:
                error, wait = Transient(problem), response.headers.get("retry-after", "")
                error.wait = min(int(wait), 60) if wait.isdigit() else 0
                raise error
            if status >= 300:
                raise OvernightError(
                    f"{problem}.", LOG_IN if on_hub and status in (401, 403) else "Check the address."
                )
            yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise OvernightError(f"{file.name} cannot be fetched: {error}", "Check the address.") from None
    except httpx.HTTPError as error:
        raise Transient(f"{file.name} cannot be fetched: {str(error) or type(error).__name__}") from None


def _continue(file: SourceFile, partial: Path, task: Task, stop: threading.Event | None) -> None:
    # Only a checksum or a commit can show that two tries fetched the same file.
    have = _size(partial) if file.sha256 or file.name.startswith("hf://") else 0
    if have and have >= file.size:
        return
    with (
        _get(file, f"{have}-" if have else None) as response,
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
    refuse_impostor(file.name, start, may_be_markup=kind_of(file.name) == "source")


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _answer(question: str) -> Path:
    return files.home() / "listings" / f"{_key(question)}.json"


def _place(file: SourceFile) -> Path:
    name = re.sub(r"[^\w.-]", "_", file.name.rpartition("/")[2])[-80:]
    return files.home() / "downloads" / f"{_key(file.sha256 or f'{file.url} {file.version}')}-{name}"


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _blocks(path: Path) -> Path:
    return path.with_name(f"{path.name}.blocks")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
