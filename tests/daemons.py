"""Servers that end with the test, even a test that is killed, and take all that they started with them."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from select import select

import psutil

_PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def daemons(*commands, log, env=None):
    """Yield the keeper: a process that adopts their orphans, and kills them all when our pipe to it closes."""
    with log.open("ab") as output:
        keeper = subprocess.Popen(
            [sys.executable, __file__, json.dumps(commands, default=str)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,
        )
    try:
        yield psutil.Process(keeper.pid)
    finally:
        keeper.communicate()


def kill_descendants(keeper, spare=()):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.pid not in spare and process.status() != psutil.STATUS_ZOMBIE

    while alive := list(filter(is_alive, keeper.children(recursive=True))):
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.01)


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _keep(commands):
    assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        for command in commands:
            subprocess.Popen(command, stdin=subprocess.DEVNULL)
        while not select([sys.stdin], [], [], 0.1)[0]:
            _reap()
    finally:
        kill_descendants(psutil.Process())
        _reap()


def _reap():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    _keep(json.loads(sys.argv[1]))
