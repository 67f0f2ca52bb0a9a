"""Several processes on this machine, through torchrun's own launcher."""

import logging
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from overnight import addresses
from overnight.data.parallel import allowed_cores
from overnight.errors import JobFailed, OvernightError, Stopped
from overnight.launch import STARTED_VARIABLE
from overnight.reporter import Reporter
from overnight.training.signals import stop_signals


def default_processes(device: str | None, reporter: Reporter | None = None) -> int:
    """Return one process for each GPU like the first, or else one."""
    from overnight.models import cuda

    if device not in (None, "cuda") or cuda.find_gpu() is None:
        return 1
    alike, count = len(cuda.gpus_like_first()), cuda.count_gpus()
    if alike < count and reporter:
        reporter.warn(
            f"Using {alike} of {count} GPUs, as the others are unlike the first and the slowest sets the pace."
            f" --procs {count} uses them all."
        )
    return alike


@contextmanager
def _passing_signals_on(received: list[int]) -> Iterator[None]:
    """Left to torch 2.11's launcher, a signal gives the workers 30 s, with no way to ask for more."""
    others = set(psutil.Process().children())

    def pass_on(number: int, _frame: object) -> None:
        received.append(number)
        workers = set(psutil.Process().children()) - others
        if not workers:
            raise Stopped(number)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.send_signal(number)

    previous = {number: signal.signal(number, pass_on) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_on_ranks(arguments: list[str], processes: int, started: float) -> None:
    """Run `overnight ARGUMENTS` in each process. Their stderr is ours; their stdout is dropped."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException, Std
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    # A worker that fails says why itself; the launcher would add pages that do not.
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    logging.getLogger("torch.distributed.launcher").setLevel(logging.CRITICAL)
    environment = dict(os.environ)
    os.environ.update(addresses.environment() | {STARTED_VARIABLE: str(started)})
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, allowed_cores() // processes)))
    received: list[int] = []
    try:
        with tempfile.TemporaryDirectory() as logs, _passing_signals_on(received):
            config = LaunchConfig(
                min_nodes=1,
                max_nodes=1,
                nproc_per_node=processes,
                run_id=uuid.uuid4().hex,
                rdzv_backend="c10d",
                rdzv_endpoint="127.0.0.1:0",
                local_addr="127.0.0.1",
                max_restarts=0,
                signals_to_handle="SIGQUIT",
                logs_specs=DefaultLogsSpecs(log_dir=logs, redirects=Std.OUT),
            )
            # Without -P, Python files in the working folder, which may be the text, would be imported.
            elastic_launch(config, sys.executable)("-P", "-m", "overnight", *arguments)
    except SignalException as error:
        raise Stopped(error.sigval) from None
    except ChildFailedError as error:
        if received:
            raise Stopped(received[0]) from None
        rank, failure = min(error.failures.items(), key=lambda item: item[1].exitcode >= 0)
        if failure.exitcode < 0 and not any(other.exitcode == 2 for other in error.failures.values()):
            raise OvernightError(
                f"Rank {rank} was killed by {failure.signal_name()}.",
                "SIGKILL often means too little memory. `overnight resume` continues from the last checkpoint.",
            ) from None
        raise JobFailed(max(other.exitcode for other in error.failures.values())) from None
    finally:
        os.environ.clear()
        os.environ.update(environment)
