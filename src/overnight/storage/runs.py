"""A run or a sweep as `list` and `clean` see it. Reading one changes nothing, and asks no other machine."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from overnight.comparison.folder import SweepFolder, open_run_or_sweep
from overnight.data.layout import is_cache
from overnight.errors import OvernightError
from overnight.launch import places
from overnight.run import Run

State = Literal["finished", "running", "elsewhere", "stopped", "damaged"]
UNREADABLE = (OvernightError, OSError, ValueError)


@dataclass(frozen=True)
class StoredRun:
    run: Run
    state: State
    note: str = ""
    members: list[Path] = field(default_factory=list)
    """The folders of its earlier stages, or of a sweep's runs."""
    caches: list[Path] = field(default_factory=list)
    """The caches that its plan records."""
    names: frozenset[str] = frozenset()
    """Every string in its settings, so that none of the ways to name a text or a cache is missed."""
    replayed: Path | None = None

    @property
    def path(self) -> Path:
        return self.run.path

    @property
    def may_prepare(self) -> bool:
        """Whether it is at work, or has not finished and has a cache still to make."""
        lacks_cache = not (self.caches and all(map(is_cache, self.caches)))
        return self.state in ("running", "elsewhere") or (self.state != "finished" and lacks_cache)

    def names_in(self, folder: Path) -> bool:
        """Tell whether the settings name this folder, or a file in it."""
        return any(Path(name).is_relative_to(folder) for name in self.names)

    def may_use(self, cache: Path, sources: Iterable[str]) -> bool:
        """Tell whether the run has this cache or may be about to take it. A run records one only once it is made."""
        if self.state == "damaged" and cache.name.encode(errors="replace") in self._records():
            return True
        if cache in self.caches or self.names_in(cache):
            return True
        return self.may_prepare and any(
            name in self.names or Path(name).is_relative_to(self.path) for name in sources
        )

    def _records(self) -> bytes:
        records = b""
        for path in (self.path / self.run.MANIFEST, self.run.config_path):
            with suppress(OSError):
                records += path.read_bytes() if path.is_file() else b""
        return records


def read_runs(paths: Iterable[Path]) -> dict[Path, StoredRun]:
    """Read these folders. Other tools write a `run.json` too, so one with none of our other files is passed over."""
    found = {}
    for path in paths:
        try:
            found[path] = _read(open_run_or_sweep(path))
        except UNREADABLE as error:
            run = Run(path)
            if any(each.exists() for each in (run.config_path, run.model_path, run.metrics_path)):
                cause = error.cause if isinstance(error, OvernightError) else str(error)
                found[path] = StoredRun(run, "damaged", cause)
                with suppress(*UNREADABLE):
                    found[path] = StoredRun(run, "damaged", cause, names=_names(run))
    return found


def _read(run: Run) -> StoredRun:
    caches = [Path(text.cache).resolve() for text in run.texts] if run.plan else []
    replayed = caches[-1] if caches[1:] and run.settings.training.replay else None
    return StoredRun(run, *_state(run), [each.path for each in run.members()], caches, _names(run), replayed)


def _names(run: Run) -> frozenset[str]:
    names = frozenset(_strings(run.settings.model_dump(mode="json")))
    return names | {str(Path(name).resolve()) for name in names if Path(name).is_absolute()}


def _state(run: Run) -> tuple[State, str]:
    if run.lock_path.exists() and run.in_use:
        return "running", ""
    finished = run.finished and (run.plan is not None or isinstance(run, SweepFolder))
    place: Any = places.recorded(run)
    # A host extends its own copy, while this one still looks finished. Slurm trains in this folder.
    match places.kind_of(place):
        case "ssh" if not place.fetched:
            return "elsewhere", f"on {place.host}"
        case "vast" if place.bill.rental:
            return "elsewhere", "on Vast.ai"
        case "slurm" if not finished:
            return "elsewhere", "on Slurm"
    return "finished" if finished else "stopped", ""


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
