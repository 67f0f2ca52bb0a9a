"""uvicorn runs in a thread of its own, so that a notebook can serve and go on."""

import errno
import os
import socket
import threading
import time
from typing import Self

import uvicorn

from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.serving.app import build_app
from overnight.serving.completions import Served
from overnight.serving.guard import Guard, is_loopback
from overnight.serving.scheduler import Scheduler

_GRACE_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # The second is for a name that no host can have.
        number = getattr(error, "errno", None)
        if number in (errno.EADDRINUSE, errno.EACCES):
            raise OvernightError(
                f"Port {port} cannot be used: {os.strerror(number)}.",
                "Choose another with --port, or 0 for any.",
            ) from None
        raise OvernightError(
            f"--host {host} is not an address of this machine.", "Give 127.0.0.1, or 0.0.0.0 for all of them."
        ) from None


class Server:
    """A server answers at `url` from the moment that it exists. `models` are the names that the API knows."""

    def __init__(
        self,
        listener: socket.socket,
        models: list[Served],
        scheduler: Scheduler,
        api_key: str | None,
        reporter: Reporter,
    ) -> None:
        # Connections inherit this. Without it, an answer's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        self.url = f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}"
        self.models = [model.id for model in models]
        self._scheduler = scheduler
        app = Guard(build_app(models, self._scheduler, reporter), api_key, is_loopback(address))
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        try:
            while self._thread.is_alive():
                time.sleep(
                    0.5
                )  # Ctrl-C cannot end a `join` on Windows, and elsewhere it would spoil the next.
        except KeyboardInterrupt:
            self.close()

    def close(self) -> None:
        """End the answers that are under way, and stop listening."""
        self._scheduler.close()
        self._uvicorn.should_exit = True
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
