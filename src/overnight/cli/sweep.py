from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.elsewhere import show_status
from overnight.config.requests import SweepRequest
from overnight.errors import Stopped
from overnight.reporter import Reporter
from overnight.units import format_count, format_duration

if TYPE_CHECKING:
    from overnight.comparison.summary import Ranked, SweepResult
    from overnight.launch.place import Status


@o.command(SweepRequest)
def sweep(options: dict[str, Any], json: o.Json = False) -> None:
    show_sweep(lambda reporter: overnight.sweep(**options, reporter=reporter), json)


def show_sweep(work: "Callable[[Reporter], SweepResult | Status | str]", json: bool) -> None:
    from overnight.cli.terminal import Terminal, print_json, printable
    from overnight.launch.place import Status

    try:
        result = work(Terminal())
    except Stopped as stop:
        raise typer.Exit(128 + stop.signal) from None
    if isinstance(result, Status):
        show_status(result, json)
    elif json:
        print_json({"preview": result} if isinstance(result, str) else result)
    elif isinstance(result, str):
        print(printable(result))
    else:
        _show_ranking(result)
        print(printable("\n".join(["", *_problems(result), *result.remarks])))
        _show_scaling(result)
        print(printable(f"Table: {result.csv}\nReport: {Path(result.sweep, 'report.html')}"))


def _show_ranking(result: "SweepResult") -> None:
    from overnight.cli.terminal import print_table
    from overnight.comparison.summary import shown

    names = [key.rpartition(".")[2] for key in result.varied]
    headings = ["", *(names if len(set(names)) == len(names) else result.varied)]
    rows = [
        [str(rank), *(shown(row.settings[key]) for key in result.varied), *_figures(row)]
        for rank, row in enumerate(result.results, 1)
    ]
    print_table([*headings, "bpb", "sd", "runs", "parameters", "FLOPs", "time", ""], rows)


def _figures(row: "Ranked") -> list[str]:
    note = "see below" if row.problems else "within noise" if row.within_noise else ""
    if row.mean is None:
        return ["-", "-", "0", "-", "-", "-", note]
    sd = "-" if row.sd is None else f"{row.sd:.4f}"
    size = [format_count(row.parameters or 0), f"{row.flops:.2g}", format_duration(row.seconds or 0)]
    return [f"{row.mean:.4f}", sd, str(len(row.scores)), *size, note]


def _problems(result: "SweepResult") -> list[str]:
    rows = enumerate(result.results, 1)
    return [f"Row {rank}: {problem}" for rank, row in rows for problem in dict.fromkeys(row.problems)]


def _show_scaling(result: "SweepResult") -> None:
    from overnight.cli.terminal import print_table
    from overnight.planning.scaling import CONFIDENCE

    if result.no_scaling:
        print(f"No scaling law. {result.no_scaling}")
    if (scaling := result.scaling) is None:
        return
    print(f"\nScaling law, {scaling.error:.1%} from the runs: bits per byte = {scaling.formula}")
    rows = [
        [
            f"{each.flops / scaling.largest_flops:.0f} x",
            f"{each.flops:.2g}",
            f"{each.bits_per_byte:.3f}",
            f"{each.low:.3f} to {each.high:.3f}",
            *(format_count(count) for count in (each.parameters, each.tokens) if count),
        ]
        for each in scaling.predictions
    ]
    headings = ["largest run", "FLOPs", "expected bpb", f"{CONFIDENCE:.0%} interval", "best size", "tokens"]
    print_table(headings[: len(rows[0])], rows)
    if scaling.predictions[0].parameters is None:
        print("For the best size too, cross three sizes or more with three budgets or more.")
    print("The law assumes that the text lasts. Once it is repeated, the gains are smaller.\n")
