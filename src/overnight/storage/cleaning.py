"""What `clean` may remove, and removing it.

Files go by an allow-list: a finished run's optimizer state, the files that a cache's manifest lists, that
cache's extracted text, and downloads. A second copy of weights becomes a hard link. No folder is ever deleted
with what it holds.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from overnight.data.extraction import store
from overnight.errors import OvernightError
from overnight.models.stored import require_sound_model
from overnight.reporter import Displayed
from overnight.run import registry
from overnight.storage.caches import StoredCache, automatic_folder, is_preparing
from overnight.storage.checkpoints import Spare
from overnight.storage.downloads import downloaded_files, downloads_folder
from overnight.storage.runs import StoredRun
from overnight.storage.survey import Survey
from overnight.storage.walk import HALF_REMOVED, freed_by, is_plain_file
from overnight.units import format_bytes

_NOT_FINISHED = {
    "running": "is in use",
    "elsewhere": "is on another machine or in a queue",
    "stopped": "has not finished",
    "damaged": "is damaged",
}
_SUBJECTS = {
    "optimizer state": "A finished run's optimizer state, and any second copy of its weights,",
    "cache": "A token cache",
    "downloads": "Downloads",
}


@dataclass(frozen=True)
class Removal:
    path: str
    kind: Literal["optimizer state", "cache", "downloads"]
    bytes: int
    consequence: str


@dataclass(frozen=True)
class Kept:
    path: str
    reason: str


@dataclass(frozen=True)
class CleanResult(Displayed):
    bytes_freed: int
    removed: list[Removal]
    removable: list[Removal]
    """What could go and is still there, since nobody said yes."""
    kept: list[Kept]

    _view = "storage.cleaned"


class Cleaner:
    """With no `paths`, it cleans the current folder and all automatic caches. Otherwise, only what is theirs."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._everywhere = not paths
        self._links = [path for path in paths if path.is_symlink()]
        self._folders = [path for path in paths or [Path.cwd()] if path not in self._links]

    def preview(self) -> CleanResult:
        survey = Survey(self._folders)
        verdicts = [
            *(Kept(str(link.absolute()), f"it is a link, to {link.resolve()}") for link in self._links),
            *(self._judge_run(run, survey) for run in survey.runs.values()),
            *(self._judge_cache(cache, survey) for cache in survey.caches if self._covers(cache, survey)),
            self._judge_downloads(survey),
        ]
        removable = [each for each in verdicts if isinstance(each, Removal)]
        return CleanResult(0, [], removable, [each for each in verdicts if isinstance(each, Kept)])

    def remove(self, shown: CleanResult) -> CleanResult:
        """Remove what was `shown`. The answer may have taken hours, so each thing is judged again, under a lock."""
        agreed = {Path(each.path): each for each in shown.removable}
        verdicts = [*self._clean_runs(agreed), *self._clean_caches(agreed), *self._clean_downloads(agreed)]
        removed = [each for each in verdicts if isinstance(each, Removal)]
        kept = shown.kept + [each for each in verdicts if isinstance(each, Kept)]
        return CleanResult(sum(each.bytes for each in removed), removed, [], kept)

    def _judge_run(self, stored: StoredRun, survey: Survey) -> Removal | Kept | None:
        path = str(stored.path)
        if unfinished := survey.unfinished(stored):
            is_told = unfinished is not stored and unfinished.path in survey.runs
            subject = "it" if unfinished is stored else unfinished.path
            return None if is_told else Kept(path, f"{subject} {_NOT_FINISHED[unfinished.state]}")
        if not (spare := Spare(stored.run)):
            return None
        try:
            require_sound_model(stored.run)
        except OvernightError:  # `resume` may have to repeat the last steps.
            return Kept(path, "its model is damaged or missing")
        consequence = (
            "The model stays, but cannot be extended exactly: a larger budget starts a new optimizer."
            " If its file is damaged, it cannot be restored from the last checkpoint."
        )
        return Removal(path, "optimizer state", spare.bytes, consequence)

    def _clean_runs(self, agreed: dict[Path, Removal]) -> Iterator[Removal | Kept | None]:
        survey = Survey(self._folders)
        for stored in (run for run in survey.runs.values() if run.path in agreed):
            try:
                if isinstance(verdict := self._judge_run(stored, survey), Removal):
                    with stored.run.locked():
                        if not stored.run.finished:
                            raise OvernightError("it has been extended")
                        Spare(stored.run).remove()
                        verdict = replace(verdict, bytes=verdict.bytes - Spare(stored.run).bytes)
                    if not verdict.bytes and Spare(stored.run):
                        verdict = Kept(verdict.path, "its copies of the weights could not be linked")
                yield verdict
            except (OvernightError, OSError) as error:
                yield _failed(stored.path, error)

    def _covers(self, cache: StoredCache, survey: Survey) -> bool:
        return (
            self._everywhere
            or any(map(cache.path.is_relative_to, survey.folders))
            or any(run.path in survey.runs for run in survey.users_of(cache))
        )

    def _is_named(self, cache: StoredCache, survey: Survey) -> bool:
        return not self._everywhere and cache.path in survey.folders

    def _judge_cache(self, cache: StoredCache, survey: Survey) -> Removal | Kept:
        path, users, is_named = str(cache.path), survey.users_of(cache), self._is_named(cache, survey)
        if not cache.own_files:
            return Kept(path, "its manifest does not say which files are its own")
        if not cache.is_half_removed and (
            unfinished := next(filter(None, map(survey.unfinished, users)), None)
        ):
            return Kept(path, f"{unfinished.path} needs it, and {_NOT_FINISHED[unfinished.state]}")
        if cache.is_automatic and is_preparing():
            return Kept(path, "text is being prepared, perhaps for a mixture with this one")
        loss = None if cache.is_half_removed else _why_a_loss(cache, users)
        if not (is_named or cache.is_half_removed) and (reason := loss or _why_unasked(cache, users)):
            return Kept(path, f"{reason}. Name it to remove it")
        if loss:
            consequence = f"It cannot be made again: {loss}."
            if users:
                runs = ", ".join(str(run.path) for run in users)
                consequence += (
                    f" Without it, these may not be extended, analyzed or scored on their own text: {runs}."
                )
            consequence += (
                " A run that was moved, or is of an earlier release, may use it unknown to this command."
            )
        else:
            consequence = "It is prepared again if a run is extended, analyzed or scored on its own text."
        size = freed_by([*cache.own_files, *_extracted(cache, is_named)])
        return Removal(path, "cache", size, consequence if users or loss else "No known run uses it.")

    def _clean_caches(self, agreed: dict[Path, Removal]) -> Iterator[Removal | Kept]:
        if not any(each.kind == "cache" for each in agreed.values()):
            return
        with registry.locked():
            survey = Survey(self._folders)
            for cache in (each for each in survey.caches if each.path in agreed):
                try:
                    if isinstance(verdict := self._judge_cache(cache, survey), Removal):
                        _remove_cache(cache, self._is_named(cache, survey))
                    yield verdict
                except OSError as error:
                    yield _failed(cache.path, error)

    def _judge_downloads(self, survey: Survey) -> Removal | Kept | None:
        folder = downloads_folder()
        is_covered = self._everywhere or any(map(folder.is_relative_to, survey.folders))
        if not (is_covered and (found := downloaded_files())):
            return None
        if self._everywhere or folder not in survey.folders:
            size = format_bytes(freed_by(found))
            return Kept(str(folder), f"its {size} may not be there to download again. Name it to remove it")
        if waiting := survey.about_to_read():
            return Kept(str(folder), f"{waiting.path} may need it, and {_NOT_FINISHED[waiting.state]}")
        if is_preparing():
            return Kept(str(folder), "text is being prepared")
        consequence = "A new cache or a benchmark has to download its files again, if they are still there."
        return Removal(str(folder), "downloads", freed_by(found), consequence)

    def _clean_downloads(self, agreed: dict[Path, Removal]) -> Iterator[Removal | Kept | None]:
        if (folder := downloads_folder()) in agreed:
            with registry.locked():
                try:
                    if isinstance(verdict := self._judge_downloads(Survey(self._folders)), Removal):
                        for file in downloaded_files():
                            file.unlink(missing_ok=True)
                    yield verdict
                except OSError as error:
                    yield _failed(folder, error)


