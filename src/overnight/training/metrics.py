"""`metrics.jsonl`: one line for each step, once."""

import json
import math
from typing import Any

from overnight import files
from overnight.reporter import Reporter
from overnight.run import Run

Row = dict[str, Any]


class MetricsLog:
    def __init__(self, run: Run, last_step: int, reporter: Reporter) -> None:
        """Drop the lines after `last_step`, which will be trained again."""
        self._path, self._reporter = run.metrics_path, reporter
        with files.publishing(self._path) as draft, draft.open("wb") as kept:
            kept.writelines(_line(row) for row in run.metrics() if row["step"] <= last_step)
        self._unwritten = b""
        self._warned = False

    def append(self, rows: list[Row]) -> None:
        """What a full disk refuses is kept, and written when there is room again."""
        self._unwritten += b"".join(map(_line, rows))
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
