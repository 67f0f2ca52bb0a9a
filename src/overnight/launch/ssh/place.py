"""`--on ssh://[USER@]HOST[:PORT][/FOLDER]`: a machine that the user already has."""

import dataclasses
import re
import shlex
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from overnight.data.sources.source import slug
from overnight.errors import OvernightError
from overnight.launch import places
from overnight.launch.place import RECORD, LaunchRequest, Status, Unreachable, folder_status
from overnight.launch.ssh import bundle
from overnight.launch.ssh.host import Host
from overnight.launch.ssh.workspace import Workspace, shell_path
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.training.loggers.wandb import shared_variables
from overnight.units import format_bytes

_ADDRESS = r"(?i)ssh://(?:([^/]+)@)?(?:\[([^/\]]+)\]|([^/:@]+))(?::(\d{1,5}))?(/.*)?"


@dataclass(frozen=True)
class Ssh:
    host: Host
    parent: str = "~/overnight"
    folder: str | None = dataclasses.field(default=None, compare=False)
    fetched: bool = dataclasses.field(default=False, compare=False)
    """The run is finished and fetched, so nothing more depends on the host."""

    @classmethod
    def named(cls, address: str) -> Self:
        match = re.fullmatch(_ADDRESS, address)
        if match is None or not 0 < int(match[4] or 22) < 65536:
            raise OvernightError(f"--on cannot be {address!r}.", "Write ssh://[USER@]HOST[:PORT][/FOLDER].")
        host = Host(match[2] or match[3], match[1], int(match[4]) if match[4] else None)
        path = re.sub(r"^/~(/|$)", "~/", match[5] or "/")
        return cls(host) if path == "/" else cls(host, path)

    def preview(self, request: LaunchRequest) -> str:
        if self.folder:
            again = ", or in a new folder if that one is gone" if self.fetched else ""
            return f"Resume in {self.folder} on {self.host}{again}."
        sent = bundle.run_bundle(request.run, request.settings, self.parent)
        text = [f"  {path!s}" for name, path in sent.contents.items() if name.startswith("text/")]
        wanted = bundle.requirements(request.settings)
        versions = bundle.installed_versions(wanted)
        pins = " ".join(f"{name}=={version}" for name, version in versions.items() if name != "torch")
        return "\n".join(
            [
                f"In a new folder under {self.parent} on {self.host}:",
                f"Send this package, and install what the host lacks of: {' '.join(wanted)}",
                f"Keep its torch, and otherwise use this machine's versions: {pins}",
                "Run `overnight doctor --quick` there.",
                f"Send the run and {len(text):,} files of text, {format_bytes(sent.size)} in all.",
                *text,
                "Start `overnight resume` there, detached.",
            ]
        )

    def start(self, request: LaunchRequest) -> None:
        if self.folder is None or self._was_deleted():
            place = dataclasses.replace(self, folder=self._deploy(request), fetched=False)
        else:
            place = dataclasses.replace(self, fetched=False)
            place._workspace.set_up(request.settings, request.reporter)
            place._workspace.check(request.settings, request.reporter)
        places.record(request.run, place)  # First, in case the reply to the start is lost.
        place._workspace.start(request.procs, request.changes, secrets=shared_variables(request.settings))
        # The host has applied the changes to its copy. The next set-up reads these from ours.
        stored, asked = request.run.settings, request.settings
        training = stored.training.replace(device=asked.training.device, precision=asked.training.precision)
        request.run.write_settings(stored.replace(ssh=asked.ssh, training=training))

    def status(self, run: Run) -> Status:
        if self.fetched:
            return folder_status(run, str(self.host), "stopped")
        try:
            return dataclasses.replace(self._workspace.status(run), note=f"Its folder there is {self.folder}")
        except OvernightError as error:
            giving_up = f"If the run there is gone for good, delete {run.path / RECORD}."
            raise type(error)(error.cause, f"{error.remedy} {giving_up}".strip()) from None

    def stop(self, run: Run, reporter: Reporter) -> None:
        if not self.fetched:
            self._workspace.stop()

    def fetch(self, run: Run, reporter: Reporter) -> None:
        if self._was_deleted():
            reporter.info(f"{run.path} is all here, and its folder on {self.host} is gone.")
            return
        self._workspace.fetch(run, reporter)
        if run.finished:
            places.record(run, dataclasses.replace(self, fetched=True))
            reporter.info(f"The run is all here. {self.folder} on {self.host} is yours to delete.")

    def leave(self, run: Run, reporter: Reporter) -> None:
        if not self.fetched:
            self.fetch(run, reporter)

    @property
    def _workspace(self) -> Workspace:
        if self.folder is None:
            raise OvernightError(f"{RECORD} names no folder on {self.host}.", "Restore it, or delete it.")
        return Workspace(self.host, self.folder)

    def _was_deleted(self) -> bool:
        """Return whether the user has deleted the fetched run's folder on the host."""
        folder = shlex.quote(self._workspace.folder)
        return self.fetched and bool(self.host.run(f"[ -d {folder}/run ] || echo deleted"))

    def _deploy(self, request: LaunchRequest) -> str:
        """Make and fill a new folder. If that fails, nothing is left on the host."""
        parent = shell_path(self.parent)
        absolute = self.host.run(f"mkdir -p {parent} && cd {parent} && pwd").removesuffix("\n").rstrip("/")
        workspace = Workspace(
            self.host, f"{absolute}/{slug(request.run.path.resolve().name)}-{uuid.uuid4().hex[:8]}"
        )
        try:
            _set_up_and_check(workspace, request)
            workspace.send(request.run, request.reporter)
        except BaseException:
            with suppress(Unreachable):
                self.host.run(f"rm -rf {shlex.quote(workspace.folder)}")
            raise
        return workspace.folder


def _set_up_and_check(workspace: Workspace, request: LaunchRequest) -> None:
    """A refusal deletes the new workspace, so a command in its remedy must name the host's own Python."""
    python = workspace.set_up(request.settings, request.reporter)
    try:
        workspace.check(request.settings, request.reporter)
    except Unreachable:
        raise
    except OvernightError as error:
        ours = r"(?m)^( +(?:uv pip install --python )?).*/venv/bin/python'?"
        remedy = re.sub(ours, lambda found: found[1] + shlex.quote(python), error.remedy)
        raise OvernightError(error.cause, remedy) from None
