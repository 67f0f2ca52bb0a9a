"""`History` holds `metrics.jsonl` as columns. A refresh reads only new lines, and skips damaged ones."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from overnight.tail import Tail

_Number = Annotated[float, Field(ge=0, le=1e300)]


@dataclass(slots=True)
class _MetricsLine:
    step: _Number
    tokens: _Number
    seconds: _Number
    loss: Annotated[float, Field(allow_inf_nan=False)]
    progress: _Number = math.nan
    learning_rate: _Number = math.nan
    grad_norm: _Number = math.nan
    tokens_per_second: _Number = math.nan
    mfu: _Number = math.nan
    data_wait: _Number = math.nan
    valid_loss: _Number = math.nan
    valid_bits_per_byte: _Number = math.nan
    skipped_batches: _Number = math.nan
    resumed: _Number = math.nan
    sample: str | None = None


_ROW = TypeAdapter(_MetricsLine)
_COLUMNS = [field.name for field in fields(_MetricsLine) if field.name != "sample"]


@dataclass(frozen=True)
class LoggedSample:
    step: int | None
    """The step is None for the finished model, whose weights may be those of an earlier step."""
    loss: float | None
    text: str


class History:
    samples: list[LoggedSample]
    damaged_lines: list[int]
    _columns: dict[str, np.ndarray]

    def __init__(self, path: Path) -> None:
        self._path, self._place = path, Tail()
        self._forget()

    def __len__(self) -> int:
        return len(self["step"])

    def __getitem__(self, name: str) -> np.ndarray:
        """Return a value for every step: NaN where its line has none."""
        return self._columns[name]

    def having(self, name: str) -> np.ndarray:
        """Return the indices of the steps that have this value."""
        return np.flatnonzero(~np.isnan(self[name]))

    def catch_up(self) -> None:
        rows = []
        lines, self._place, rewound = self._place.read(self._path)
        if rewound:
            self._forget()
        for number, line in enumerate(lines, len(self) + len(self.damaged_lines) + 1):
            try:
                rows.append(_ROW.validate_json(line))
            except ValidationError:
                self.damaged_lines.append(number)
        for name, column in self._columns.items():
            self._columns[name] = np.append(column, [getattr(row, name) for row in rows])
        self.samples += [
            LoggedSample(int(row.step), None if math.isnan(row.valid_loss) else row.valid_loss, row.sample)
            for row in rows
            if row.sample is not None
        ]

    def _forget(self) -> None:
        self._columns = {name: np.empty(0) for name in _COLUMNS}
        self.samples, self.damaged_lines = [], []
