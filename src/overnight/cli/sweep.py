from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.elsewhere import show_status
from overnight.errors import OvernightError, Stopped
from overnight.reporter import Reporter
from overnight.units import format_count, format_duration

if TYPE_CHECKING:
    from overnight.comparison.summary import Ranked, SweepResult
    from overnight.launch.place import Status


def sweep(
    out: Annotated[Path, o.option("--out", "DIR", "The sweep's folder. The same command resumes it.")],
    sources: o.Sources = None,
    vary: Annotated[
        list[str] | None,
        o.option("--vary", "KEY=A,B,C", "A setting or budget and its values. Repeat for a grid."),
    ] = None,
    seeds: Annotated[int | None, o.option("--seeds", "N", "Runs of each combination [default: 1]")] = None,
    time: Annotated[str | None, o.option("--time", "5m", "Budget: the time for each run.")] = None,
    cost: o.Cost = None,
    tokens: o.Tokens = None,
    steps: o.Steps = None,
    epochs: o.Epochs = None,
    price: o.Price = None,
    weights: o.Weights = None,
    valid: o.Valid = None,
    tokenizer: o.Tokenizer = None,
    encoding: o.Encoding = None,
    text_field: o.TextField = None,
    conversations: o.Conversations = False,
    assistant: o.Assistant = None,
    sender: o.Sender = None,
    lines: o.Lines = False,
    documents: o.Documents = None,
    dedup: o.Dedup = False,
    parse_special: o.ParseSpecial = False,
    recipe: o.Recipe = None,
    base: o.From = None,
    lora: o.Lora = None,
    config: o.Config = None,
    assignments: o.Set = None,
    log: o.Log = None,
    procs: Annotated[
        int | None, o.option("--procs", "N", "Runs side by side [default: one per GPU or core]")
    ] = None,
    on: Annotated[str | None, o.option("--on", "PLACE", "Where to train: here, slurm or ssh://HOST.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the cost, and train nothing.")] = False,
    json: o.Json = False,
) -> None:
    """Train every combination of some settings, and rank them. A budget is for each run."""
    show_sweep(
        lambda reporter: overnight.sweep(
            sources,
            out=out,
            vary=[_split(assignment) for assignment in vary or []],
            seeds=seeds,
            config=config,
            settings=o.parse_set(assignments),
            procs=procs,
            on=on,
            dry_run=dry_run,
            reporter=reporter,
            time=time,
            cost=cost,
            price=price,
            tokens=tokens,
            steps=steps,
            epochs=epochs,
            weights=weights,
            valid=valid,
            tokenizer=tokenizer,
            encoding=encoding,
            text_field=text_field,
            conversations=conversations or None,
            assistant=assistant,
            sender=sender,
            lines=lines or None,
            documents=documents,
            dedup=dedup or None,
            parse_special=parse_special or None,
            recipe=recipe,
            base=base,
            lora=lora,
            log=log,
        ),
        json,
    )


def _split(assignment: str) -> tuple[str, str]:
    key, equals, values = assignment.partition("=")
    if not equals:
        raise OvernightError(f"--vary {assignment} gives no values.", f"Write --vary {key}=A,B,C.")
    return key, values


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
