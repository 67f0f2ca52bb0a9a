"""Parse, call, print. A command's module is imported when it runs, so that `--help` is quick."""

import atexit
import os
import sys
import time
from typing import Annotated

import typer

from overnight.cli.options import command
from overnight.cli.streams import guard_streams
from overnight.config import requests
from overnight.config.options import option
from overnight.errors import JobFailed, OvernightError
from overnight.launch import STARTED_VARIABLE, skip_needless_collections
from overnight.training.ranks import under_torchrun


class _PrepareOrList(requests.PrepareRequest):
    __doc__ = requests.PrepareRequest.__doc__
    list: bool = option("--list", "List the catalogue of named sources.", False)


# Each command's request, and the module of `cli` that runs it and prints its result.
COMMANDS: dict[str, tuple[type[requests.Request], str]] = {
    "train": (requests.TrainRequest, "training"),
    "resume": (requests.ResumeRequest, "training"),
    "sweep": (requests.SweepRequest, "training"),
    "plan": (requests.PlanRequest, "plan"),
    "doctor": (requests.DoctorRequest, "machines"),
    "prepare": (_PrepareOrList, "data"),
    "inspect": (requests.InspectRequest, "data"),
    "sample": (requests.SampleRequest, "model"),
    "chat": (requests.ChatRequest, "model"),
    "serve": (requests.ServeRequest, "model"),
    "eval": (requests.EvalRequest, "evaluation"),
    "export": (requests.ExportRequest, "model"),
    "report": (requests.ReportRequest, "evaluation"),
    "analyze": (requests.AnalyzeRequest, "evaluation"),
    "status": (requests.StatusRequest, "machines"),
    "fetch": (requests.FetchRequest, "machines"),
    "stop": (requests.StopRequest, "machines"),
}

app = typer.Typer(
    help="Turn text and a budget into the best language model that the budget buys.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, (kind, module) in COMMANDS.items():
    app.command(name, help=kind.__doc__)(command(name, kind, module))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"overnight {metadata.version('overnight')}")
        raise typer.Exit


@app.callback()
def _own_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Nothing has waited yet, so the CPU time used is the age of the process.
    os.environ.setdefault(STARTED_VARIABLE, str(time.time() - time.process_time()))
    skip_needless_collections()
    guard_streams()
    try:
        try:
            app(prog_name="overnight")
        finally:
            sys.stdout.flush()  # At exit it would be too late to report a full disk.
    except OvernightError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error}\nCheck the path, its permissions and the free disk space.")
    except JobFailed as error:
        sys.exit(error.status)
    except Exception:
        _abandon_ranks(1)
        raise


def _fail(message: str) -> None:
    from overnight.cli.terminal import printable

    sys.stderr.write(f"error: {printable(message)}\n")  # In one write, or the ranks' errors interleave.
    _abandon_ranks(2)
    sys.exit(2)


def _abandon_ranks(status: int) -> None:
    """A rank that fails skips the clean-up at exit: closing NCCL waits for the others, who wait for it."""
    if under_torchrun():
        atexit.register(os._exit, status)  # The last to be registered runs first.
