"""Fetch a snapshot of a run: over several connections, from where a break left off, and checked.

rsync would do worse: a host may lack it, it uses one connection, and it would change the run before all had arrived.
"""

import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from overnight import files, migrations
from overnight.comparison.folder import SweepFolder, open_run_or_sweep
from overnight.config import Settings
from overnight.data.disk import require_space
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.launch.place import Unreachable, is_run_file
from overnight.launch.ssh.bundle import with_own_paths
from overnight.launch.ssh.host import Host
from overnight.report import RunPage, write_report
from overnight.reporter import Reporter, Task
from overnight.run import Run
from overnight.setup.stages import requests_of

CONNECTIONS = 8
_SMALLEST_PIECE = 1 << 18
_LONGEST_RANGE = 1 << 23
"""Each range tells a watchdog that the copy goes on, so even on a slow line none may take long."""
_BLOCK = 1 << 16
_TRIES = 3
_PAUSE_SECONDS = 1
_SETTINGS, _VALIDATION_TEXT = "config.yaml", "held-out"


@dataclass(frozen=True)
class Listed:
    """One file of a snapshot, as listed by a host that is not trusted."""

    name: str
    size: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class _Piece:
    sha256: str
    start: int
    size: int
    path: Path

    @property
    def missing(self) -> int:
        return max(0, self.size - (self.path.stat().st_size if self.path.exists() else 0))


