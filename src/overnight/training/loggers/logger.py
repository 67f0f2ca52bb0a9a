"""What every logger does, and the names under which it logs."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from overnight.reporter import Reporter
from overnight.run import Run

Row = dict[str, Any]

BATCH_BYTES = 1 << 20
"""A logger reads about this much of `metrics.jsonl` at a time."""

_GROUPED_NAMES = {
    "loss": "train/loss",
    "learning_rate": "train/learning_rate",
    "grad_norm": "train/grad_norm",
    "tokens": "train/tokens",
    "progress": "train/progress",
    "skipped_batches": "train/skipped_batches",
    "valid_loss": "val/loss",
    "valid_bits_per_byte": "val/bits_per_byte",
    "sample": "val/sample",
    "seconds": "perf/seconds",
    "tokens_per_second": "perf/tokens_per_second",
    "mfu": "perf/mfu",
    "data_wait": "perf/data_wait",
}


class Logger(ABC):
    @staticmethod
    @abstractmethod
    def check() -> None:
        """Raise OvernightError if this machine cannot log. No server is asked."""

    @abstractmethod
    def __init__(self, run: Run, origin: float, reporter: Reporter) -> None:
        """`origin` is the wall time at which the run's clock would have read zero, had it never paused."""

    @abstractmethod
    def advance(self) -> bool:
        """Log the next lines of `metrics.jsonl`, and tell whether there were any."""

    def close(self) -> None:  # noqa: B027 (not every logger holds something)
        """End the log."""

    @staticmethod  # noqa: B027
    def abandon() -> None:
        """See to it that a logger that failed or hangs does not keep the process from exiting."""


def rows_of(lines: Iterable[bytes]) -> Iterator[Row]:
    """Parse lines of `metrics.jsonl`. Training and the report warn of damaged ones."""
    for line in lines:
        with suppress(ValueError, TypeError, KeyError):
            row = json.loads(line)
            if isinstance(row["step"], int) and isinstance(row["seconds"], int | float):
                yield row


def grouped(row: Row) -> Row:
    """Return a row's figures under grouped names. A key that the table lacks joins a group by its prefix."""
    return {
        _GROUPED_NAMES.get(key) or (f"val/{key[6:]}" if key.startswith("valid_") else f"train/{key}"): value
        for key, value in row.items()
        if key not in ("step", "resumed") and isinstance(value, int | float | str)
    }
