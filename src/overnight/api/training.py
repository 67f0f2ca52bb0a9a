"""`train` and `resume`."""

import itertools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from overnight.api.options import BUDGET_OPTIONS, Sources, overrides_from, settings_from
from overnight.config import Settings
from overnight.errors import OvernightError
from overnight.launch import STARTED_VARIABLE, torchrun
from overnight.planning.choices import choose
from overnight.planning.memory import refuse_sharded_muon
from overnight.planning.speed import Machine
from overnight.planning.supply import Supply
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.training.budget import Stopwatch
from overnight.training.ranks import Ranks, under_torchrun
from overnight.training.revision import revise


def train(
    sources: Sources | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    procs: int | None = None,
    reporter: Reporter | None = None,
    **options: Any,
) -> TrainResult:
    """Prepare the text if need be, train within the budget, score and sample.

    `options` are the command's flags, such as `time="30m"` or `tokenizer="char"`; `settings` is its `--set`.
    """
    started, reporter = _started(), reporter or Reporter()
    asked = settings_from(sources, config, settings, options)
    ranks = Ranks.current()
    with Stopwatch(started) as stopwatch:
        run = Run(ranks.on_first(lambda: _create(asked, out, reporter)))
        try:
            return _launch(run, procs, stopwatch, reporter)
        except BaseException:
            if ranks.first and run.plan is None:
                run.discard()
            raise


def resume(
    run: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    procs: int | None = None,
    reporter: Reporter | None = None,
    **budget: Any,
) -> TrainResult:
    """Carry a run on. A budget, such as `steps=2000`, is the new total."""
    started, reporter = _started(), reporter or Reporter()
    folder = Run.open(run)
    overrides = overrides_from(budget, BUDGET_OPTIONS, settings)

    def finished_result() -> TrainResult | None:
        if overrides:
            revise(folder, overrides)
        return folder.result if folder.finished else None

    with Stopwatch(started) as stopwatch:
        if result := Ranks.current().on_first(finished_result):
            reporter.info(f"{run} has already finished. A larger budget would extend it.")
            return result
        return _launch(folder, procs, stopwatch, reporter)


def _started() -> float:
    """A time budget runs from the start of the command, which may be another process's."""
    return float(os.environ.pop(STARTED_VARIABLE, time.time()))


def _create(settings: Settings, out: str | Path | None, reporter: Reporter) -> Path:
    """Record the request in a new folder, once all that can be checked quickly has been."""
    supply = Supply(settings.data, reporter)
    choose(settings, supply.text(), Machine(matrix_rate=float("inf")), settings.budget.time or 0)
    if settings.training.parallel == "fsdp":
        refuse_sharded_muon(settings)
    stem = f"{supply.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (Path("runs", stem + f"-{number}" * (number > 1)) for number in itertools.count(1))
    path = Path(out) if out is not None else next(name for name in names if not name.exists())
    return Run.create(path, settings.replace(data=supply.absolute)).path


def _launch(run: Run, procs: int | None, stopwatch: Stopwatch, reporter: Reporter) -> TrainResult:
    if procs is not None and (procs < 1 or under_torchrun()):
        raise OvernightError(
            f"--procs cannot be {procs} here.", "Give 1 or more, and leave it out under torchrun."
        )
    if procs is None and not under_torchrun():
        procs = torchrun.default_processes(run.settings.training.device)
    if procs is None or procs == 1:
        from overnight.pipeline import spend_budget

        return spend_budget(run, stopwatch, reporter)
    torchrun.run_on_ranks(["resume", "--", str(run.path)], procs, time.time() - stopwatch.read())
    assert run.result is not None
    return run.result
