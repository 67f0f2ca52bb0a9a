"""The errors that users see, and the remedies that several of them share."""

import difflib
import importlib.machinery
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from types import ModuleType

from overnight.addresses import redacted


class OvernightError(Exception):
    """Something that the user can put right. The command exits 2 with this text and no traceback."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        cause, remedy = redacted(cause), redacted(remedy)
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()


class TrainingDiverged(OvernightError):
    """The loss would not stay finite. Training again with the same settings would end the same way."""


class Stopped(KeyboardInterrupt):
    """A signal ended training early, after the run was saved. The command exits with 128 plus its number."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, since nothing has gone wrong."""
        return ["Stopped by a signal."]


class JobFailed(RuntimeError):
    """Processes that we started have failed, and have said why. The command exits with their status."""

    def __init__(self, status: int) -> None:
        super().__init__(f"The job's processes exited with status {status}.")
        self.status = status


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the remedy for an unknown name: the nearest one, or else all of them."""
    choices = sorted(known)
    typed = name.lower()
    section, _, last = typed.rpartition(".")

    def is_near(choice: str) -> bool:
        # Settings are compared without their section, which would make any two in it look alike.
        ours, theirs = (last, choice.rpartition(".")[2]) if "." in choice else (typed, choice)
        is_prefix = len(ours) > 1 and theirs.startswith(ours)
        return is_prefix or difflib.SequenceMatcher(None, ours, theirs).ratio() >= 0.7

    if nearest := difflib.get_close_matches(typed, list(filter(is_near, choices)), n=1, cutoff=0):
        return f"Did you mean {nearest[0]}?"
    in_section = [choice for choice in choices if choice.startswith(f"{section}.")]
    return f"Choose from: {', '.join(in_section or choices)}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise OvernightError(
            f"This needs {error.name}, which comes with overnight's `{extra}` extra.",
            extra_remedy(extra, module.partition(".")[0]),
        ) from error


def extra_remedy(extra: str, *packages: str) -> str:
    """Say how to install an extra. `packages` stand in where overnight's own metadata is missing."""
    return f"Install it: {install_command(*_extra_requirements(extra) or packages)}"


def shell_command(*words: str) -> str:
    """Quote a command so that it can be pasted into this system's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def install_command(*requirements: str) -> str:
    """Return the shell command that installs packages for the running Python, from any folder."""
    python = shell_command(sys.executable)
    # The environments that uv makes have no pip. Asking `importlib.util` would make setuptools believe that
    # pip is running, and `torch.compile` would then fail to import it.
    has_pip = importlib.machinery.PathFinder.find_spec("pip")
    installer = f"{python} -m pip install" if has_pip else f"uv pip install --python {python}"
    return " ".join([installer, *(f'"{requirement}"' for requirement in requirements)])


def _extra_requirements(extra: str) -> list[str]:
    """List an extra's own packages, since `overnight[extra]` on an index is someone else's."""
    from importlib import metadata

    try:
        lines = [line.partition(";") for line in metadata.requires("overnight") or []]
    except metadata.PackageNotFoundError:  # A host reached by --on has the package's files alone.
        return []
    return [name.strip() for name, _, marker in lines if re.search(f"extra == .{extra}.$", marker)]
