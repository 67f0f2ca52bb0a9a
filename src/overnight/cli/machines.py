"""`doctor`, `status`, `stop` and `fetch`."""

import shlex
import textwrap
from typing import TYPE_CHECKING, Any

import typer

import overnight
from overnight.cli.terminal import Terminal, print_json, print_table, printable
from overnight.comparison.folder import SweepFolder
from overnight.errors import OvernightError
from overnight.launch.place import Status
from overnight.run import Run
from overnight.units import format_count

if TYPE_CHECKING:
    from overnight.diagnosis.results import DoctorResult
    from overnight.launch.vast.ledger import Rentals


def doctor(options: dict[str, Any], json: bool) -> None:
    result = overnight.doctor(**options, reporter=Terminal())
    if json:
        print_json(result)
    else:
        print(printable(_describe(result)))
    if not result.can_train:
        raise OvernightError(f"This machine cannot train: {result.checks[-1].detail}")


def _describe(result: "DoctorResult") -> str:
    lines = [f"{name:<14}{version}" for name, version in result.versions.items()]
    lines.append("")
    for check in result.checks:
        lines.append(f"{'ok' if check.ok else 'FAILED':<8}{check.name:<20}{check.detail}")
        if check.remedy:
            lines.append(textwrap.indent(check.remedy, " " * 8))
    return "\n".join(lines)


def status(options: dict[str, Any], json: bool) -> None:
    now = overnight.status(**options, reporter=Terminal())
    if not isinstance(now, Status):
        _show_rentals(now, json)
        return
    show_status(now, json)
    if "follow" in options and now.state == "failed":
        raise typer.Exit(1)


def stop(options: dict[str, Any], json: bool) -> None:
    show_status(overnight.stop(**options, reporter=Terminal()), json)


def fetch(options: dict[str, Any], json: bool) -> None:
    show_status(overnight.fetch(**options, reporter=Terminal()), json)


def show_status(now: Status, json: bool) -> None:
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


def _show_rentals(listing: "Rentals", json: bool) -> None:
    if json:
        print_json(listing)
    elif not listing.rentals:
        print("Nothing is rented.")
    else:
        print_table(
            ["Instance", "GPU", "State", "$/h", "Run"],
            [
                [
                    str(each.instance),
                    each.gpu or "",
                    each.state,
                    f"${each.price:.3f}",
                    each.run or "not known here",
                ]
                for each in listing.rentals
            ],
        )
        print(
            "`overnight stop RUN` fetches a run and destroys its instance."
            " Without the run's folder, use https://cloud.vast.ai/instances/."
        )
