"""The runs and caches in some folders, with the automatic caches and every known run that may use one."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from overnight.comparison.folder import SweepFolder
from overnight.errors import OvernightError
from overnight.run import Run, registry
from overnight.storage.caches import StoredCache, automatic_folder
from overnight.storage.runs import StoredRun, read_runs
from overnight.storage.walk import find


def existing_folders(names: Sequence[str]) -> list[Path]:
    paths = [Path(name).expanduser() for name in names]
    for name, path in zip(names, paths, strict=True):
        if not (name and path.is_dir()):
            cause = "is not a folder" if name and path.exists() else "does not exist"
            raise OvernightError(f"{name!r} {cause}.", "Give a run, a cache, or a folder that holds some.")
    return paths


class Survey:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = [folder.resolve() for folder in folders]
        runs, caches = find(self.folders)
        automatic = find([automatic_folder().resolve()])[1]
        self.runs = read_runs(runs)
        self.caches = [StoredCache.read(path) for path in sorted({*caches, *automatic})]

    @cached_property
    def _all_runs(self) -> dict[Path, StoredRun]:
        """The runs here, those in the registry, and any that were moved beside a cache, or to the current folder."""
        around = {Path.cwd(), *self.folders, *(each.path for each in self.caches)}
        parents = {folder.parent for folder in around}
        beside = (path for parent in parents for path in [parent, parent.parent, *parent.glob("*/")])
        named = {*registry.registered(), *beside, *Path.cwd().glob("runs/*/")}
        known = {path.resolve() for path in named if _holds_a_run(path)}
        return read_runs(path for path in find(known)[0] if path not in self.runs) | self.runs

    def owner_of(self, run: StoredRun) -> StoredRun | None:
        """Return the run that this one is a stage of, or the sweep that it is in."""
        parent = self._all_runs.get(run.path.parent)
        return parent if parent and (run.path in parent.members or parent.state == "damaged") else None

    def unfinished(self, run: StoredRun) -> StoredRun | None:
        """Return the outermost of this run and those that it is part of which is not known to be finished."""
        owner = self.owner_of(run)
        return (owner and self.unfinished(owner)) or (None if run.state == "finished" else run)

    def about_to_read(self) -> StoredRun | None:
        """Return a run that may yet have to prepare its text, if there is one."""
        return next((run for run in self._all_runs.values() if run.may_prepare), None)

    def users_of(self, cache: StoredCache) -> list[StoredRun]:
        return [run for _, run in sorted(self._all_runs.items()) if run.may_use(cache.path, cache.sources)]


def _holds_a_run(path: Path) -> bool:
    try:
        return Run.is_run(path) or SweepFolder.is_sweep(path)
    except OSError:  # It is another user's.
        return False
