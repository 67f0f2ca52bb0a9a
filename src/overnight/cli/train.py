from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.elsewhere import show_status
from overnight.errors import Stopped
from overnight.reporter import Reporter
from overnight.units import format_count, format_duration

if TYPE_CHECKING:
    from overnight.launch.place import Status
    from overnight.run import TrainResult


def train(
    sources: o.Sources = None,
    time: o.Time = None,
    cost: o.Cost = None,
    tokens: o.Tokens = None,
    steps: o.Steps = None,
    epochs: o.Epochs = None,
    price: o.Price = None,
    out: Annotated[
        Path | None, o.option("--out", "RUN", "A new folder for the run [default: under runs/]")
    ] = None,
    valid: o.Valid = None,
    tokenizer: o.Tokenizer = None,
    encoding: o.Encoding = None,
    text_field: o.TextField = None,
    documents: o.Documents = None,
    recipe: o.Recipe = None,
    config: o.Config = None,
    assignments: o.Set = None,
    procs: o.Procs = None,
    on: o.On = None,
    dry_run: o.DryRun = False,
    json: o.Json = False,
) -> None:
    """Train a model on text, within a budget."""
    show_training(
        lambda reporter: overnight.train(
            sources,
            out=out,
            config=config,
            settings=o.parse_set(assignments),
            procs=procs,
            on="here" if on is None else on,
            dry_run=dry_run,
            reporter=reporter,
            time=time,
            cost=cost,
            price=price,
            tokens=tokens,
            steps=steps,
            epochs=epochs,
            valid=valid,
            tokenizer=tokenizer,
            encoding=encoding,
            text_field=text_field,
            documents=documents,
            recipe=recipe,
        ),
        json,
    )


def show_training(work: "Callable[[Reporter], TrainResult | Status | str]", json: bool) -> None:
    """Of a job's ranks, only the first speaks."""
    import shlex

    from overnight.cli.terminal import Terminal, print_json, printable
    from overnight.launch.place import Status
    from overnight.training.ranks import Ranks

    first = Ranks.current().first
    try:
        result = work(Terminal() if first else Reporter())
    except Stopped as stop:
        raise typer.Exit(128 + stop.signal) from None
    if isinstance(result, Status):
        show_status(result, json)
    elif isinstance(result, str) and json:
        print_json({"preview": result})
    elif isinstance(result, str):
        print(printable(result).rstrip("\n"))
    elif first and json:
        print_json(result)
    elif first:
        print(
            f"\n{printable(result.sample.strip())}\n\n"
            f"Held-out loss {result.valid_loss:.3f}, {result.valid_bits_per_byte:.3f} bits a byte,"
            f" after {format_count(result.tokens)} tokens and {format_duration(result.seconds)}.\n"
            f"Try it: overnight sample {shlex.quote(result.run)} PROMPT"
        )
