"""What each trial was asked for, kept so that `resume` can make any run folder that the sweep lacks."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from overnight import files, migrations
from overnight.addresses import is_address
from overnight.comparison.folder import SweepFolder
from overnight.config import Settings, validate_settings
from overnight.data.sources import local
from overnight.errors import OvernightError
from overnight.run import Run, read_record, record_json
from overnight.sweeping.grid import Grid

# Hidden files are not sent to a host, where these paths would mean nothing.
_FILE = ".requests.json"


@dataclass(frozen=True)
class _Record:
    requests: dict[str, dict[str, Any]]
    format: int = migrations.FORMAT


def keep_requests(folder: SweepFolder, grid: Grid) -> None:
    asked = {name: _from_any_folder(request) for name, request in grid.requests.items()}
    files.write_text(folder.path / _FILE, record_json(_Record(_kept(folder) | asked)))


def forget_requests(folder: SweepFolder) -> None:
    (folder.path / _FILE).unlink(missing_ok=True)


def asked_again(folder: SweepFolder) -> Grid:
    """Return the grid that the sweep's own command would ask for."""
    record, kept = folder.read(), _kept(folder)
    trials, requests = [], {}
    for trial in record.trials:
        if not (exists := Run.is_run(folder.run_of(trial).path)) and trial.name in kept:
            requests[trial.name] = validate_settings(kept[trial.name])
        elif not exists and trial.state == "pending":
            raise OvernightError(
                f"{folder.run_of(trial).path} was never made or is gone, and the sweep has no record to make it from.",
                "Repeat the sweep's own command.",
            )
        can_train = exists or trial.name in requests
        trials.append(dataclasses.replace(trial, state="pending", problem=None) if can_train else trial)
    return Grid(dataclasses.replace(record, trials=trials), requests)


def _kept(folder: SweepFolder) -> dict[str, dict[str, Any]]:
    path = folder.path / _FILE
    return read_record(path, _Record, "sweep requests").requests if path.exists() else {}


def _absolute(name: str) -> str:
    is_local = local.exists(name) or (local.is_glob(name) and not is_address(name))
    return local.pinned_path(name) if is_local else name


def _from_any_folder(request: Settings) -> dict[str, Any]:
    data, training = request.data, request.training
    is_learned = data.tokenizer in (None, "bpe", "char")
    later = [list(map(_absolute, section.sources)) for section in request.later.values()]
    request = request.with_later("sources", later)
    return request.replace(
        base=request.base and _absolute(request.base),
        data=data.replace(
            sources=list(map(_absolute, data.sources)),
            valid=list(map(_absolute, data.valid)),
            tokenizer=data.tokenizer if is_learned else _absolute(str(data.tokenizer)),
        ),
        training=training.replace(replay=training.replay and list(map(_absolute, training.replay))),
    ).model_dump(mode="json", exclude_defaults=True)
