"""`status`, `stop` and `fetch`, and the part of `train` and `resume` that hands a run to another place."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from overnight.api.options import command
from overnight.comparison.folder import open_run_or_sweep
from overnight.config import SETTINGS, flatten, load_settings
from overnight.config.requests import FetchRequest, PlaceRequest, ResumeRequest, StatusRequest, StopRequest
from overnight.errors import OvernightError
from overnight.launch import places
from overnight.launch.here import Here
from overnight.launch.place import LaunchRequest, Place, Status, Unreachable, settings_restored_on_failure
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.setup.overrides import apply_overrides, keep_overrides
from overnight.setup.repair import repair
from overnight.training.ranks import under_torchrun

if TYPE_CHECKING:
    from overnight.launch.vast.ledger import Rentals

_LONGEST_PAUSE_SECONDS = 30


@command(StatusRequest)
def status(request: StatusRequest) -> "Status | Rentals":
    if request.run is None:
        from overnight.launch.vast.ledger import open_rentals

        if request.follow:
            raise OvernightError("--follow follows one run.", "Name its folder.")
        return open_rentals()
    folder = open_run_or_sweep(request.run)
    now = _status(folder)
    return _follow(folder, now, request.reporter) if request.follow and now.active else now


@command(StopRequest)
def stop(request: StopRequest) -> Status:
    folder, reporter = open_run_or_sweep(request.run), request.reporter
    with reporter.task("Stopping"):
        places.recorded(folder).stop(folder, reporter)
    return _status(folder)


@command(FetchRequest)
def fetch(request: FetchRequest) -> Status:
    folder = open_run_or_sweep(request.run)
    places.recorded(folder).fetch(folder, request.reporter)
    return _status(folder)


def check_place(place: Place, request: PlaceRequest, priced: bool) -> None:
    """Refuse what this place would ignore. A settings file may well serve several places."""
    kind = places.kind_of(place)
    unused = {"slurm", "ssh", "vast"} - ({kind, "ssh"} if kind == "vast" else {kind})
    for key, _ in flatten(request.changes or {}):
        if key in SETTINGS and (section := key.partition(".")[0]) in unused:
            raise OvernightError(f"{key} is for a run --on {section}.", "Give that, or leave it out.")
    if kind != "here" and under_torchrun():
        raise OvernightError("--on starts its own processes.", "Run the command without torchrun.")
    if kind == "vast" and priced:
        raise OvernightError(
            "With --on vast the offer sets the price.", "Leave out --price; --cost is the cap."
        )
    if request.yes and kind != "vast":
        raise OvernightError("--yes answers the question that --on vast asks.", "Leave it out.")


def already_active(folder: Run, now: Status) -> OvernightError:
    return OvernightError(
        f"{folder.path} is already {now.state} ({now.place}).", "Wait for it to end, or `overnight stop` it."
    )


def start(place: Place, request: LaunchRequest) -> TrainResult | Status:
    _ask_teacher_here(place, request)
    if result := place.start(request):
        from overnight.report import RunPage

        RunPage(request.run, request.reporter).warn_if_diverged()
    return result or _status(request.run)


def _ask_teacher_here(place: Place, request: LaunchRequest) -> None:
    """A job of Slurm has this machine's files and environment, and so its teacher."""
    if request.settings.teaching.teacher and places.kind_of(place) != "slurm":
        from overnight.setup.questions import ask_before_leaving

        ask_before_leaving(request.run, request.reporter)


def resume_at(run: Run, place: Place, request: ResumeRequest) -> TrainResult | Status | str | None:
    """Resume a run where it is, or else move it first. None leaves it to the caller, to train here."""
    changes, reporter = request.overrides, request.reporter

    def launch(unapplied: Mapping[str, Any]) -> LaunchRequest:
        settings = load_settings(run.config_path, unapplied)
        return LaunchRequest(run, settings, unapplied, request.procs, reporter, request.yes)

    asked, old = launch(changes), places.recorded(run)
    if request.dry_run:
        return place.preview(asked)
    if isinstance(old, Here) and isinstance(place, Here):
        return None
    if (now := old.status(run)).active:
        raise already_active(run, now)
    if place == old:
        if now.state != "finished" or asked.settings.budget != run.settings.budget:
            return start(old, asked)
        if unused := [key for key, _ in flatten(changes) if not key.startswith("budget.")]:
            reporter.warn(f"Nothing is left to train, so these are not used: {', '.join(unused)}.")
        old.leave(run, reporter)
    else:
        old.leave(run, reporter)
        places.forget(run)
        keep_overrides(run)
        if isinstance(place, Here):
            return None
        if places.kind_of(place) == "vast":
            return start(place, launch(changes))  # What its dollars buy depends on the offer.
        with settings_restored_on_failure(run):
            apply_overrides(run, changes, reporter)
            if unfinished := not run.finished:
                _ask_teacher_here(place, launch({}))
                place.start(launch({}))
        if unfinished:
            return _status(run)
    if not repair(run, reporter):
        raise OvernightError(f"{run.path} has no model.", f"Use: {run.command('resume', '--on', 'here')}")
    reporter.info(f"{run.path} has already finished. A larger budget would extend it.")
    return run.result


def _status(run: Run) -> Status:
    return places.recorded(run).status(run)


def _follow(run: Run, now: Status, reporter: Reporter) -> Status:
    pause, told = 0.5, ""
    with reporter.task("Training", unit="fraction") as task:
        while now.active:
            score = "" if now.valid_loss is None else f", validation loss {now.valid_loss:.3f}"
            if (news := f"{now.state.capitalize()} ({now.place}){score}.") != told:
                reporter.info(told := news)
            task.update(now.progress, ", ".join(filter(None, [now.summary, now.note])))
            time.sleep(pause := min(1.2 * pause, _LONGEST_PAUSE_SECONDS))
            try:
                now = _status(run)
            except Unreachable as error:
                reporter.warn(f"{error.cause} Still trying.")
    return now
