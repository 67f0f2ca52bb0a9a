"""`eval`, `report` and `analyze`."""

from typing import TYPE_CHECKING, Any

import overnight
from overnight.cli.terminal import Terminal, print_json, print_table, printable, show
from overnight.display.evaluation import scores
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


def eval(options: dict[str, Any], json: bool) -> None:
    result, models = overnight.evaluate(**options, reporter=Terminal()), options["models"]
    if json:
        print_json(result)
    else:
        show(scores(result, models))


def report(options: dict[str, Any], json: bool) -> None:
    from overnight.report.findings import merged, title_of

    result = overnight.write_report(**options)
    if json:
        print_json(result)
        return
    for finding, others in merged(result.findings):
        print(printable(f"{finding.run}: {title_of(finding)}. {finding.text}\n  {finding.advice}"))
        if others:
            print(printable(f"  The same holds for {', '.join(others)}."))
    print(printable(result.report))


def analyze(options: dict[str, Any], json: bool) -> None:
    analysis = overnight.analyze(**options, reporter=Terminal())
    if json:
        print_json(analysis)
    else:
        _show_analysis(analysis)


def _show_analysis(analysis: "Analysis") -> None:
    from overnight.analysis.results import batch_size_hint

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
