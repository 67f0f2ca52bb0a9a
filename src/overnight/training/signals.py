"""Turn SIGINT, SIGTERM and SIGHUP into a request to save and stop."""

import os
import signal
import socket
import threading
from contextlib import ExitStack
from types import FrameType

from overnight.reporter import Reporter
from overnight.training.ranks import Ranks


def stop_signals() -> list[signal.Signals]:
    """Under `nohup` a hang-up stays ignored. Only the main thread can handle any."""
    if threading.current_thread() is not threading.main_thread():
        return []
    hang_up = getattr(signal, "SIGHUP", None)
    heard = hang_up is not None and signal.getsignal(hang_up) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if heard else [])]


class StopRequest:
    def __init__(self, reporter: Reporter) -> None:
        self._signal, self._reporter = 0, reporter
        self._launcher = Ranks.current().launcher
        self._undo = ExitStack()

    def __enter__(self) -> "StopRequest":
        numbers = stop_signals()
        # Inside a sweep's request, a run shares it, so that a signal during its last score is not forgotten.
        if numbers and isinstance(
            outer := getattr(signal.getsignal(signal.SIGTERM), "__self__", None), StopRequest
        ):
            return outer
        for number in numbers:
            self._undo.callback(signal.signal, number, signal.signal(number, self._handle))
        if numbers:
            # Python runs a handler only after the backward pass has returned, but writes to this socket at once.
            heard, told = socket.socketpair()
            self._undo.enter_context(told).setblocking(False)
            self._undo.callback(
                signal.set_wakeup_fd, signal.set_wakeup_fd(told.fileno(), warn_on_full_buffer=False)
            )
            threading.Thread(target=self._announce, args=(heard, numbers), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _announce(self, heard: socket.socket, numbers: list[signal.Signals]) -> None:
        with heard:
            while number := heard.recv(1):
                if number[0] in numbers:
                    again = " Ctrl-C again would lose the steps since the last checkpoint."
                    self._reporter.info(
                        "Stopping and saving." + (again if number[0] == signal.SIGINT else "")
                    )
                    numbers = []

    @property
    def signal(self) -> int:
        """The signal that arrived, or 0. Workers outlive a torchrun that is killed, so its death counts too."""
        orphaned = self._launcher is not None and os.getppid() != self._launcher
        return self._signal or (signal.SIGTERM if orphaned else 0)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C gives up the step and its save.
        self._signal = number
