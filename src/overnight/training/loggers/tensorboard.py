"""TensorBoard's events hold each step of `metrics.jsonl` once, in one file."""

import dataclasses
import io
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overnight import files
from overnight.errors import OvernightError, import_extra
from overnight.reporter import Reporter
from overnight.run import Run, read_record, record_json
from overnight.tail import Tail
from overnight.training.loggers.logger import BATCH_BYTES, Logger, Row, grouped, rows_of


@dataclass(frozen=True)
class _Written:
    """The first `size` bytes of the events hold `metrics.jsonl` up to `offset`."""

    origin: float
    stamp: float = 0.0
    size: int = 0
    offset: int = 0
    last_line: str = ""


class TensorBoard(Logger):
    """Only the encoding comes from the library, whose writer's thread dies of a full disk."""

    @staticmethod
    def check() -> None:
        _library()

    def __init__(self, run: Run, origin: float, reporter: Reporter) -> None:
        self._event, self._writer = _library()
        self._metrics_path, self._folder = run.metrics_path, run.path / "tensorboard"
        self._record_path = self._folder / "position.json"
        self._written = self._nothing = _Written(origin)
        with suppress(OSError, OvernightError):  # Without a sound record, the events are made anew.
            old = read_record(self._record_path, _Written)
            if self._events_path(old).stat().st_size >= old.size:
                self._written = old

    def advance(self) -> bool:
        written = self._written
        place = Tail(written.offset, written.last_line.encode("latin-1"))
        lines, place, rewound = place.read(self._metrics_path, BATCH_BYTES)
        events = []
        if rewound or not written.size:
            for old in self._folder.glob("events.out.tfevents.*"):
                old.unlink()
            # A TensorBoard that is watching reads a file with a later name from its start.
            written = dataclasses.replace(self._nothing, stamp=time.time())
            events.append(self._event(wall_time=written.origin, file_version="brain.Event:2"))
        elif not lines:
            return False
        events += [self._event_of(row, written) for row in rows_of(lines)]
        buffer = io.BytesIO()
        writer = self._writer(buffer)
        for event in events:
            writer.write(event.SerializeToString())
        with self._events_path(written).open("ab") as file:
            file.truncate(written.size)  # A crash or a full disk may have left more than was recorded.
            size = written.size + file.write(buffer.getvalue())
        written = dataclasses.replace(
            written, size=size, offset=place.offset, last_line=place.last_line.decode("latin-1")
        )
        files.write_text(self._record_path, record_json(written))
        self._written = written
        return True

    def _events_path(self, written: _Written) -> Path:
        return self._folder / f"events.out.tfevents.{written.stamp:.6f}"

    def _event_of(self, row: Row, written: _Written) -> Any:
        # So TensorBoard's relative time is the run's clock, without the pauses.
        event = self._event(step=row["step"], wall_time=written.origin + row["seconds"])
        for tag, value in grouped(row).items():
            if isinstance(value, str):
                text = event.summary.value.add(tag=tag)
                text.metadata.plugin_data.plugin_name = "text"
                text.tensor.dtype = "DT_STRING"
                # It is indented, since TensorBoard reads text as Markdown.
                text.tensor.string_val.append(
                    "".join(f"    {line}\n" for line in value.splitlines()).encode()
                )
            else:
                event.summary.value.add(tag=tag, simple_value=value)
        return event


def _library() -> tuple[Any, Any]:
    return (
        import_extra("tensorboard.compat.proto.event_pb2", "tensorboard").Event,
        import_extra("tensorboard.summary.writer.record_writer", "tensorboard").RecordWriter,
    )
