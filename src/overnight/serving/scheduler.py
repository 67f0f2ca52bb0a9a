"""One thread runs the models. A few requests take turns on it, token by token, and the others wait in order."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from overnight.errors import OvernightError
from overnight.serving.refusal import Refusal

T = TypeVar("T")

# Each has a KV cache. With more than one, a short answer need not wait for the end of a long one.
MAX_RUNNING = 4
MAX_WAITING = 60


class Scheduler:
    def __init__(self) -> None:
        self.admitted = 0
        self._closing = False
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._thread = ThreadPoolExecutor(1, "overnight-model")

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self.admitted >= MAX_RUNNING + MAX_WAITING:
            raise Refusal(
                429, "queue_full", f"{MAX_WAITING} requests are waiting already. Try again shortly."
            )
        self.admitted += 1
        try:
            async with self._running:
                yield
        finally:
            self.admitted -= 1

    async def run(self, steps: Iterator[T]) -> AsyncIterator[T]:
        """Take each step on the models' thread. None is taken before it is asked for, so cancelling frees it."""
        while True:
            if self._closing:
                raise Refusal(503, "shutting_down", "The server is shutting down.")
            try:
                step = await asyncio.wrap_future(self._thread.submit(next, steps, None))
            except (OvernightError, RuntimeError) as error:  # The second is how torch runs out of memory.
                raise Refusal(500, "model_failed", str(error)) from error
            if step is None:
                return
            yield step

    def close(self) -> None:
        self._closing = True
        self._thread.shutdown(wait=False)
