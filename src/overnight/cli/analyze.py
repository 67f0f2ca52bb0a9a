from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.errors import Stopped
from overnight.units import format_count

if TYPE_CHECKING:
    from overnight.analysis.results import Analysis

_COLUMNS = {
    "loss": "Loss",
    "gradient_norm": "Gradient norm",
    "noise_norm": "Noise norm",
    "noise_curvature": "Curvature: noise",
    "random_curvature": "Curvature: random",
}


def analyze(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder with checkpoints.")],
    tokens: Annotated[
        str | None, o.option("--tokens", "1M", "The length of each split [default: analysis.tokens]")
    ] = None,
    directions: Annotated[
        int, typer.Option("--directions", metavar="N", help="Noise vectors, and as many random directions.")
    ] = 32,
    exact: Annotated[
        bool, typer.Option("--exact", help="Take each curvature over the whole split. Far slower.")
    ] = False,
    cache: Annotated[
        Path | None, o.option("--cache", "CACHE", "A larger cache of the run's text, for the unseen split.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Measure gradient noise and curvature at each checkpoint."""
    from overnight.cli.terminal import Terminal, print_json

    try:
        analysis = overnight.analyze(
            run, tokens=tokens, directions=directions, exact=exact, cache=cache, reporter=Terminal()
        )
    except Stopped as stop:
        raise typer.Exit(128 + stop.signal) from None
    if json:
        print_json(analysis)
    else:
        _show(analysis)


def _show(analysis: "Analysis") -> None:
    from overnight.analysis.results import batch_size_hint
    from overnight.cli.terminal import print_table, printable

    print_table(
        ["Step", "Split", *_COLUMNS.values(), "Noise scale"],
        [
            [
                f"{row.step:,}",
                row.stretch,
                *("-" if (value := getattr(row, name)) is None else f"{value:.4g}" for name in _COLUMNS),
                "-" if row.noise_scale is None else format_count(row.noise_scale),
            ]
            for row in analysis.measurements
        ],
    )
    print(f"\n{batch_size_hint(analysis)}")
    print(printable(f"Saved in {analysis.run}: analysis.json, analysis.csv and report.html."))
