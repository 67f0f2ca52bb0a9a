"""Progress on stderr, results on stdout."""

import dataclasses
import json
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from overnight.display import blocks
from overnight.display.blocks import printable
from overnight.display.progress import Bar
from overnight.reporter import Reporter, Task, Unit

_PLAIN_LINE_SECONDS = 30


def print_json(result: Any) -> None:
    """Print a dataclass or a dictionary as the command's one JSON object."""
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        result = dataclasses.asdict(result)
    print(json.dumps(result, default=str))


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    table = Table(*(Column(Text(printable(heading)), overflow="fold") for heading in headings), box=None)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # In a pipe or a file, a row stays on one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def show(view: Iterable[blocks.Block]) -> None:
    for block in view:
        if isinstance(block, blocks.Table):
            print_table(block.headings, block.rows)
        elif isinstance(block, blocks.Figure):
            print(printable(f"{block.label:<10}{block.text}" + (f"  [{block.basis}]" if block.basis else "")))
        elif isinstance(block, str):
            print(printable(block), flush=True)


class Terminal(Reporter):
    """Live bars on a terminal; elsewhere, a plain line now and then. Another thread does the drawing."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._bars: list[Bar] = []
        self._lock = threading.Lock()
        self._live: Live | None = None

    def info(self, message: str) -> None:
        self._print(message)

    def warn(self, message: str) -> None:
        self._print(f"warning: {message}", style="yellow")

    def _print(self, message: str, style: str | None = None) -> None:
        self._console.print(printable(message), style=style)

    def confirm(self, question: str) -> bool:
        if live := self._live:  # A bar would draw over the question.
            live.stop()
        self._console.print(f"{printable(question)} [y/N] ", end="")
        answer = ""
        with suppress(OSError):  # A terminal that has closed, or nohup's stdin, answers no.
            answer = sys.stdin.readline()
        if live:
            live.start()
        return answer.strip().lower() in ("y", "yes")

    @contextmanager
    def task(self, description: str, total: float | None = None, unit: Unit = "count") -> Iterator[Task]:
        bar = Bar(description, total, unit)
        with self._drawn(bar) if self._console.is_terminal else self._logged(bar):
            yield bar

    @contextmanager
    def _drawn(self, bar: Bar) -> Iterator[None]:
        with self._lock:
            self._bars.append(bar)
            if self._live is None:
                self._live = Live(
                    console=self._console,
                    get_renderable=self._table,
                    refresh_per_second=2,
                    transient=True,
                    redirect_stdout=False,
                )
                self._live.start()
        try:
            yield
        finally:
            with self._lock:
                self._bars.remove(bar)
                if self._live and not self._bars:
                    self._live.stop()
                    self._live = None

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for bar in list(self._bars):
            drawn = ProgressBar(total=bar.total, completed=bar.done, width=20)
            table.add_row(Text(bar.description), drawn, Text(bar.status()))
        return table

    @contextmanager
    def _logged(self, bar: Bar) -> Iterator[None]:
        finished = threading.Event()

        def log() -> None:
            while not finished.wait(_PLAIN_LINE_SECONDS):
                self.info(f"{bar.description}: {bar.status()}")

        threading.Thread(target=log, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