def fetch(host: Host, folder: str, listing: list[Listed], run: Run, reporter: Reporter) -> None:
    """Nothing in the run changes until every file has arrived and matches its checksum."""
    names = {file.name for file in listing}
    # Stages and a sweep's runs come before the folder that says that they are finished.
    asked = requests_of(run, run.settings)
    stages = {
        f"{path.name}/": Run(path) for path in list(asked)[:-1] if f"{path.name}/{Run.MANIFEST}" in names
    }
    folders = stages | run.folders()
    records = {inside + name for inside, each in folders.items() for name in (_SETTINGS, each.MANIFEST)}
    strangers = {name for name in names if name.endswith(f"/{Run.MANIFEST}")} - records
    if not names >= records or strangers or not all(map(is_run_file, names)):
        raise OvernightError(f"What {host} lists is not a run's files, so nothing was fetched.")
    # A page from there would give commands with the host's paths, so each is written again here.
    pages = {
        name: each for inside, each in folders.items() if (name := inside + each.report_path.name) in names
    }
    needed = (file for file in listing if file.name not in pages)
    wanted = [file for file in needed if file.name in records or not _holds(run.path, file)]
    staging = run.path / ".fetching"
    staging.mkdir(mode=0o700, exist_ok=True)
    checksums = {file.sha256: file for file in wanted}
    for leftover in staging.iterdir():
        if leftover.name.partition(".")[0] not in checksums:
            files.remove(leftover)
    sizes = [file.size for file in wanted]
    arrived = sum(path.stat().st_size for path in staging.iterdir())
    require_space(staging, sum(sizes) + max(sizes) // CONNECTIONS - arrived, "The run")
    with reporter.task("Fetching", sum(file.size for file in checksums.values()), "bytes") as task:
        _download(host, folder, list(checksums.values()), staging, task)
    _publish(wanted, staging, folders, names)
    for inside, each in folders.items():
        _drop_replaced(each, {name.removeprefix(inside) for name in names if name.startswith(inside)})
    files.remove(staging)
    for each in pages.values():
        if not isinstance(each, SweepFolder):
            RunPage(each, reporter).refresh()
        elif runs := each.runs():
            write_report(runs, each.report_path, each.path)


def _holds(folder: Path, file: Listed) -> bool:
    path = folder / file.name
    return path.is_file() and path.stat().st_size == file.size and file_sha256(path) == file.sha256


def _download(host: Host, folder: str, wanted: list[Listed], staging: Path, task: Task) -> None:
    total = sum(file.size for file in wanted)
    for _ in range(_TRIES):
        wanted = [file for file in wanted if not (staging / file.sha256).exists()]
        pieces = [piece for file in wanted for piece in _pieces(file, staging)]
        task.update(total - sum(piece.missing for piece in pieces))
        _copy_pieces(host, folder, pieces, task)
        wanted = [file for file in wanted if not _join(file, staging)]
        if not wanted:
            return
    raise OvernightError(
        f"{wanted[0].name} arrived from {host} with the wrong SHA-256, {_TRIES} times.",
        "The run is as it was, here and there. Fetch it again, or check the host's disk.",
    )


def _pieces(file: Listed, staging: Path) -> list[_Piece]:
    step = max(_SMALLEST_PIECE, -(-file.size // CONNECTIONS))
    return [
        _Piece(file.sha256, start, min(step, file.size - start), staging / f"{file.sha256}.{start}")
        for start in range(0, file.size, step)
    ]


def _copy_pieces(host: Host, folder: str, pieces: list[_Piece], task: Task) -> None:
    """Breaks are forgiven for as long as each try brings something."""
    stalls = 0
    while missing := sum(piece.missing for piece in pieces):
        shares: list[list[_Piece]] = [[] for _ in range(min(CONNECTIONS, -(-missing // _SMALLEST_PIECE)))]
        for piece in sorted(pieces, key=lambda piece: -piece.missing):
            if piece.missing:
                min(shares, key=lambda share: sum(each.missing for each in share)).append(piece)
        # A host that wants a second factor lets in only the connection that the user's ssh shares.
        own = stalls == 0
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            copies = [pool.submit(_copy, host, folder, share, task, own) for share in shares if share]
        cause = f"{host} does not send the files that it lists."
        for copy in copies:
            try:
                copy.result()
            except Unreachable as error:
                cause = error.cause
        stalls = stalls + 1 if sum(piece.missing for piece in pieces) == missing else 0
        if stalls == _TRIES:
            raise Unreachable(cause, "What has arrived is kept: `overnight fetch` continues from there.")
        time.sleep(stalls * _PAUSE_SECONDS)


def _copy(host: Host, folder: str, pieces: list[_Piece], task: Task, own_connection: bool) -> None:
    script = (
        f"cd {shlex.quote(folder)}/outbox && while read -r name start size; do"
        ' touch ../fetching; tail -c "+$start" "$name" | head -c "$size"; done'
    )
    ranges = [
        f"{each.sha256} {each.start + done + 1} {min(_LONGEST_RANGE, each.size - done)}\n"
        for each in pieces
        for done in range(each.size - each.missing, each.size, _LONGEST_RANGE)
    ]
    with host.output_of(script, "".join(ranges).encode(), own_connection=own_connection) as output:
        for piece in pieces:
            missing = piece.missing
            with piece.path.open("ab") as file:
                while missing and (block := output.read(min(missing, _BLOCK))):
                    missing -= file.write(block)
                    task.advance(len(block))


def _join(file: Listed, staging: Path) -> bool:
    """Join the pieces and delete them. Return whether the result has the file's checksum."""
    whole = staging / f"{file.sha256}.whole"
    with whole.open("wb") as joined:
        for piece in _pieces(file, staging):
            with piece.path.open("rb") as part:
                shutil.copyfileobj(part, joined)
            piece.path.unlink()
    if file_sha256(whole) != file.sha256:
        return False
    whole.replace(staging / file.sha256)
    return True


def _publish(wanted: list[Listed], staging: Path, folders: dict[str, Run], names: set[str]) -> None:
    """The manifest goes last, since it is what says that the run is finished."""
    checksums, run, records = {file.name: file.sha256 for file in wanted}, folders[""], []
    for number, (inside, each) in enumerate(folders.items()):
        (draft := staging / f"record-{number}").mkdir()
        for name in (_SETTINGS, each.MANIFEST):
            shutil.copyfile(staging / checksums.pop(inside + name), draft / name)
        fetched = open_run_or_sweep(draft).settings
        records.append((each, with_own_paths(fetched, _own_settings(run, each, fetched)), draft))
    migrations.drop_moved(run.path, names)
    while checksums:
        name, sha256 = checksums.popitem()
        source = staging / sha256
        if sha256 in checksums.values():
            source = shutil.copyfile(source, staging / "twin")
        is_private = (run.path / name).parent.name == _VALIDATION_TEXT
        (run.path / name).parent.mkdir(mode=0o700 if is_private else 0o777, parents=True, exist_ok=True)
        if is_private:
            source.chmod(0o600)
        files.publish(source, run.path / name)
    for each, settings, draft in records:
        each.path.mkdir(exist_ok=True)
        each.write_settings(settings)
        files.publish(draft / each.MANIFEST, each.path / each.MANIFEST)


def _own_settings(run: Run, folder: Run, fetched: Settings) -> Settings:
    """Return the settings that name this machine's files. The host may have gone on to the next stage."""
    if not folder.config_path.exists():
        return requests_of(run, run.settings)[folder.path]
    if folder.settings.teaching.teacher and not fetched.teaching.teacher:
        from overnight.setup.questions import with_conversations

        return with_conversations(folder, folder.settings)
    return folder.settings if fetched.later else requests_of(folder, folder.settings)[folder.path]


def _drop_replaced(run: Run, names: set[str]) -> None:
    """Delete the events and checkpoints of earlier fetches that the host has since replaced."""
    for path in run.path.glob("tensorboard/events.out.*"):  # The host makes them anew when it drops steps.
        if f"tensorboard/{path.name}" not in names:
            path.unlink()
    folders = {
        int(path.name[5:]): path for path in run.checkpoints_path.glob("step-*") if path.name[5:].isdecimal()
    }
    listed = {step for step, path in folders.items() if f"checkpoints/{path.name}/state.json" in names}
    for step in folders.keys() - listed:
        if step < max(listed, default=0):
            files.remove(folders[step])
