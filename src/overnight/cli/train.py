from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.elsewhere import show_status
from overnight.config.requests import TrainRequest
from overnight.errors import Stopped, shell_command
from overnight.reporter import Reporter
from overnight.units import format_bytes, format_count, format_duration

if TYPE_CHECKING:
    from overnight.launch.place import Status
    from overnight.run import Run, TrainResult


@o.command(TrainRequest)
def train(options: dict[str, Any], json: o.Json = False) -> None:
    show_training(lambda reporter: overnight.train(**options, reporter=reporter), json)


def show_training(work: "Callable[[Reporter], TrainResult | Status | str]", json: bool) -> None:
    """Run `train` or `resume`, and print its result. Only the main rank prints."""
    from overnight.cli.terminal import Terminal, print_json, printable
    from overnight.launch.place import Status
    from overnight.training.ranks import Ranks

    is_main = Ranks.current().is_main
    try:
        result = work(Terminal() if is_main else Reporter())
    except Stopped as stop:
        raise typer.Exit(128 + stop.signal) from None
    if isinstance(result, Status):
        show_status(result, json)
    elif isinstance(result, str) and json:
        print_json({"preview": result})
    elif isinstance(result, str):
        print(printable(result).rstrip("\n"))
    elif is_main:
        _show_result(result, json)


def _show_result(result: "TrainResult", json: bool) -> None:
    from overnight.cli.terminal import print_json, printable
    from overnight.report.findings import divergence
    from overnight.report.history import History
    from overnight.report.snapshot import RunSnapshot
    from overnight.run import Run

    run = Run(result.run)
    if json:
        print_json(result)
    else:
        print(printable(f"\n{result.sample.strip()}\n\n{_final_score(result)}"))
        print(
            printable(f"{_sources(result, run) or _before_and_after(result)}Report: {run.report_path}"),
            flush=True,
        )
        if not divergence(RunSnapshot.read(result.run, run, History(run.metrics_path))):
            words = ["chat", result.run] if result.conversations else ["sample", result.run, "PROMPT"]
            print(printable(f"Try it: {shell_command('overnight', *words)}"))
        if result.base_run:
            print(printable(f"The pretrained model is in {result.base_run}"))


def _final_score(result: "TrainResult") -> str:
    spent = f"{format_count(result.tokens)} tokens and {format_duration(result.seconds)}"
    recalled = ""
    if result.answers_asked:
        recalled = (
            f"Asked its training questions, it gives back {result.answers_recalled:,} of"
            f" {result.answers_asked:,} answers word for word."
        )
        if result.valid_loss is None:
            return f"Finished after {spent}.\n{recalled}"
    if result.valid_loss is None:
        command = shell_command("overnight", "eval", result.run, "--text", "SOURCE")
        return f"Finished after {spent}, with no validation text.\nTo score it: {command}"
    return (
        f"Validation loss {result.valid_loss:.3f}, {result.valid_bits_per_byte:.3f} bits per byte, after {spent}"
        f" (scored on {format_bytes(result.valid_bytes)}).\n{recalled}"
    ).rstrip()


def _sources(result: "TrainResult", run: "Run") -> str:
    from overnight.setup.parts import describe_source, repetitions

    if not run.settings.data.weights:
        return ""
    lines = [f"  {describe_source(source)}" for source in result.sources]
    return "".join(f"{line}\n" for line in [*lines, *(warning for warning, _ in repetitions(result.sources))])


def _before_and_after(result: "TrainResult") -> str:
    pairs = {
        "Your text:   ": (result.valid_bits_per_byte_before, result.valid_bits_per_byte),
        "General text:": (result.general_bits_per_byte_before, result.general_bits_per_byte),
    }
    lines = [
        f"{text} {before:.3f} bits per byte before, {after:.3f} after.\n"
        for text, (before, after) in pairs.items()
        if before is not None and after is not None
    ]
    if not lines and result.general_bits_per_byte is not None:
        lines = [f"General text: {result.general_bits_per_byte:.3f} bits per byte.\n"]
    return "".join(lines)
