"""The one way to show progress, warn and ask. The terminal's version lives in `cli`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from overnight.files import escaped

Unit = Literal["bytes", "count", "fraction"]

_log = logging.getLogger("overnight")


class Task:
    """One piece of long work. Safe to call from any thread, and cheap enough to call at every step."""

    def __init__(self) -> None:
        self.done = 0.0
        self.note = ""

    def update(self, done: float, note: str = "") -> None:
        self.done, self.note = done, note

    def advance(self, amount: float = 1) -> None:
        self.done += amount


class Reporter:
    """What a Python caller gets: messages go to the `overnight` logger, and questions are answered no."""

    def info(self, message: str) -> None:
        _log.info(escaped(message))

    def warn(self, message: str) -> None:
        _log.warning(escaped(message))

    def confirm(self, question: str) -> bool:
        return False

    @contextmanager
    def task(self, description: str, total: float | None = None, unit: Unit = "count") -> Iterator[Task]:
        yield Task()


class SilentReporter(Reporter):
    """A reporter for text that is read twice, and is reported on once. Only `progress` hears of its tasks."""

    def __init__(self, progress: Reporter | None = None) -> None:
        self.task = (progress or Reporter()).task  # type: ignore[method-assign]

    def info(self, message: str) -> None:
        pass

    warn = info
