"""The kinds of place, and `place.json`, which says where a run is. A run without one is here."""

import dataclasses
import importlib
import json
from pathlib import Path

from pydantic import TypeAdapter

from overnight import files
from overnight.errors import OvernightError, suggest
from overnight.launch.here import Here
from overnight.launch.place import RECORD, Place
from overnight.run import Run, read_record

_KINDS = {
    "here": ("overnight.launch.here", "Here"),
    "slurm": ("overnight.launch.slurm", "Slurm"),
    "ssh": ("overnight.launch.ssh.place", "Ssh"),
    "vast": ("overnight.launch.vast.place", "Vast"),
}


def named(address: str) -> Place:
    """The place after `--on`."""
    kind, separator, _ = address.strip().lower().partition("://")
    forms = [f"{name}://HOST" if name == "ssh" else name for name in _KINDS]
    if kind not in _KINDS or bool(separator) != (kind == "ssh"):
        raise OvernightError(f"--on cannot be {address!r}.", suggest(address, forms))
    return _class_of(kind).named(address.strip())


def kind_of(place: Place) -> str:
    return next(kind for kind, (_, name) in _KINDS.items() if name == type(place).__name__)


def record(run: Run, place: Place) -> None:
    fields = TypeAdapter(type(place)).dump_python(place, mode="json")
    files.write_text(_path(run), json.dumps({"kind": kind_of(place), **fields}, indent=2) + "\n")


def is_recorded(run: Run) -> bool:
    return _path(run).exists()


def recorded(run: Run) -> Place:
    if not is_recorded(run):
        return Here()
    kind = str(read_record(_path(run), dict).get("kind"))
    if kind not in _KINDS:
        raise OvernightError(f"{_path(run)} names a place of an unknown kind, {kind}.", "Upgrade overnight.")
    return read_record(_path(run), _class_of(kind))


def unstarted(place: Place) -> Place:
    """Return the place as `--on` names it, without the ids of a job there."""
    fields = dataclasses.fields(place)  # type: ignore[arg-type]
    return type(place)(**{field.name: getattr(place, field.name) for field in fields if field.compare})


def forget(run: Run) -> None:
    _path(run).unlink(missing_ok=True)


def _path(run: Run) -> Path:
    return run.path / RECORD


def _class_of(kind: str) -> type[Place]:
    module, name = _KINDS[kind]
    return getattr(importlib.import_module(module), name)
