"""The time that a rental is billed by, and waited on."""

import time
from collections.abc import Iterator

now = time.time
sleep = time.sleep


def polling(seconds: float, pause: float) -> Iterator[None]:
    """Yield at once, then after each pause, until the time is up."""
    deadline = now() + seconds
    yield
    while now() < deadline:
        sleep(pause)
        yield
