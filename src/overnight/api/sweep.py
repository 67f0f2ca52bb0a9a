"""`sweep`."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from overnight import files
from overnight.api import elsewhere, training
from overnight.api.options import command
from overnight.api.reporting import write_report
from overnight.comparison.folder import OutOfRoom, SweepFolder, SweepRecord
from overnight.comparison.groups import Comparison
from overnight.comparison.summary import SweepResult, summarize, table_rows
from overnight.config import Settings, flatten, load_settings
from overnight.config.requests import FLAGGED, SweepRequest
from overnight.errors import OvernightError
from overnight.launch import IN_PLACE_VARIABLE, STARTED_VARIABLE, places
from overnight.launch.here import Here
from overnight.launch.place import LaunchRequest, Place, Status
from overnight.models import nvidia
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.components import with_unfolded
from overnight.spreadsheet import write_csv
from overnight.sweeping.grid import Grid, extended, like_its_sweep, make_grid, parse_varied
from overnight.sweeping.requests import asked_again, forget_requests, keep_requests
from overnight.sweeping.text import describe_cost, plan_trials, refuse
from overnight.training.loggers import check_loggers
from overnight.training.ranks import under_torchrun

_SHORT_NAMES = {name: each.key for name, each in FLAGGED.items()} | {"from": "base", "seed": "training.seed"}


@command(SweepRequest)
def sweep(request: SweepRequest) -> SweepResult | Status | str:
    """`vary` is such as `{"model.width": [64, 128]}`.

    With only `out`, `settings` for its place, or a place, the sweep there is resumed. One that is left training
    `on` another place gives its status, and a dry run its cost.
    """
    folder, reporter = SweepFolder(request.out), _SaidOnce(request.reporter)
    vary, settings, procs, dry_run = request.vary, request.changes, request.procs, request.dry_run
    os.environ.pop(STARTED_VARIABLE, None)  # Each run has its own clock.
    in_place = IN_PLACE_VARIABLE in os.environ
    place = (
        Here() if in_place else places.recorded(folder) if request.on is None else places.named(request.on)
    )
    _check_place(place, request)
    varied = parse_varied(vary.items() if isinstance(vary, Mapping) else vary, _SHORT_NAMES)
    grid = None
    if varied or request.seeds is not None or request.config or any(request.flags.values()):
        grid = _grid(request, varied)
    else:
        folder.read()
        if others := [key for key, _ in flatten(settings or {}) if not key.startswith(("slurm.", "ssh."))]:
            raise OvernightError(
                f"{others[0]} is fixed in a sweep that has begun.", "Start another, in a new --out."
            )
        if not (folder.config_path.exists() or dry_run):  # Its first command was cut short.
            with folder.locked():
                _record(folder, asked_again(folder), False, reporter)
    if dry_run and grid is None:
        raise OvernightError("--dry-run prices a whole sweep.", "Give its text, budget and --vary.")
    asked = next(iter(grid.requests.values())) if grid else load_settings(folder.config_path, settings)
    _check_request(place, grid.requests.values() if grid else [asked], procs)
    if dry_run and grid:
        return _preview(grid, place, reporter)
    if places.kind_of(place) in ("here", "slurm"):  # A host has its own packages and login.
        check_loggers(asked)
    if not in_place and places.is_recorded(folder) and (now := _bring_home(folder, grid, place, reporter)):
        return now
    is_new = not SweepFolder.is_sweep(folder.path)
    if is_new:
        _require_empty(folder)
    try:
        with folder.locked():
            changed = _record(folder, grid or asked_again(folder), isinstance(place, Here), reporter)
            if folder.finished:
                return _result(folder)
            if not in_place and (changed or place != places.recorded(folder)):
                places.forget(folder)
            folder.write_settings(folder.settings.replace(slurm=asked.slurm, ssh=asked.ssh))
            if isinstance(place, Here):
                from overnight.sweeping.runner import finish_sweep

                with request.reporter.watching(folder.path):
                    finish_sweep(
                        folder, procs, lambda run, *rest: training.train_here(run, None, *rest), reporter
                    )
                return _result(folder)
            reporter.info(_cost(folder, place, reporter))
        place = places.recorded(folder) if places.is_recorded(folder) else places.unstarted(place)
        place.start(LaunchRequest(folder, folder.settings, {}, procs, reporter))
        return places.recorded(folder).status(folder)
    except OvernightError as error:
        if (
            is_new
            and not isinstance(error, OutOfRoom)
            and not places.is_recorded(folder)
            and not folder.in_use
        ):
            _discard_if_untrained(folder)
        raise


class _SaidOnce(Reporter):
    """Every run of a sweep finds the same things to say of its text."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._said = reporter, set[str]()
        self.task = reporter.task  # type: ignore[method-assign]

    def info(self, message: str) -> None:
        self._say(self._reporter.info, message)

    def warn(self, message: str) -> None:
        self._say(self._reporter.warn, message)

    def _say(self, tell: Callable[[str], None], message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            tell(message)


def _check_place(place: Place, request: SweepRequest) -> None:
    if places.kind_of(place) == "vast":
        raise OvernightError(
            "A sweep cannot run --on vast, which rents a machine for one run's budget.",
            "Rent one yourself, and give --on ssh://HOST.",
        )
    if under_torchrun():
        raise OvernightError("A sweep starts its own processes.", "Run the command without torchrun.")
    elsewhere.check_place(place, request, priced=False)


def _check_request(place: Place, requests: Iterable[Settings], procs: int | None) -> None:
    for request in requests:
        if (procs or 1) > 1 and (request.budget.time or request.budget.cost):
            raise OvernightError(
                "Runs with a time budget cannot train side by side: each would get what the others leave.",
                "Leave out --procs, or give the budget in --tokens or --steps.",
            )
        if places.kind_of(place) == "slurm" and (request.slurm.nodes or 1) > 1:
            raise OvernightError("A sweep is one job on one node.", "Leave out slurm.nodes.")


def _grid(request: SweepRequest, varied: dict[str, list[Any]]) -> Grid:
    if not varied and request.seeds is None:
        raise OvernightError("A sweep needs something to vary.", "Give --vary KEY=A,B,C, or --seeds N.")
    if both := [key for key in varied if key in request.overrides]:
        raise OvernightError(f"{both[0]} is both varied and given one value.", "Leave out one of the two.")
    return make_grid(
        varied,
        1 if request.seeds is None else request.seeds,
        lambda values: with_unfolded(request.settings_with(values)),
    )


def _require_empty(folder: SweepFolder) -> None:
    """A command that was killed at once may have left its lock and a draft, which are hidden."""
    files.require_utf8(folder.path)
    if folder.path.exists() and (
        not folder.path.is_dir() or any(not path.name.startswith(".") for path in folder.path.iterdir())
    ):
        raise OvernightError(
            f"{folder.path} already holds something else.", "Choose a new or empty --out folder."
        )
    folder.path.mkdir(parents=True, exist_ok=True)


def _record(folder: SweepFolder, grid: Grid, retry_refused: bool, reporter: Reporter) -> bool:
    """Write the trials, and a run folder for each that has none. Return whether a place has yet to get any."""
    old = folder.read() if SweepFolder.is_sweep(folder.path) else None
    record = extended(folder, grid.record, retry_refused) if old else grid.record
    if grid.requests:
        keep_requests(folder, grid)
    folder.write(record)
    refusals = []
    with reporter.task("Checking the runs"):
        for trial in folder.pending():
            if not Run.is_run(path := folder.run_of(trial).path):
                try:
                    with files.publishing(path) as draft:
                        training.create_run(
                            like_its_sweep(grid.requests[trial.name], folder), draft, reporter, in_sweep=True
                        )
                except (OvernightError, OSError) as error:
                    refuse(folder, error, trial)
                    refusals.append(error)
    if not (members := folder.members()):
        raise (
            refusals[0] if refusals else OvernightError(f"{folder.path} has no runs.", "Repeat its command.")
        )
    if not folder.config_path.exists():
        folder.write_settings(members[0].settings)
    return old is None or _pending_names(folder.read()) != _pending_names(old)


def _pending_names(record: SweepRecord) -> set[str]:
    return {trial.name for trial in record.trials if trial.state == "pending"}


def _discard_if_untrained(folder: SweepFolder) -> None:
    if SweepFolder.is_sweep(folder.path) and not folder.runs():
        for run in folder.members():
            files.remove(run.path)
        forget_requests(folder)
        folder.discard()
    with suppress(OSError):
        folder.path.rmdir()


def _bring_home(folder: SweepFolder, grid: Grid | None, place: Place, reporter: Reporter) -> Status | None:
    """Fetch a sweep that has ended elsewhere. Of one that goes on there, return the status."""
    old = places.recorded(folder)
    known = {trial.name for trial in folder.read().trials}
    grows = grid and any(trial.name not in known for trial in extended(folder, grid.record).trials)
    if not (now := old.status(folder)).active:
        old.leave(folder, reporter)
        return None
    if grows or place != old:
        raise elsewhere.already_active(folder, now)
    return now


def _preview(grid: Grid, place: Place, reporter: Reporter) -> str:
    with tempfile.TemporaryDirectory() as path:
        _record(folder := SweepFolder(path), grid, False, reporter)
        return _cost(folder, place, reporter)


def _cost(folder: SweepFolder, place: Place, reporter: Reporter) -> str:
    """Another machine is taken to have a GPU."""
    has_gpu = not isinstance(place, Here) or nvidia.list_gpus()
    machine = Machine(folder.settings.training.device or ("cuda" if has_gpu else "cpu"))
    planned = [each for text in plan_trials(folder, machine, reporter) for each in text.planned]
    return describe_cost(folder, planned, machine, None)


def _result(folder: SweepFolder) -> SweepResult:
    comparison = Comparison.of_sweep(folder.path)
    if not folder.runs() or all(trial.state == "refused" for trial in folder.read().trials):
        raise OvernightError(f"Every run was refused. The first: {comparison.outcomes[0].problem}")
    if not comparison.same_validation_text:
        raise OvernightError(
            f"The runs of {folder.path} were scored on different text, which must have changed while they trained.",
            "Sweep again, in a new --out.",
        )
    write_csv(folder.table_path, table_rows(comparison))
    write_report(folder.path)
    return summarize(folder, comparison)
