from typing import Any

import overnight
from overnight.cli import options as o
from overnight.cli.sweep import show_sweep
from overnight.cli.train import show_training
from overnight.config.requests import ResumeRequest
from overnight.errors import OvernightError


@o.command(ResumeRequest)
def resume(options: dict[str, Any], json: o.Json = False) -> None:
    from overnight.comparison.folder import SweepFolder

    if not SweepFolder.is_sweep(run := options.pop("run")):
        show_training(lambda reporter: overnight.resume(run, **options, reporter=reporter), json)
    elif options.keys() - {"on", "procs", "settings"}:
        raise OvernightError(
            f"{run} is a sweep, which takes only --on, --procs and its place's settings here.",
            "To add budgets, repeat its `overnight sweep` command with more values.",
        )
    else:
        show_sweep(lambda reporter: overnight.sweep(out=run, **options, reporter=reporter), json)
