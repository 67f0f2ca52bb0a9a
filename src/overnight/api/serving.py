"""`serve`."""

import os
import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from overnight.api.options import command, listed
from overnight.config.requests import ServeRequest
from overnight.errors import OvernightError, import_extra
from overnight.files import escaped

if TYPE_CHECKING:
    from overnight.serving.server import Server

_KEY_VARIABLE = "OVERNIGHT_API_KEY"


@command(ServeRequest)
def serve(request: ServeRequest) -> "Server":
    """The server has `url`, `models`, `wait()` and `close()`."""
    reporter, names, port = request.reporter, listed(request.models), request.port
    host = request.host.strip().strip("[]").lower()
    api_key = os.environ.get(_KEY_VARIABLE) or None if request.api_key is None else request.api_key
    for module in ("starlette", "uvicorn"):
        import_extra(module, "serve")
    _check_options(names, port, host, api_key)

    from overnight.serving.completions import Served
    from overnight.serving.scheduler import Scheduler
    from overnight.serving.server import Server, listen

    with ExitStack() as on_failure:
        listener, served = on_failure.enter_context(listen(host, port)), []
        scheduler = on_failure.enter_context(closing(Scheduler()))
        for name, short in zip(names, _short_names(names), strict=True):
            with reporter.task(f"Loading {name}"):
                engine = scheduler.load(name)
                if engine.tokenizer.chat is None:
                    reporter.info(f"{name} is a base model: it is served for completions, and not for chat.")
            served.append(Served(escaped(short), name, engine))
        server = Server(listener, served, scheduler, api_key, reporter)
        on_failure.pop_all()
    if request.wait:
        reporter.info(f"Serving at {server.url}")
        server.wait()
    return server


def _check_options(names: list[str], port: int, host: str, api_key: str | None) -> None:
    from overnight.serving.guard import is_loopback

    if not names or len(set(names)) < len(names):
        raise OvernightError(
            "`serve` needs each model once.", "Name runs, `transformers` folders or Hub models."
        )
    if not 0 <= port < 2**16:
        raise OvernightError("--port is out of range.", "It must be from 1 to 65535, or 0 for any free port.")
    if api_key is not None and not re.fullmatch("[!-~]+", api_key):
        raise OvernightError(
            "The API key is empty, or cannot be sent in a header.",
            "Use ASCII letters, digits and signs, with no space.",
        )
    if not (api_key or is_loopback(host)):
        raise OvernightError(
            f"--host {host} lets other machines in, and so needs a key.",
            f"Add --api-key KEY or set {_KEY_VARIABLE}. Without one, keep 127.0.0.1 and forward the port with ssh -L.",
        )


def _short_names(names: list[str]) -> list[str]:
    """A folder is known by its last name, unless two share one."""
    short = [path.resolve().name if (path := Path(name).expanduser()).exists() else name for name in names]
    return [each if short.count(each) == 1 else name for name, each in zip(names, short, strict=True)]
