"""Turn SIGINT, SIGTERM and SIGHUP into a request to save and stop."""

import os
import signal
import threading
from types import FrameType
from typing import Any

from overnight.training.ranks import Ranks


def stop_signals() -> list[signal.Signals]:
    """Under `nohup` a hang-up stays ignored. Only the main thread can handle any."""
    if threading.current_thread() is not threading.main_thread():
        return []
    hang_up = getattr(signal, "SIGHUP", None)
    heard = hang_up is not None and signal.getsignal(hang_up) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if heard else [])]


class StopRequest:
    def __init__(self) -> None:
        self._signal = 0
        self._previous: dict[int, Any] = {}
        self._launcher = Ranks.current().launcher

    def __enter__(self) -> "StopRequest":
        self._previous = {number: signal.signal(number, self._handle) for number in stop_signals()}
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
            raise KeyboardInterrupt  # A second Ctrl-C gives up the step and its save.
        self._signal = number
