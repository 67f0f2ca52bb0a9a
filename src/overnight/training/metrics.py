"""`metrics.jsonl`: one line for each step, once. On request, the same as TensorBoard events."""

import json
import math
import time
from pathlib import Path
from typing import Any

from overnight import files
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.events import Events

Row = dict[str, Any]


class MetricsLog:
    def __init__(self, run: Run, last_step: int, reporter: Reporter) -> None:
        """Drop the lines after `last_step`, which will be trained again. Events are made anew from the rest."""
        kept = [row for row in run.metrics() if row["step"] <= last_step]
        self._lines = _GrowingFile(run.metrics_path, b"".join(map(_line, kept)), reporter)
        self._events = None
        if run.settings.training.tensorboard:
            events, folder = Events(), run.path / "tensorboard"
            # A TensorBoard that is watching reads a file with a later name from its start.
            path = folder / f"events.out.tfevents.{time.time():.6f}"
            for old in folder.glob("events.out.tfevents.*"):
                old.unlink()
            self._events = events, _GrowingFile(path, events.opening() + events.encode(kept), reporter)

    def append(self, rows: list[Row]) -> None:
        self._lines.append(b"".join(map(_line, rows)))
        if self._events:
            events, file = self._events
            file.append(events.encode(rows))


class _GrowingFile:
    def __init__(self, path: Path, beginning: bytes, reporter: Reporter) -> None:
        self._path, self._reporter = path, reporter
        with files.publishing(path) as draft:
            draft.write_bytes(beginning)
        self._unwritten = b""
        self._warned = False

    def append(self, more: bytes) -> None:
        """What a full disk refuses is kept, and written when there is room again."""
        self._unwritten += more
        try:
            with self._path.open("ab", buffering=0) as file:
                while self._unwritten:
                    self._unwritten = self._unwritten[file.write(self._unwritten) :]
        except OSError as error:
            if not self._warned:
                self._reporter.warn(f"Cannot write {self._path}: {error}")
            self._warned = True


def _line(row: Row) -> bytes:
    # JSON has no infinity, which is the gradient norm of an fp16 step that overflowed.
    finite = {
        key: value for key, value in row.items() if not isinstance(value, float) or math.isfinite(value)
    }
    return json.dumps(finite).encode() + b"\n"
