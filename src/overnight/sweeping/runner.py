"""Take a sweep folder from wherever it stands to its end, on this machine."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import closing

from overnight.comparison.folder import SweepFolder, Trial
from overnight.comparison.groups import Outcome
from overnight.errors import JobFailed, OvernightError, Stopped
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.sweeping.pool import Devices, train_side_by_side
from overnight.sweeping.text import describe_cost, plan_trials, prepare_texts
from overnight.sweeping.worker import Reply, Train, train_trial
from overnight.training.signals import StopRequest


def finish_sweep(folder: SweepFolder, procs: int | None, train_timed: Train, reporter: Reporter) -> None:
    """The caller holds the folder's lock. `train_timed` gives a run the whole machine, as `train` would."""
    _wait_for_earlier_workers(folder, reporter)
    devices = Devices.find(folder.settings.training.device)
    machine = Machine(devices.kind)
    texts = plan_trials(folder, machine, reporter)
    if not (planned := [each for text in texts for each in text.planned]):
        return
    timed = any(each.plan.config.budget.time for each in planned)
    usual = devices.usual_workers(max(each.plan.config.model.parameters for each in planned))
    workers = 1 if timed else min(procs or usual, len(planned))
    reporter.info(describe_cost(folder, planned, machine, workers, min(workers, len(devices.gpus)) or 1))
    prepare_texts(folder, texts, reporter)
    trials, said = folder.pending(), set()
    # Runs may differ in length many times over, so the time left cannot be told from their count.
    work = {each.trial.name: each.seconds(machine) for each in planned}
    total = sum(work[trial.name] for trial in trials)
    try:
        with StopRequest(reporter) as stop, reporter.task("Sweeping", 1, "fraction") as task:
            if workers > 1:
                replies = train_side_by_side(folder, trials, devices.environments(workers), stop)
            else:
                replies = _train_in_turn(folder, trials, train_timed if timed else None, stop)
            with closing(replies):
                for done, reply in enumerate(replies, 1):
                    if reply.lack_of_room:
                        raise folder.out_of_room(reply.lack_of_room)
                    folder.update(reply.trial)
                    task.advance(work[reply.trial.name] / total)
                    for warning in reply.warnings:
                        if warning not in said:
                            said.add(warning)
                            reporter.warn(f"{reply.trial.name}: {warning}")
                    reporter.info(f"{done} of {len(trials)}  {_outcome(folder, reply.trial)}")
    except Stopped:
        reporter.info(f"Saved. Repeat the command to go on, or: {folder.command('resume')}")
        raise


def _wait_for_earlier_workers(folder: SweepFolder, reporter: Reporter) -> None:
    """The workers of a sweep that was killed are still saving their runs."""
    for run in map(folder.run_of, folder.pending()):
        if run.lock_path.exists() and run.in_use:
            reporter.info(f"Waiting for another process to let go of {run.path}.")
            while run.in_use:
                time.sleep(0.1)


def _train_in_turn(
    folder: SweepFolder, trials: Sequence[Trial], train: Train | None, stop: StopRequest
) -> Generator[Reply, None, None]:
    for trial in trials:
        if stop.signal:
            raise Stopped(stop.signal)
        try:
            yield train_trial(folder, trial, train) if train else train_trial(folder, trial)
        except JobFailed as error:
            yield Reply(trial.refused(OvernightError(str(error))), [])


def _outcome(folder: SweepFolder, trial: Trial) -> str:
    if trial.state != "finished":
        return f"{trial.name}: {trial.state}. {trial.problem}"
    score = Outcome.of(folder.run_of(trial), trial.settings, trial.seed).bits_per_byte
    return f"{trial.name}: {score or math.nan:.4f} bits per byte"
