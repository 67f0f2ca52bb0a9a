"""One clock: every budget becomes a progress from 0 to 1, and schedules read only that."""

import math
import threading
import time

from overnight.config import Budget
from overnight.planning.constants import SAFETY_FACTOR
from overnight.training.state import TrainState
from overnight.units import parse_duration

_HEARTBEAT_SECONDS = 0.5
_SLEEP_SECONDS = 3.0
_WARM_UP_STEPS = 4
_MEAN_STEPS = 20


class Stopwatch:
    """Counts the seconds that a run has been charged. Time asleep or suspended is left out.

    A heartbeat reads it twice a second, so a long gap in which the process used no CPU was sleep.
    """

    def __init__(self, started: float) -> None:
        self._seconds = max(0.0, time.time() - started)
        self._last = time.monotonic(), time.process_time()
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def __enter__(self) -> "Stopwatch":
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def left_of(self, budget: Budget) -> float:
        """Return the seconds that a time budget has left, and 0 for any other."""
        return 0.0 if budget.time is None else budget.time - self.read()

    def add(self, seconds: float) -> None:
        with self._lock:
            self._seconds += seconds

    def read(self) -> float:
        with self._lock:
            now = time.monotonic(), time.process_time()
            wall, cpu = now[0] - self._last[0], now[1] - self._last[1]
            slept = wall > _SLEEP_SECONDS and cpu < wall / 2
            self._seconds += min(wall, _HEARTBEAT_SECONDS) if slept else wall
            self._last = now
            return self._seconds

    def _beat(self) -> None:
        while not self._stopped.wait(_HEARTBEAT_SECONDS):
            self.read()


class Interval:
    """Says when something that recurs is due: every so many steps, or after so much of the run's time."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self.restart()

    def restart(self) -> None:
        self._since = self._stopwatch.read()

    def is_due(self, every: int | float | str, step: int) -> bool:
        """An integer counts steps. A float is seconds, and a string a duration."""
        if isinstance(every, int):
            return step % every == 0
        return self._stopwatch.read() - self._since >= (
            parse_duration(every) if isinstance(every, str) else every
        )


class Clock:
    """Says how far the next step takes the run: an equal share of what is left, and 1 at the last step."""

    def __init__(self, state: TrainState, max_steps: int | None, stopwatch: Stopwatch) -> None:
        self._state, self._stopwatch = state, stopwatch
        self._max_steps = math.inf if max_steps is None else max_steps
        self.step_seconds = 0.0
        self._steps_timed = 0
        self._quickest = math.inf

    def record_step(self, seconds: float) -> None:
        self._steps_timed += 1
        if self._steps_timed <= _WARM_UP_STEPS:
            # Any of the first steps may compile and tune, so only the quickest says anything of the later ones.
            self._quickest = min(self._quickest, seconds)
            self.step_seconds = self._quickest if self._steps_timed > 1 else 0.0
        else:
            # One stall can at most double the mean. A machine that stays slow is still followed in a few steps.
            steps = min(self._steps_timed - _WARM_UP_STEPS + 1, _MEAN_STEPS)
            self.step_seconds += min((seconds - self.step_seconds) / steps, self.step_seconds or math.inf)

    def next_progress(self, reserved_seconds: float) -> float:
        """`reserved_seconds` are kept back for the final evaluation and checkpoint."""
        progress, steps_left = self._state.progress, self._steps_left(reserved_seconds)
        return 1.0 if steps_left < 2 else progress + (1 - progress) / steps_left

    def _steps_left(self, reserved_seconds: float) -> float:
        steps_left = min(self._max_steps, self._state.last_step) - self._state.step
        if (allowed := self._state.budget.time) is None:
            return steps_left
        margin = min(1 + allowed / 100, 30)  # For the exit, and for a machine whose speed drifts.
        seconds_left = allowed - margin - SAFETY_FACTOR * reserved_seconds - self._stopwatch.read()
        return min(steps_left, seconds_left / (self.step_seconds or 1e-3))
