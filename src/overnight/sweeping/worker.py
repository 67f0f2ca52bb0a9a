"""Train one trial. As a program, do so for each line of input, so that torch is imported once for many."""

import dataclasses
import gc
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pydantic import TypeAdapter

from overnight.comparison.folder import SweepFolder, Trial, lack_of_room
from overnight.errors import OvernightError, TrainingDiverged
from overnight.launch import skip_needless_collections
from overnight.pipeline import spend_budget
from overnight.report.findings import divergence
from overnight.report.history import History
from overnight.report.snapshot import RunSnapshot
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.budget import Stopwatch

Train = Callable[[Run, Stopwatch, Reporter], object]


@dataclasses.dataclass(frozen=True)
class Reply:
    trial: Trial
    warnings: list[str]
    lack_of_room: str | None = None


class _Warnings(Reporter):
    def __init__(self) -> None:
        self.said: list[str] = []

    def warn(self, message: str) -> None:
        self.said.append(message)


def train_trial(folder: SweepFolder, trial: Trial, train: Train = spend_budget) -> Reply:
    """Take the trial's run to its end, and say how it ended. A signal raises `Stopped`."""
    run, reporter = folder.run_of(trial), _Warnings()
    try:
        if not run.finished:
            with Stopwatch(time.time()) as stopwatch:
                train(run, stopwatch, reporter)
        snapshot = RunSnapshot.read(trial.name, run, History(run.metrics_path))
        if found := divergence(snapshot):
            trial = dataclasses.replace(trial, state="diverged", problem=found[0])
        else:
            steps = snapshot.result.steps if snapshot.result else None
            trial = dataclasses.replace(trial, state="finished", steps=steps)
    except TrainingDiverged as error:
        trial = dataclasses.replace(trial, state="diverged", problem=error.cause)
    except (OvernightError, OSError) as error:
        if cause := lack_of_room(error):
            return Reply(trial, [], cause)
        trial = trial.refused(error if isinstance(error, OvernightError) else OvernightError(str(error)))
    gc.collect()  # The next run needs the device's memory.
    # Of a run that failed, its row says enough.
    return Reply(trial, [] if trial.problem else reporter.said)


def _serve(folder: SweepFolder) -> None:
    # Whatever a library prints must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The input ends when the sweep is stopped or killed. Either way, the run in hand saves and stops."""
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as requests:
            for line in requests:
                lines.put(line)
        lines.put(b"")
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    for line in iter(lines.get, b""):
        reply = train_trial(folder, TypeAdapter(Trial).validate_json(line))
        replies.write(TypeAdapter(Reply).dump_json(reply) + b"\n")


if __name__ == "__main__":
    skip_needless_collections()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _serve(SweepFolder(sys.argv[1]))
