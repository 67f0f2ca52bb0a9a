"""This is one logger's process. It ends when its stdin does, so it also catches up after training is killed."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress

import filelock

from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.loggers import LOGGERS
from overnight.training.signals import stop_signals

_POLL_SECONDS = 1.0


class _Parent(Reporter):
    """Messages go to the training process, on a stream that no library can print to."""

    def __init__(self) -> None:
        self._stream = os.dup(1)
        os.dup2(2, 1)

    def info(self, message: str) -> None:
        self.send("info", message)

    def warn(self, message: str) -> None:
        self.send("warn", message)

    def send(self, level: str, message: str) -> None:
        with suppress(OSError):
            os.write(self._stream, json.dumps([level, message]).encode() + b"\n")


def _follow(name: str, run: Run, origin: float, parent: _Parent) -> None:
    ended = threading.Event()

    def wait_for_parent() -> None:
        os.read(0, 1)
        ended.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    logger, warned = LOGGERS[name](run, origin, parent), False
    while True:
        is_last = ended.is_set()
        try:
            while logger.advance():
                pass
        except OSError as error:  # A full disk may have room again later.
            if is_last:
                raise
            if not warned:
                parent.warn(f"The {name} logger cannot write, and will keep trying: {error}")
            warned = True
        if is_last:
            return logger.close()
        ended.wait(_POLL_SECONDS)


def main(name: str, folder: str, origin: str) -> None:
    parent, run = _Parent(), Run(folder)
    for number in stop_signals():  # Slurm signals every process of a job.
        signal.signal(number, signal.SIG_IGN)
    try:
        (run.path / name).mkdir(exist_ok=True)
        with filelock.FileLock(run.path / name / ".lock"):  # The logger of a killed run may still be at work.
            _follow(name, run, float(origin), parent)
    except Exception as error:
        parent.send("failed", f"{type(error).__name__}: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
