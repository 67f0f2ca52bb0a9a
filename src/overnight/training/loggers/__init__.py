"""Loggers copy `metrics.jsonl` to TensorBoard and to Weights & Biases.

Each has a thread of its own, so training neither calls one nor waits for one. They read the file, and not the
loop's rows, because a new log, a resumed one and a finished run's are then one case.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from overnight.config import Settings
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.loggers.logger import Logger
from overnight.training.loggers.tensorboard import TensorBoard
from overnight.training.loggers.wandb import WeightsAndBiases

LOGGERS: dict[str, type[Logger]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}

_POLL_SECONDS, _SECONDS_TO_FINISH = 1.0, 60.0


def check_loggers(settings: Settings) -> None:
    """Refuse a logger whose extra or login is missing."""
    for name in settings.training.loggers:
        LOGGERS[name].check()


@contextmanager
def following(run: Run, seconds: float, reporter: Reporter) -> Iterator[None]:
    """Have the run's loggers follow it during this block, and catch up at its end. Its clock reads `seconds`."""
    with ExitStack() as started:
        for name in run.settings.training.loggers:
            started.callback(_LoggerThread(name, run, time.time() - seconds, reporter).finish)
        yield


class _LoggerThread:
    def __init__(self, name: str, run: Run, origin: float, reporter: Reporter) -> None:
        self._name, self._run, self._reporter = name, run, reporter
        self._command = run.command("resume", "--log", ",".join(run.settings.training.loggers))
        self._ended, self._abandoned = threading.Event(), False
        self._thread = threading.Thread(target=self._follow, args=(origin,), daemon=True)
        self._thread.start()

    def _follow(self, origin: float) -> None:
        try:
            (self._run.path / self._name).mkdir(exist_ok=True)
            logger, warned = LOGGERS[self._name](self._run, origin, self._reporter), False
            while not self._ended.wait(_POLL_SECONDS):
                try:
                    self._catch_up(logger)
                except OSError as error:  # A full disk may have room again later.
                    if not warned:
                        self._reporter.warn(
                            f"The {self._name} logger cannot write, and will keep trying: {error}"
                        )
                    warned = True
            self._catch_up(logger)
            logger.close()
        except Exception as error:  # No fault of a logger's library may end a run.
            self._abandon(f"{type(error).__name__}: {error}")

    def _catch_up(self, logger: Logger) -> None:
        while not self._abandoned and logger.advance():
            pass

    def _abandon(self, cause: str) -> None:
        if not self._abandoned:
            self._abandoned = True
            LOGGERS[self._name].abandon()
            self._reporter.warn(
                f"The {self._name} logger stopped: {cause}\n"
                f"Training is unharmed. Once that has ended, log what is missing: {self._command}"
            )

    def finish(self) -> None:
        self._ended.set()
        try:
            with self._reporter.task(f"Finishing the {self._name} log"):
                self._thread.join(_SECONDS_TO_FINISH)
        finally:
            if self._thread.is_alive():
                self._abandon("it had not caught up when the run ended.")
