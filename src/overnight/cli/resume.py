from pathlib import Path
from typing import Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.train import show_training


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
    """Resume a run. A budget extends it, and is the new total."""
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
