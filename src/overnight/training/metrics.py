"""`metrics.jsonl` has one line for each step, once. The report and the loggers read it."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

from torch import Tensor

from overnight.reporter import Reporter
from overnight.run import Run
from overnight.units import format_amount

Metrics = dict[str, Any]

_WHOLE_LINE = re.compile(rb'\{.*?"step": ?(\d+).*\}\s*\n')


class MetricsWindow:
    """Holds the rows of the last few steps, whose losses are still on the device."""

    def __init__(self, first_step: int, skipped_batches: int) -> None:
        self._marks: Metrics = {"resumed": True} if first_step else {}
        if skipped_batches:
            self._marks["skipped_batches"] = skipped_batches
        self._rows: list[Metrics] = []
        self.losses: list[Tensor] = []
        self._seconds = self._loading_seconds = 0.0

    def add(
        self, row: Metrics, loss: Tensor, grad_norm: Tensor | None, seconds: float, loading: float
    ) -> None:
        self._rows.append(row | self._marks)
        self.losses.append(loss)
        self._marks, self._grad_norm = {}, grad_norm
        self._seconds += seconds
        self._loading_seconds += loading

    def close(self, losses: list[float], batch_tokens: int, peak_seconds_per_token: float) -> list[Metrics]:
        """Return the rows, given their losses over all ranks. The last has the figures of the whole window."""
        rows = [row | {"loss": round(loss, 5)} for row, loss in zip(self._rows, losses, strict=True)]
        speed = len(rows) * batch_tokens / self._seconds
        rows[-1] |= {
            "grad_norm": math.nan if self._grad_norm is None else round(self._grad_norm.item(), 5),
            "tokens_per_second": round(speed, 1),
            "mfu": round(speed * peak_seconds_per_token, 4),
            "data_wait": round(self._loading_seconds / self._seconds, 4),
        }
        self._rows, self.losses, self._seconds, self._loading_seconds = [], [], 0.0, 0.0
        return rows


class MetricsLog:
    def __init__(self, run: Run, last_step: int, reporter: Reporter) -> None:
        """Drop the lines after `last_step`, which will be trained again."""
        self._path, self._reporter = run.metrics_path, reporter
        self._unwritten = b""
        self._warned = False
        self._path.touch()
        _truncate_after(self._path, last_step, reporter)

    def append(self, rows: list[Metrics]) -> None:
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


def _truncate_after(path: Path, last_step: int, reporter: Reporter) -> None:
    """Cut the file in place, and parse no line: a long run has a million of them."""
    end = offset = 0
    damaged: list[int] = []
    since_last: list[int] = []
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            offset += len(line)
            if not (match := _WHOLE_LINE.fullmatch(line)):
                since_last.append(number)
            elif int(match[1]) <= last_step:
                end = offset
                if since_last:
                    damaged, since_last = damaged + since_last, []
    os.truncate(path, end)
    if damaged:
        reporter.warn(
            f"Skipping {format_amount(len(damaged), 'damaged line')} of {path}, from line {damaged[0]}."
        )


def _line(row: Metrics) -> bytes:
    # JSON has no infinity, which is the gradient norm of an fp16 step that overflowed.
    finite = {
        key: value for key, value in row.items() if not isinstance(value, float) or math.isfinite(value)
    }
    return json.dumps(finite).encode() + b"\n"
