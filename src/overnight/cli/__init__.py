"""Parse, call, print. Commands import the rest of the package when they run, so that `--help` is quick."""

import atexit
import os
import sys
import time
from typing import Annotated

import typer

from overnight.cli.analyze import analyze
from overnight.cli.chat import chat
from overnight.cli.doctor import doctor
from overnight.cli.elsewhere import fetch, status, stop
from overnight.cli.eval import eval
from overnight.cli.export import export
from overnight.cli.inspect import inspect
from overnight.cli.plan import plan
from overnight.cli.prepare import prepare
from overnight.cli.report import report
from overnight.cli.resume import resume
from overnight.cli.sample import sample
from overnight.cli.serve import serve
from overnight.cli.streams import guard_streams
from overnight.cli.sweep import sweep
from overnight.cli.train import train
from overnight.errors import JobFailed, OvernightError
from overnight.launch import STARTED_VARIABLE, skip_needless_collections
from overnight.training.ranks import under_torchrun

app = typer.Typer(
    help="Turn text and a budget into the best language model that the budget buys.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    train,
    resume,
    sweep,
    plan,
    doctor,
    prepare,
    inspect,
    sample,
    chat,
    serve,
    eval,
    export,
    report,
    analyze,
    status,
    fetch,
    stop,
):
    app.command()(command)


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
