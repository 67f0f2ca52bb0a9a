"""`train`, `resume` and `sweep`."""

from typing import TYPE_CHECKING, Any

import overnight
from overnight.cli.machines import show_status
from overnight.cli.terminal import Terminal, print_json, printable, show
from overnight.comparison.folder import SweepFolder
from overnight.display import training as views
from overnight.errors import OvernightError
from overnight.launch.place import Status
from overnight.reporter import Reporter
from overnight.run import TrainResult
from overnight.training.ranks import Ranks

if TYPE_CHECKING:
    from overnight.comparison.summary import SweepResult


def train(options: dict[str, Any], json: bool) -> None:
    _show(overnight.train(**options, reporter=_reporter()), json)


def sweep(options: dict[str, Any], json: bool) -> None:
    _show(overnight.sweep(**options, reporter=Terminal()), json)


def resume(options: dict[str, Any], json: bool) -> None:
    if not SweepFolder.is_sweep(run := options.pop("run")):
        _show(overnight.resume(run, **options, reporter=_reporter()), json)
    elif options.keys() - {"on", "procs", "settings"}:
        raise OvernightError(
            f"{run} is a sweep, which takes only --on, --procs and its place's settings here.",
            "To add budgets, repeat its `overnight sweep` command with more values.",
        )
    else:
        sweep(options | {"out": run}, json)


def _reporter() -> Reporter:
    return Terminal() if Ranks.current().is_main else Reporter()


def _show(result: "TrainResult | SweepResult | Status | str", json: bool) -> None:
    """Only the main rank prints."""
    if not Ranks.current().is_main:
        return
    if isinstance(result, Status):
        show_status(result, json)
    elif json:
        print_json({"preview": result} if isinstance(result, str) else result)
    elif isinstance(result, str):
        print(printable(result).rstrip("\n"))
    elif isinstance(result, TrainResult):
        show(views.result(result))
    else:
        show(views.sweep(result))
