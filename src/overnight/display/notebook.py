"""Progress in Jupyter and Colab: bars and a loss curve in one of IPython's updatable displays."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from overnight.display.blocks import printable
from overnight.display.html import frame
from overnight.display.progress import Bar
from overnight.errors import OvernightError
from overnight.files import escaped
from overnight.reporter import Reporter, Task, Unit

if TYPE_CHECKING:
    from overnight.display.curves import Curves

_LEAST_PAUSE_SECONDS = 1.0
_MOST_TIME_DRAWING = 0.01
_BAR = Markup('<div>{} <progress {} style="vertical-align:middle"></progress> {}</div>')


class Notebook(Reporter):
    """Another thread does the drawing, so a step costs nothing and a quick task shows nothing."""

    def __init__(self) -> None:
        self._bars: list[Bar] = []
        self._watched: tuple[Path, Curves] | None = None
        self._chart, self._shown = Markup(), frame([])
        self._handle: Any = None
        self._lock = threading.Lock()
        self._is_drawing = False

    def info(self, message: str) -> None:
        print(escaped(printable(message)), flush=True)

    def warn(self, message: str) -> None:
        print(escaped(printable(f"warning: {message}")), file=sys.stderr, flush=True)

    def confirm(self, question: str) -> bool:
        try:
            return input(f"{printable(question)} [y/N] ").strip().lower() in ("y", "yes")
        except (NotImplementedError, EOFError):  # A notebook that is run as a script has nobody to ask.
            return False

    @contextmanager
    def task(self, description: str, total: float | None = None, unit: Unit = "count") -> Iterator[Task]:
        self._bars.append(bar := Bar(description, total, unit))
        self._start_drawing()
        try:
            yield bar
        finally:
            self._bars.remove(bar)
            if not (self._bars or self._watched):
                self._draw()

    @contextmanager
    def watching(self, folder: Path) -> Iterator[None]:
        from overnight.display.curves import Curves

        self._watched = folder, Curves()
        self._draw(must_show=True)  # Its place is above the messages.
        self._start_drawing()
        try:
            yield
        finally:
            self._draw()
            self._watched = None

    def _start_drawing(self) -> None:
        with self._lock:
            if not self._is_drawing:
                self._is_drawing = True
                threading.Thread(target=self._keep_drawing, daemon=True).start()

    def _keep_drawing(self) -> None:
        took = 0.0
        while True:
            time.sleep(max(_LEAST_PAUSE_SECONDS, took / _MOST_TIME_DRAWING))
            with self._lock:
                if not (self._bars or self._watched):
                    self._is_drawing = False
                    return
            started = time.thread_time()
            self._draw()
            took = time.thread_time() - started

    def _draw(self, must_show: bool = False) -> None:
        from IPython.display import HTML, display

        with self._lock:
            if watched := self._watched:
                with suppress(OvernightError, OSError):  # The last chart stays.
                    self._chart = _chart(*watched)
            html = frame([self._chart, *map(_bar, list(self._bars))])
            if html == self._shown and not must_show:
                return
            if self._handle is None:
                self._handle = display(HTML(html), display_id=True)
            else:
                self._handle.update(HTML(html))
            self._shown = html


def _chart(folder: Path, curves: "Curves") -> Markup:
    from overnight.comparison.folder import SweepFolder

    runs = [run.path for run in SweepFolder(folder).members()] if SweepFolder.is_sweep(folder) else [folder]
    return curves.draw(runs)


def _bar(bar: Bar) -> Markup:
    value = Markup('value="{:.3f}"').format(bar.done / bar.total) if bar.total else ""
    return _BAR.format(bar.description, value, bar.status())
