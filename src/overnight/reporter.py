"""The one way to show progress, warn and ask. The terminal's version lives in `cli`, a notebook's in `display`."""

import importlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Literal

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

    @contextmanager
    def watching(self, folder: Path) -> Iterator[None]:
        """The run or sweep in this folder trains within this block, so a reporter may draw its metrics."""
        yield


class SilentReporter(Reporter):
    """A reporter for text that is read twice, and is reported on once. Only `progress` hears of its tasks."""

    def __init__(self, progress: Reporter | None = None) -> None:
        self.task = (progress or Reporter()).task  # type: ignore[method-assign]

    def info(self, message: str) -> None:
        pass

    warn = info


def default_reporter() -> Reporter:
    """Return the reporter of a caller who gives none. In a kernel, as in Jupyter and Colab, it draws."""
    ipython = sys.modules.get("IPython")
    if ipython and getattr(ipython.get_ipython(), "kernel", None):
        return importlib.import_module("overnight.display.notebook").Notebook()
    return Reporter()


class Displayed:
    """A notebook draws such a result with the function of `display` that `_view` names, such as `plan.plan`."""

    _view: ClassVar[str]

    def _repr_html_(self) -> str | None:
        return importlib.import_module("overnight.display.html").html_of(self, self._view)
