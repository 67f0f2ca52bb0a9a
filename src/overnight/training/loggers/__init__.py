"""Loggers copy `metrics.jsonl` to TensorBoard and to Weights & Biases.

Each follows that file from a process of its own (`__main__.py`), so training neither calls one nor waits for one.
"""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from overnight.config import Settings
from overnight.errors import shell_command
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.loggers.logger import Logger
from overnight.training.loggers.tensorboard import TensorBoard
from overnight.training.loggers.wandb import WeightsAndBiases

LOGGERS: dict[str, type[Logger]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}

_SECONDS_TO_FINISH = 60.0


def check_loggers(settings: Settings) -> None:
    """Refuse a logger whose extra or login is missing."""
    for name in settings.training.loggers:
        LOGGERS[name].check()


@contextmanager
def following(run: Run, seconds: float, reporter: Reporter) -> Iterator[None]:
    """Have the run's loggers follow it during this block, and catch up at its end. Its clock reads `seconds`."""
    with ExitStack() as started:
        for name in run.settings.training.loggers:
            try:
                started.callback(_Follower(name, run, time.time() - seconds, reporter).finish)
            except OSError as error:
                reporter.warn(f"The {name} logger could not start: {error}")
        yield


class _Follower:
    def __init__(self, name: str, run: Run, origin: float, reporter: Reporter) -> None:
        self._name, self._run, self._reporter = name, run, reporter
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name, run.path.absolute(), str(origin)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for training, whose last steps must still be logged.
        )
        self._failure = ""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for level, message in map(json.loads, lines):
                if level == "failed":
                    self._failure = message
                else:
                    getattr(self._reporter, level)(message)
        if status := self._process.wait():
            names = ",".join(self._run.settings.training.loggers)
            command = shell_command("overnight", "resume", str(self._run.path), "--log", names)
            self._reporter.warn(
                f"The {self._name} logger stopped: {self._failure or f'its exit status is {status}'}\n"
                f"Training is unharmed. Once that has ended, log what is missing: {command}"
            )

    def finish(self) -> None:
        assert self._process.stdin
        try:
            with suppress(OSError), self._process.stdin as pipe:
                pipe.write(b"\n")
            with self._reporter.task(f"Finishing the {self._name} log"):
                self._process.wait(_SECONDS_TO_FINISH)
        except subprocess.TimeoutExpired:
            self._failure = f"it had not caught up {_SECONDS_TO_FINISH:g} s after training ended."
        finally:
            self._process.kill()
            self._listener.join()
