"""The rows of `metrics.jsonl` as TensorBoard events. This needs the `tensorboard` extra."""

import io
import time
from collections.abc import Iterable, Mapping
from typing import Any

from overnight.errors import import_extra

_NOT_PLOTTED = ("step", "resumed")


class Events:
    """Only encodes: TensorBoard's own writer has a thread that dies of a full disk, and takes the run with it."""

    def __init__(self) -> None:
        self._event = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard").Event
        self._writer = import_extra("tensorboard.summary.writer.record_writer", "tensorboard").RecordWriter
        self._started: float | None = None

    def opening(self) -> bytes:
        return self._records([self._event(wall_time=time.time(), file_version="brain.Event:2")])

    def encode(self, rows: list[dict[str, Any]]) -> bytes:
        if rows and self._started is None:
            # So that TensorBoard's relative time is the run's clock, without the pauses.
            self._started = time.time() - rows[-1]["seconds"]
        return self._records(map(self._event_of, rows))

    def _event_of(self, row: Mapping[str, Any]) -> Any:
        event = self._event(step=row["step"], wall_time=self._started + row["seconds"])
        for tag, value in row.items():
            if isinstance(value, str):
                text = event.summary.value.add(tag=tag)
                text.metadata.plugin_data.plugin_name = "text"
                text.tensor.dtype = "DT_STRING"
                # Indented, since TensorBoard reads text as Markdown.
                text.tensor.string_val.append(
                    "".join(f"    {line}\n" for line in value.splitlines()).encode()
                )
            elif tag not in _NOT_PLOTTED:
                event.summary.value.add(tag=tag, simple_value=value)
        return event

    def _records(self, events: Iterable[Any]) -> bytes:
        buffer = io.BytesIO()
        writer = self._writer(buffer)
        for event in events:
            writer.write(event.SerializeToString())
        return buffer.getvalue()
