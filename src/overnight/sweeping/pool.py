"""Worker processes that train trials side by side, each on its own GPU or its share of the cores."""

import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil
import torch
from pydantic import TypeAdapter

from overnight import addresses
from overnight.comparison.folder import SweepFolder, Trial
from overnight.data.parallel import allowed_cores
from overnight.errors import OvernightError, Stopped
from overnight.models import cuda
from overnight.sweeping.worker import Reply
from overnight.training.signals import StopRequest

# Guessed: torch with a run's activations; and the weights, gradients, optimizer state and a checkpoint's copy.
_BYTES_PER_WORKER, _BYTES_PER_PARAMETER = 1.5e9, 40
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Devices:
    kind: str
    gpus: Sequence[str] = ()
    """As `CUDA_VISIBLE_DEVICES` names them."""

    @classmethod
    def find(cls, kind: str | None) -> "Devices":
        if kind in (None, "cuda") and cuda.find_gpu():
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            # Unlike GPUs may train in unlike precisions, which would pass for an effect of the settings.
            return cls("cuda", [visible.split(",")[i] if visible else str(i) for i in cuda.gpus_like_first()])
        return cls(kind or ("mps" if torch.backends.mps.is_available() else "cpu"))

    def usual_workers(self, parameters: int) -> int:
        if self.kind != "cpu":
            return len(self.gpus) or 1
        fitting = psutil.virtual_memory().available // (_BYTES_PER_WORKER + _BYTES_PER_PARAMETER * parameters)
        return max(1, min(allowed_cores(), int(fitting)))

    def environments(self, workers: int) -> list[dict[str, str]]:
        shared = {"OMP_NUM_THREADS": str(max(1, allowed_cores() // workers))} | dict(os.environ)
        shared |= addresses.environment()
        if not self.gpus:
            return [shared] * workers
        return [shared | {"CUDA_VISIBLE_DEVICES": self.gpus[i % len(self.gpus)]} for i in range(workers)]


class _Worker:
    def __init__(
        self,
        folder: SweepFolder,
        environment: Mapping[str, str],
        replies: "queue.SimpleQueue[tuple[_Worker, bytes]]",
    ) -> None:
        self.environment = environment
        self.trial: Trial | None = None
        # In its own session, so that Ctrl-C reaches the sweep alone, which passes it on once.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "overnight.sweeping.worker", str(folder.path.absolute())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environment,
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(replies,), daemon=True).start()

    def _listen(self, replies: "queue.SimpleQueue[tuple[_Worker, bytes]]") -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                replies.put((self, line))
        replies.put((self, b""))

    def give(self, trial: Trial | None) -> None:
        """Hand the worker its next trial. With None it saves the one in hand, if any, and exits."""
        assert self.process.stdin
        self.trial = trial
        with suppress(OSError):  # If it has died, its output ends too, and that is heard.
            if trial is None:
                self.process.stdin.close()
            else:
                self.process.stdin.write(TypeAdapter(Trial).dump_json(trial) + b"\n")


def train_side_by_side(
    folder: SweepFolder, trials: Sequence[Trial], environments: Sequence[Mapping[str, str]], stop: StopRequest
) -> Generator[Reply, None, None]:
    """Yield each trial as it ends. A worker that dies costs only its own trial."""
    waiting = deque(trials)
    replies: queue.SimpleQueue[tuple[_Worker, bytes]] = queue.SimpleQueue()
    workers = [_Worker(folder, environment, replies) for environment in environments]
    try:
        for worker in workers:
            worker.give(waiting.popleft() if waiting else None)
        while any(worker.trial for worker in workers):
            heard = None
            with suppress(queue.Empty):
                heard = replies.get(timeout=_POLL_SECONDS)
            if stop.signal:
                raise Stopped(stop.signal)
            if heard is None:
                continue
            worker, line = heard
            if worker.trial is None:
                continue
            if line:
                reply = TypeAdapter(Reply).validate_json(line)
            else:
                reply = Reply(worker.trial.refused(_death(worker.process.wait())), [])
                worker.give(None)
                if waiting:
                    workers.append(worker := _Worker(folder, worker.environment, replies))
            worker.give(waiting.popleft() if waiting else None)
            yield reply
    finally:
        try:
            for worker in workers:
                worker.give(None)
            for worker in workers:
                worker.process.wait()
        finally:  # After a second Ctrl-C.
            for worker in workers:
                worker.process.kill()


def _death(status: int) -> OvernightError:
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return OvernightError(f"Its process {how}.", "If memory ran out, give fewer --procs.")
