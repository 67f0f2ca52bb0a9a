from pathlib import Path
from typing import Annotated

import typer

import overnight
from overnight.cli import options as o


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, or a sweep's.", show_default=False)
    ],
    out: Annotated[
        Path | None, o.option("--out", "FILE", "The page [default: report.html, in the one RUN or else here]")
    ] = None,
    json: o.Json = False,
) -> None:
    """Write one page of charts, samples and findings."""
    from overnight.cli.terminal import print_json, printable
    from overnight.report.findings import merged, title_of

    result = overnight.write_report(runs, out=out)
    if json:
        print_json(result)
        return
    for finding, others in merged(result.findings):
        print(printable(f"{finding.run}: {title_of(finding)}. {finding.text}\n  {finding.advice}"))
        if others:
            print(printable(f"  The same holds for {', '.join(others)}."))
    print(printable(result.report))
