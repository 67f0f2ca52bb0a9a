"""Turn SIGINT and SIGTERM into a request to save and stop."""

import os
import signal
import threading
from types import FrameType
from typing import Any

from overnight.training.ranks import under_torchrun


class StopRequest:
    def __init__(self) -> None:
        self._signal = 0
        self._previous: dict[int, Any] = {}
        self._launcher = os.getppid() if under_torchrun() else None

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @property
    def signal(self) -> int:
        """The signal that arrived, or 0. Workers outlive a torchrun that is killed, so its death counts too."""
        orphaned = self._launcher is not None and os.getppid() != self._launcher
        return self._signal or (signal.SIGTERM if orphaned else 0)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the save.
        self._signal = number
