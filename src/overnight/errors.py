"""The error that users see."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class OvernightError(Exception):
    """Something that the user can put right. The command exits 2 with this text and no traceback."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()


class Stopped(KeyboardInterrupt):
    """A signal ended training early, after the run was saved. The command exits with 128 plus its number."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


class JobFailed(RuntimeError):
    """Processes that we started have failed, and have said why. The command exits with their status."""

    def __init__(self, status: int) -> None:
        super().__init__(f"The job's processes exited with status {status}.")
        self.status = status


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not known: the nearest one, or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise OvernightError(
            f'This needs {error.name}: in the overnight project\'s folder, run pip install ".[{extra}]"'
        ) from error
