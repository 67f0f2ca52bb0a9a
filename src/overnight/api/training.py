"""`train` and `resume`."""

import itertools
import os
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

from overnight.api import elsewhere
from overnight.api.options import command
from overnight.config import Settings, Use
from overnight.config.requests import ResumeRequest, TrainRequest
from overnight.errors import OvernightError, Stopped
from overnight.launch import IN_PLACE_VARIABLE, STARTED_VARIABLE, places, torchrun
from overnight.launch.here import Here
from overnight.launch.place import LaunchRequest, Status
from overnight.planning.rental import at_usual_price
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.setup import stages
from overnight.setup.documents import OpenDocuments
from overnight.setup.overrides import apply_overrides, keep_overrides, overrides_undone_if_refused
from overnight.setup.repair import refuse_edited, repair
from overnight.setup.request import OpenRequest, open_request
from overnight.training.budget import Stopwatch
from overnight.training.loggers import check_loggers, following
from overnight.training.ranks import Ranks, under_torchrun

if TYPE_CHECKING:
    from overnight.setup.from_pretrained import Base


@command(TrainRequest)
def train(request: TrainRequest) -> TrainResult | Status | str:
    """A run that is left training `on` another place gives its status, and a dry run the text of what would be done."""
    started, asked, reporter = _started(), request.settings, request.reporter
    out, procs, yes = request.out, request.procs, request.yes
    if asked.data.valid_size == 0 and asked.training.valid_bytes and request.config is None:
        reporter.warn("training.valid_bytes has no effect with data.valid_size=0.")
    place = places.named("here" if request.on is None else request.on)
    elsewhere.check_place(place, request, priced=asked.price is not None)
    if places.kind_of(place) == "vast":
        asked = at_usual_price(asked)
    if request.dry_run:
        opened, _ = _checked(asked, reporter)
        folder = Run(_folder(opened, out))
        return place.preview(LaunchRequest(folder, opened.settings, {}, procs, reporter, base=opened.base))
    ranks = Ranks.current()
    if places.kind_of(place) in ("here", "slurm"):  # A host has its own packages and login.
        ranks.broadcast_from_main(check_loggers, asked)
    with Stopwatch(started) as stopwatch:
        run = Run(ranks.broadcast_from_main(lambda: create_run(asked, out, reporter)))
        try:
            if not isinstance(place, Here):
                return elsewhere.start(place, LaunchRequest(run, run.settings, {}, procs, reporter, yes))
            return train_here(run, procs, stopwatch, reporter)
        except BaseException as error:
            preempted = isinstance(error, Stopped) and error.signal != signal.SIGINT
            has_begun = any(each.plan or each.journal_path.exists() for each in run.folders().values())
            teacher_failed = type(error) is OvernightError and run.journal_path.exists() and not run.plan
            may_go_on = teacher_failed or type(error) is KeyboardInterrupt
            if ranks.is_main and not has_begun and not preempted and not places.is_recorded(run):
                run.discard()
            elif ranks.is_main and may_go_on and isinstance(place, Here):
                reporter.info(f"Resume with: {run.command('resume')}")
            raise


@command(ResumeRequest)
def resume(request: ResumeRequest) -> TrainResult | Status | str:
    """The run goes on where it is, or else `on` another place."""
    started, reporter, on = _started(), request.reporter, request.on
    folder, overrides = Run.open(request.run), request.overrides
    refuse_edited(folder)
    stages.warn_of_tuning_budget(folder, overrides, reporter)
    if IN_PLACE_VARIABLE not in os.environ:
        if on is None and under_torchrun():
            on = "here"
        place = places.recorded(folder) if on is None else places.named(on)
        elsewhere.check_place(place, request, priced="price" in overrides)
        if outcome := Ranks.current().broadcast_from_main(elsewhere.resume_at, folder, place, request):
            return outcome

    def finished_result() -> TrainResult | None:
        if overrides:
            apply_overrides(folder, overrides, reporter)
        if not (repair(folder, reporter) and folder.finished):
            return None
        result = folder.result
        if result and "training.log" in overrides:
            check_loggers(folder.settings)
            with following(folder, result.seconds, reporter):
                reporter.info("Logging the steps that the loggers lack.")
        request.warn_of_unused("`resume` of a finished run", Use.FINISHED)
        keep_overrides(folder)
        return result

    with Stopwatch(started) as stopwatch, overrides_undone_if_refused(folder):
        if result := Ranks.current().broadcast_from_main(finished_result):
            reporter.info(f"{request.run} has already finished. A larger budget would extend it.")
            return result
        return train_here(folder, request.procs, stopwatch, reporter)


def _started() -> float:
    """A time budget runs from the start of the command, which may be another process's."""
    return float(os.environ.pop(STARTED_VARIABLE, time.time()))


def create_run(asked: Settings, out: str | Path | None, reporter: Reporter, in_sweep: bool = False) -> Path:
    opened, base = _checked(asked, reporter)
    if in_sweep and isinstance(opened, OpenDocuments):
        raise OvernightError(
            "A sweep's runs must read the same text, and each assistant would write questions of its own.",
            "Write them once with `overnight questions`, and sweep that file. For the bare text, add --as-text.",
        )
    return stages.create_run(_folder(opened, out), opened.settings, base).path


def _checked(asked: Settings, reporter: Reporter) -> "tuple[OpenRequest | OpenDocuments, Base | None]":
    """Open a new request, and refuse it if no machine could carry it out."""
    base = None
    if asked.base:
        from overnight.setup.from_pretrained import Base

        base = Base.find(asked)
    opened = open_request(asked, base.outline if base else None, reporter)
    opened.first_plan()
    return opened, base


def _folder(opened: OpenRequest | OpenDocuments, out: str | Path | None) -> Path:
    stem = f"{opened.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (Path("runs", stem + f"-{number}" * (number > 1)) for number in itertools.count(1))
    return Path(out).expanduser() if out is not None else next(name for name in names if not name.exists())


def train_here(run: Run, procs: int | None, stopwatch: Stopwatch, reporter: Reporter) -> TrainResult:
    if procs is not None and under_torchrun():
        raise OvernightError(f"--procs cannot be {procs} here.", "Leave it out under torchrun.")
    if procs is None and not under_torchrun():
        procs = torchrun.default_processes(run.settings.training.device, reporter)
    with reporter.watching(run.path):
        if procs is None or procs == 1:
            from overnight.pipeline import spend_budget

            return spend_budget(run, stopwatch, reporter)
        torchrun.run_on_ranks(["resume", "--", str(run.path)], procs, time.time() - stopwatch.read())
    assert run.result is not None
    return run.result
