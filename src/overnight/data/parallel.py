"""Threads for work that releases the GIL, with results in a fixed order."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def allowed_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the cores that this process may really use: a container can see 128 and own 16."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue  # The other version of cgroups, or "max".
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def default_workers() -> int:
    return min(8, allowed_cores())


class Workers(ThreadPoolExecutor):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._ahead = count + 1

    def in_order(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Map in order, taking only a few items ahead of the caller."""
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self.submit(function, item))
            if len(running) > self._ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
