"""Keep a command going, with its own exit status, whatever becomes of its terminal and pipes."""

import errno
import io
import os
import signal
import sys

from overnight.addresses import redacted
from overnight.training.ranks import under_torchrun

# A terminal that has hung up gives EIO, and a broken pipe on Windows gives EINVAL.
_NO_READER = {errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF, errno.EINVAL}


class _Output(io.TextIOWrapper):
    """A standard stream that goes on into the null device once a write has failed."""

    lost = False

    def write(self, text: str) -> int:
        try:
            super().write(_without_typed_credentials(text) if self is sys.stderr else text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def flush(self) -> None:
        try:
            super().flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.lost = True
        _point_at_null(self.fileno())
        # A result that did not fit on the disk is a failure. Progress that did not is none.
        if self.fileno() == 1 and error.errno not in _NO_READER:
            raise error


def _without_typed_credentials(text: str) -> str:
    """The parser of the command line repeats what it cannot place, and so may a traceback."""
    for word in sys.argv[1:]:
        text = text.replace(word, redacted(word))
    return text


def guard_streams() -> None:
    """Make the standard streams safe to use. Call this before any file is opened."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        # After `2>&-` the next file to be opened would be number 2, and get the warnings of C libraries.
        if getattr(sys, name) is None:
            _point_at_null(descriptor)
            stream = os.fdopen(descriptor, "w" if descriptor else "r", closefd=False)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)
    sys.stdout, sys.stderr = (
        _Output(
            stream.buffer,
            stream.encoding,
            "backslashreplace",
            line_buffering=bool(stream.line_buffering),
            write_through=getattr(stream, "write_through", False),
        )
        for stream in (sys.stdout, sys.stderr)
    )
    # On a terminal, SIGHUP says only that it has closed. Elsewhere someone sent it, to stop the run.
    # torchrun passes it on and then kills its workers, so they must hear it and save.
    if hasattr(signal, "SIGHUP") and any(map(os.isatty, range(3))) and not under_torchrun():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def stdout_is_lost() -> bool:
    """Return whether nobody reads stdout any more, so that work done only for it can end."""
    return isinstance(sys.stdout, _Output) and sys.stdout.lost


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)
