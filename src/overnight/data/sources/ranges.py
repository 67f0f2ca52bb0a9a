"""Reading the first parts of a remote file, for a trial.

The library's `HfFileSystem` reads ranges too, but only from the Hub, and it keeps none on disk: preparing goes
over the start of the text several times.
"""

import io
import math
from pathlib import Path
from typing import Any

from overnight import files
from overnight.data.disk import writing
from overnight.data.formats.kinds import suffix_of
from overnight.data.formats.opened import check_file_signature
from overnight.data.sources.source import SourceFile
from overnight.data.sources.web import request, with_retries
from overnight.reporter import Reporter

BLOCK_BYTES = 1 << 18


class RangeReader(io.RawIOBase):
    """A remote file that fetches the blocks that are read, and keeps them in `folder`."""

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
        for number in range(start // BLOCK_BYTES, math.ceil(end / BLOCK_BYTES) if end > start else 0):
            if not (self._folder / str(number)).exists():
                self._fetch(number, math.ceil(end / BLOCK_BYTES))
            with (self._folder / str(number)).open("rb") as block:
                block.seek(self._position - number * BLOCK_BYTES)
                self._position += block.readinto(memoryview(buffer)[self._position - start : end - start])
        return self._position - start

    def _fetch(self, first: int, stop: int) -> None:
        # Each request costs a round trip, so a reader that has come far is served further ahead.
        stop = max(stop, first + min(self._fetched_blocks // 4, 32))
        stop = next(
            (number for number in range(first + 1, stop) if (self._folder / str(number)).exists()), stop
        )
        self._fetched_blocks += stop - first
        start, end = first * BLOCK_BYTES, min(stop * BLOCK_BYTES, self._file.size)
        data = with_retries(self._file.name, lambda: self._request(start, end), self._reporter)
        for number, offset in enumerate(range(0, len(data), BLOCK_BYTES), first):
            with writing(self._folder / str(number)), files.publishing(self._folder / str(number)) as draft:
                draft.write_bytes(data[offset : offset + BLOCK_BYTES])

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
            refuse_web_page(self._file, bytes(data[:512]))
        if len(data) < end - start:
            raise EOFError("the server sent too little")
        return data[: end - start]


def refuse_web_page(file: SourceFile, start: bytes) -> None:
    check_file_signature(
        file.name, start, may_be_markup=suffix_of(file.name) in ("html", "htm", "xhtml", "xml")
    )
