"""One run's folder on a host.

It holds `package/` and `venv/`, the `text/` that was sent, and the `run/` itself. For a watchdog, `ended`
appears when training does, and `fetching` is touched while a copy is under way.
"""

import dataclasses
import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from overnight.config import Settings
from overnight.diagnosis.results import DoctorResult
from overnight.errors import OvernightError
from overnight.launch.place import Status, Unreachable
from overnight.launch.ssh import bundle, fetching
from overnight.launch.ssh.host import Host
from overnight.reporter import Reporter
from overnight.run import Run

Reply = TypeVar("Reply")

# The first is where Vast.ai's images keep torch. Then a login's own, whose PATH a command over ssh lacks.
_TRY_USUAL_PYTHONS = (
    "try /venv/main/bin/python; try python3; try python; try /opt/conda/bin/python;"
    """ try "$("$SHELL" -lc 'command -v python3' | tail -n 1)\""""
)
_IS_RECENT = "import sys; assert sys.version_info >= (3, 11)"
_HAS_TORCH = f"{_IS_RECENT}; import importlib.util; assert importlib.util.find_spec('torch')"
_NO_PYTHON = "No Python 3.11 or newer was found. Name one with --set ssh.python=PATH."
_SECONDS_TO_SAVE = 600
_SECONDS_TO_CHECK = 600


@dataclass(frozen=True)
class _Environment:
    """What `bootstrap.py` prints."""

    python: str
    other_versions: dict[str, str]


@dataclass(frozen=True)
class Workspace:
    host: Host
    folder: str
    """An absolute path."""

    def set_up(self, settings: Settings, reporter: Reporter, timeout: float | None = None) -> str:
        """Send this package, and install this machine's versions beside the host's Python. Return that Python."""
        wanted = bundle.requirements(settings)
        versions = bundle.installed_versions(wanted)
        self._unpack(bundle.package(wanted, versions), "Sending overnight", reporter, timeout, "package")
        tries, failure = _TRY_USUAL_PYTHONS, _NO_PYTHON
        if named := settings.ssh.python:
            tries, failure = f"try {shell_path(named)}", f"{named} cannot be used. {_NO_PYTHON}"
        script = (
            'try() { "$1" -c "$test" 2>/dev/null && exec "$1" -P package/overnight/launch/ssh/bootstrap.py; };'
            f" for test in {shlex.join([_HAS_TORCH, _IS_RECENT])}; do {tries}; done;"
            f" echo {shlex.quote(failure)} >&2; exit 1"
        )
        with reporter.task("Setting up"):
            made = self._parse(_Environment, self._run(script, timeout=timeout))
        if others := [f"{name} {has} for {versions.get(name)}" for name, has in made.other_versions.items()]:
            reporter.warn(
                f"{self.host} cannot install some of this machine's versions, and uses {', '.join(others)}."
            )
        return made.python

    def check(self, settings: Settings, reporter: Reporter, rented: bool = False) -> None:
        """Run the doctor's quick checks. A rented host must pass all but compiling; one's own must be able to train."""
        training = settings.training
        flags = ""
        if training.device:
            flags = f"--set=training.device={training.device}"
        elif rented:  # A driver that lists no GPU would leave training on the CPU, at the GPU's price.
            flags = "$(command -v nvidia-smi >/dev/null && echo --set=training.device=cuda)"
        if training.precision:
            flags += f" --set=training.precision={training.precision}"
        if rented and training.compile:
            flags += " --set=training.compile=true"
        elif rented and training.compile is None and training.device != "cpu":
            flags += " $(command -v nvidia-smi >/dev/null && echo --set=training.compile=true)"
        doctor = f"venv/bin/python -P -m overnight doctor --quick --json {flags}"
        # It reports even when it fails. Without a report, its stderr says why.
        script = f'report=$({doctor}); [ -n "$report" ] && printf %s "$report"'
        with reporter.task("Checking the host"):
            result = self._parse(DoctorResult, self._run(script, timeout=_SECONDS_TO_CHECK))
        failed = [check for check in result.checks if not check.ok]
        # Without a compiler training goes on eagerly, and the next host would have the same image.
        fatal = (
            failed if not result.can_train else [each for each in failed if rented and each.name != "compile"]
        )
        if fatal:
            raise OvernightError(
                f"{self.host} fails the {fatal[-1].name} check: {fatal[-1].detail}", fatal[-1].remedy or ""
            )
        for check in failed:
            reporter.warn(f"{self.host} fails the {check.name} check: {check.detail} {check.remedy}")

    def send(self, run: Run, reporter: Reporter) -> None:
        self._unpack(bundle.run_bundle(run, run.settings, self.folder), "Sending the run", reporter, None)

    def start(
        self,
        procs: int | None = None,
        changes: Mapping[str, Any] | None = None,
        spent: float = 0.0,
        stop_after: float | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        """Start or resume, detached, with `spent` seconds on the clock. `secrets` join its environment."""
        request = {"procs": procs, "spent": spent, "stop_after": stop_after}
        self._ask("start", type(None), **request, changes=dict(changes or {}), secrets=dict(secrets or {}))

    def status(self, run: Run) -> Status:
        return dataclasses.replace(self._ask("status", Status), run=str(run.path), place=str(self.host))

    def stop(self) -> None:
        self._ask("stop", type(None), timeout=_SECONDS_TO_SAVE + 120, patience=_SECONDS_TO_SAVE)

    def fetch(self, run: Run, reporter: Reporter, checkpoints: bool = True) -> None:
        """Return only once every file has arrived and been checked."""
        with run.locked():
            listing = self._ask("snapshot", list[fetching.Listed], timeout=None, checkpoints=checkpoints)
            fetching.fetch(self.host, self.folder, listing, run, reporter)
            with suppress(Unreachable):
                self._run("rm -rf outbox")

    def _unpack(
        self, sent: bundle.Bundle, what: str, reporter: Reporter, timeout: float | None, replacing: str = ""
    ) -> None:
        folder = shlex.quote(self.folder)
        script = f"umask 077 && mkdir -p {folder} && cd {folder} && rm -rf {replacing} && tar xzof -"
        with reporter.task(what, sent.size, "bytes") as task:
            self.host.run(script, lambda stream: sent.write(stream, task), timeout)

    def _ask(self, verb: str, kind: type[Reply], timeout: float | None = 120, **request: Any) -> Reply:
        script = f"exec venv/bin/python -P -m overnight.launch.ssh.agent {verb}"
        return self._parse(kind, self._run(script, json.dumps(request, default=str).encode(), timeout))

    def _parse(self, kind: type[Reply], reply: str) -> Reply:
        try:
            return TypeAdapter(kind).validate_json(reply)
        except ValidationError as error:
            problem = error.errors()[0]
            raise OvernightError(
                f"The reply of {self.host} was refused, at {problem['input']!r:.80}: {problem['msg']}."
            ) from None

    def _run(self, script: str, input: bytes = b"", timeout: float | None = 120) -> str:
        return self.host.run(f"cd {shlex.quote(self.folder)} || exit; {script}", input, timeout)


def shell_path(path: str) -> str:
    """A path as one word of a script, in which only a leading `~/` means anything."""
    return '"$HOME"/' + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)
