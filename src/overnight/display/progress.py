"""A task that can say how far it has come, and how long it has left."""

import time

from overnight.display.blocks import printable
from overnight.reporter import Task, Unit
from overnight.units import format_bytes, format_count, format_duration


class Bar(Task):
    def __init__(self, description: str, total: float | None, unit: Unit) -> None:
        super().__init__()
        self.description, self.unit = printable(description), unit
        self.total = 1 if unit == "fraction" else total
        self.started = time.monotonic()
        self.first_seen: tuple[float, float] | None = None
        self.last_seen = self.started, 0.0

    def update(self, done: float, note: str = "") -> None:
        super().update(done, note)
        self._note_time()

    def advance(self, amount: float = 1) -> None:
        super().advance(amount)
        self._note_time()

    def _note_time(self) -> None:
        self.last_seen = time.monotonic(), self.done
        # A resumed task starts part of the way along, so the pace is taken from its first update.
        if self.first_seen is None and self.done:
            self.first_seen = self.last_seen

    def status(self) -> str:
        now, (updated, done) = time.monotonic(), self.last_seen
        show = format_bytes if self.unit == "bytes" else format_count
        if self.unit == "fraction":
            parts = [f"{done:.0%}"]
        elif self.total:
            parts = [f"{show(done)} of {show(self.total)}"]
        else:
            parts = [show(done) if done else format_duration(now - self.started)]
        if self.first_seen and self.total and self.first_seen[1] < done < self.total:
            pace = (updated - self.first_seen[0]) / (done - self.first_seen[1])
            parts.append(f"{format_duration(max(0, pace * (self.total - done) - (now - updated)))} left")
        return printable(", ".join(filter(None, [*parts, self.note])))
