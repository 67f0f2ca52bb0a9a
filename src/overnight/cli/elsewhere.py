import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.rentals import show_rentals
from overnight.units import format_count

if TYPE_CHECKING:
    from overnight.launch.place import Status

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")]


def status(
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="The run's folder.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep reporting until it ends; exit 1 if it fails.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Say where a run is and how far it has come. With no run, list the rentals that still cost money."""
    from overnight.cli.terminal import Terminal

    if run is None:
        show_rentals(overnight.status(follow=follow), json)
        return
    now = overnight.status(run, follow=follow, reporter=Terminal())
    show_status(now, json)
    if follow and now.state == "failed":
        raise typer.Exit(1)


def stop(run: RunFolder, json: o.Json = False) -> None:
    """Have a run save and stop, wherever it is."""
    from overnight.cli.terminal import Terminal

    show_status(overnight.stop(run, reporter=Terminal()), json)


def fetch(run: RunFolder, json: o.Json = False) -> None:
    """Copy a run here from the machine that trains it."""
    from overnight.cli.terminal import Terminal

    show_status(overnight.fetch(run, reporter=Terminal()), json)


def show_status(now: "Status", json: bool) -> None:
    from overnight.cli.terminal import print_json, printable
    from overnight.comparison.folder import SweepFolder
    from overnight.run import Run

    if json:
        print_json(now)
        return
    lines = [f"{now.run}: {now.state} ({now.place}). {now.note}".strip()]
    if now.steps:
        losses = {"loss": now.loss, "validation loss": now.valid_loss}
        lines.append(
            f"{now.progress:.0%} of the budget: step {now.steps:,}, {format_count(now.tokens)} tokens"
            + "".join(f", {name} {value:.3f}" for name, value in losses.items() if value is not None)
        )
    if now.log and (now.state == "failed" or (now.state == "running" and not now.steps)):
        lines += ["", now.log, ""]
    run = shlex.quote(now.run)
    if now.active:
        lines.append(f"Watch it: overnight status {run} --follow")
    elif now.state != "finished":
        lines.append(f"Resume with: overnight resume {run}")
    elif SweepFolder.is_sweep(now.run):
        lines.append(f"Fetch and rank its runs: overnight sweep --out {run}")
    elif Run(now.run).finished and (result := Run(now.run).result) and result.steps == now.steps:
        lines.append(f"Try it: overnight sample {run} PROMPT")
    else:
        lines.append(f"Fetch it: overnight fetch {run}")
    print(printable("\n".join(lines)))