def described(removals: list[Removal]) -> str:
    """List together the things that have the same consequence."""
    groups: dict[str, list[str]] = {}
    for each in removals:
        heading = f"{_SUBJECTS[each.kind]} can go. {each.consequence}"
        groups.setdefault(heading, [heading]).append(f"{format_bytes(each.bytes):>10}  {each.path}")
    return "\n".join(line for lines in groups.values() for line in lines)


def _why_a_loss(cache: StoredCache, users: list[StoredRun]) -> str | None:
    """Say why the cache, or a run's way back to it, would be gone for good."""
    if reason := cache.why_irreplaceable():
        return reason
    if registry.is_pinned(cache.path):
        return "a run that had not finished depends on it, and was moved or deleted"
    for run in users:
        if run.names_in(cache.path):
            return f"{run.path} knows its text only by this cache"
        # The parts of a mixture drop each other's duplicates, so making one reads them all.
        if any(StoredCache.read(other).why_irreplaceable() for other in _siblings(cache, run)):
            return f"{run.path} mixes it with text that cannot be prepared again"
    return None


def _siblings(cache: StoredCache, run: StoredRun) -> list[Path]:
    is_tied = cache.cache is not None and cache.cache.settings.dedup
    return [other for other in run.caches if is_tied and other != cache.path and other.exists()]


def _why_unasked(cache: StoredCache, users: list[StoredRun]) -> str | None:
    """Say why a cache that can be made again still goes only by name."""
    for user in users:
        if user.replayed == cache.path:  # `eval` goes without it, so the score could change.
            return f"{user.path} replays it, and its score leaves out what has leaked into it"
    if cache.is_automatic:
        return None
    if cache.path.parent == automatic_folder().resolve():
        return f"{automatic_folder()} is a link"
    return "it was prepared with --out, perhaps for other users' runs"


def _extracted(cache: StoredCache, is_named: bool) -> list[Path]:
    is_all = is_named or cache.is_half_removed
    return list(filter(is_plain_file, store.files_of(cache.path, cache.origins, shared=is_all)))


def _remove_cache(cache: StoredCache, is_named: bool) -> None:
    """The folder stops being a cache at one stroke. It stays if it holds anything else."""
    *files, manifest = cache.own_files
    manifest = manifest.replace(cache.path / HALF_REMOVED)
    for file in [*files, *_extracted(cache, is_named), manifest]:
        file.unlink(missing_ok=True)
    with suppress(OSError):
        cache.path.rmdir()


def _failed(path: Path, error: OvernightError | OSError) -> Kept:
    cause = error.cause if isinstance(error, OvernightError) else error.strerror or str(error)
    return Kept(str(path), cause.rstrip("."))
