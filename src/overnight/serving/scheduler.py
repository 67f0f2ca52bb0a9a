"""One thread steps the engines for as long as any request has rows in them. No client's reading holds it up."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from overnight.errors import OvernightError
from overnight.models.engine import Engine
from overnight.models.folders import find_folder
from overnight.models.generation import Continuation
from overnight.models.loading import run_named
from overnight.serving.refusal import Refusal

T = TypeVar("T")

MAX_REQUESTS = 64
_SECONDS_BETWEEN_SENDS = 0.05


class Scheduler:
    def __init__(self) -> None:
        self.admitted = 0
        self._thread = ThreadPoolExecutor(1, "overnight-model")
        self._closing = False
        self._stepped = asyncio.Event()
        self._stepping: dict[Engine, asyncio.Task[None]] = {}

    def load(self, name: str) -> Engine:
        """Load on the stepping thread. Were two threads to have OpenMP teams, both would sleep between operators."""
        if not run_named(name):
            find_folder(name)  # Ctrl-C can end a download only in the caller's thread.
        return self._thread.submit(Engine.load, name).result()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Count a request, from its arrival until it is answered or its client has left."""
        if self.admitted >= MAX_REQUESTS:
            raise Refusal(
                429, "queue_full", f"{MAX_REQUESTS} requests are under way already. Try again shortly."
            )
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1

    @contextmanager
    def running(self, engine: Engine, rows: Sequence[Continuation]) -> Iterator[None]:
        self._require_open()
        engine.add(rows)
        if engine not in self._stepping:
            self._stepping[engine] = asyncio.create_task(self._keep_stepping(engine))
        try:
            yield
        finally:
            engine.cancel(rows)

    async def text_of(self, row: Continuation) -> AsyncIterator[str]:
        """Yield a running row's text as it comes."""
        shown = 0
        with _as_refusal():
            while not row.has_ended() or shown < len(row.pieces):
                self._require_open()
                if shown == len(row.pieces):
                    await self._stepped.wait()
                else:
                    yield row.pieces[shown]
                    shown += 1

    async def call(self, work: Callable[[], T]) -> T:
        """Run other work of a model's between two steps."""
        self._require_open()
        with _as_refusal():
            return await asyncio.wrap_future(self._thread.submit(work))

    async def _keep_stepping(self, engine: Engine) -> None:
        with suppress(Refusal):  # The server is closing, which those who wait find out as they wake.
            while engine.busy:
                await self.call(partial(self._step_a_while, engine))
                self._wake()
        del self._stepping[engine]
        self._wake()

    def _step_a_while(self, engine: Engine) -> None:
        """Waking the event loop takes a core from the model, so that waits unless a row has begun or ended."""
        until = time.monotonic() + _SECONDS_BETWEEN_SENDS
        while not engine.step() and engine.busy and time.monotonic() < until:
            pass

    def _wake(self) -> None:
        self._stepped.set()
        self._stepped.clear()

    def _require_open(self) -> None:
        if self._closing:
            raise Refusal(503, "shutting_down", "The server is shutting down.")

    def close(self) -> None:
        self._closing = True
        self._thread.shutdown(wait=False)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except (OvernightError, RuntimeError) as error:  # The second is how torch runs out of memory.
        raise Refusal(500, "model_failed", str(error)) from error
