from pathlib import Path
from typing import Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.sweep import show_sweep
from overnight.cli.train import show_training
from overnight.errors import OvernightError


def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")],
    time: o.Time = None,
    cost: o.Cost = None,
    tokens: o.Tokens = None,
    steps: o.Steps = None,
    epochs: o.Epochs = None,
    price: o.Price = None,
    assignments: o.Set = None,
    log: o.Log = None,
    procs: o.Procs = None,
    on: o.On = None,
    dry_run: o.DryRun = False,
    yes: o.Yes = False,
    json: o.Json = False,
) -> None:
    """Resume a run or a sweep. A budget extends a run, and is the new total."""
    from overnight.comparison.folder import SweepFolder

    if SweepFolder.is_sweep(run):
        if any([time, cost, tokens, steps, epochs, price, log, dry_run, yes]):
            raise OvernightError(
                f"{run} is a sweep, which takes only --on, --procs and its place's settings here.",
                "To add budgets, repeat its `overnight sweep` command with more values.",
            )
        settings = o.parse_set(assignments)
        show_sweep(
            lambda said: overnight.sweep(out=run, settings=settings, procs=procs, on=on, reporter=said), json
        )
        return
    show_training(
        lambda reporter: overnight.resume(
            run,
            settings=o.parse_set(assignments),
            log=log,
            procs=procs,
            on=on,
            dry_run=dry_run,
            yes=yes,
            reporter=reporter,
            time=time,
            cost=cost,
            price=price,
            tokens=tokens,
            steps=steps,
            epochs=epochs,
        ),
        json,
    )
