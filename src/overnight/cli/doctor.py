import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.errors import OvernightError

if TYPE_CHECKING:
    from overnight.diagnosis.results import DoctorResult


def doctor(
    quick: Annotated[
        bool, typer.Option("--quick", help="Time no step, and compile only with training.compile.")
    ] = False,
    assignments: Annotated[
        list[str] | None, o.option("--set", "KEY=VALUE", "training.device, precision or compile.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Check that this machine trains correctly, and how fast."""
    from overnight.cli.terminal import Terminal, print_json, printable

    result = overnight.doctor(quick=quick, settings=o.parse_set(assignments), reporter=Terminal())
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
