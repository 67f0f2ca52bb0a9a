"""Preparing under a time limit: a build watches its own pace, and gives up early if the text is too much.

It does not simply stop at the deadline. That would take only the first files, and no setting could say how to
build the same cache again. So the caller starts again with a `data.max_bytes` that fits.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from overnight.data.sources.corpus import Corpus

# Text is never cut to less than this.
FEWEST_BYTES = 1 << 21
# A pass is slow to start, as when a whole row group comes first. So it is judged after the first share of the time
# if it has come some way, and after the second in any case.
_EARLIEST_SHARE, _LATEST_SHARE = 0.05, 0.25
# Until it is measured, encoding is taken to cost so many readings. Documents are extracted only the first time.
_READINGS_PER_ENCODING, _EXTRACTIONS_PER_ENCODING = 1.5, 0.3
_BYTES_PER_TOKEN = 4

_limit: ContextVar[float | None] = ContextVar("limit", default=None)


class OutOfTime(Exception):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self.max_bytes = max_bytes  # A power of two, so that similar budgets share a cache.


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Have each build inside raise `OutOfTime` if its local text would take longer than this."""
    token = _limit.set(seconds)
    try:
        yield
    finally:
        _limit.reset(token)


class Pace:
    """A build reads all of its local text, and then encodes as much as fills its `capacity`."""

    def __init__(self, corpus: Corpus, capacity: int | None) -> None:
        self._seconds, self._size = _limit.get(), corpus.local_bytes
        self._encoded_size = min(self._size, _BYTES_PER_TOKEN * (capacity or math.inf))
        self._guess = _EXTRACTIONS_PER_ENCODING if corpus.absolute.extract else _READINGS_PER_ENCODING
        self._reading = 0.0  # Seconds per byte.
        self._started, self._done = 0.0, 0

    def start_pass(self) -> None:
        self._started, self._done = time.perf_counter(), 0

    def read(self, size: int) -> None:
        if rate := self._rate_after(size):
            self._reading, encoding = rate, self._guess * rate
            self._judge(rate * (self._size - self._done) + encoding * self._encoded_size, encoding)

    def encoded(self, size: int) -> None:
        if rate := self._rate_after(size):
            self._judge(rate * (self._encoded_size - self._done), rate)

    def _rate_after(self, size: int) -> float | None:
        """Return the pass's seconds per byte, once they can be trusted."""
        if self._seconds is None or self._size <= 2 * FEWEST_BYTES:
            return None
        self._done, elapsed = self._done + size, time.perf_counter() - self._started
        share = _EARLIEST_SHARE if self._done > 2 * FEWEST_BYTES else _LATEST_SHARE
        return elapsed / self._done if self._done and elapsed >= share * self._seconds else None

    def _judge(self, remaining: float, encoding: float) -> None:
        """Starting again takes the whole limit, so it pays only if finishing would take longer."""
        if self._seconds is None or remaining <= self._seconds:
            return
        size = self._seconds / (self._reading + encoding)
        if size > self._encoded_size:  # The rest is only read.
            size = (self._seconds - encoding * self._encoded_size) / self._reading
        raise OutOfTime(2 ** math.floor(math.log2(max(size, FEWEST_BYTES))))
