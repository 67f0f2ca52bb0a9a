"""Parse, call, print. A command's module is imported when it runs, so that `--help` is quick."""

import atexit
import os
import sys
import time
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from overnight.cli.streams import guard_streams
from overnight.errors import JobFailed, OvernightError
from overnight.launch import STARTED_VARIABLE, skip_needless_collections
from overnight.training.ranks import under_torchrun

# The module of `cli` that runs each command, and its line in the list. Its options are those of `NameRequest`.
COMMANDS = {
    "train": ("training", "Train a model on text or conversations, within a budget."),
    "resume": ("training", "Resume or extend a run or a sweep."),
    "sweep": ("training", "Train every combination of some settings, and rank them."),
    "plan": ("plan", "Work out what a budget buys, or what a model costs."),
    "doctor": ("machines", "Check that this machine trains correctly, and how fast."),
    "prepare": ("data", "Turn text into a token cache, or verify one."),
    "inspect": ("data", "Show how text becomes tokens."),
    "questions": ("teaching", "Write conversations about documents."),
    "sample": ("model", "Continue a prompt."),
    "chat": ("model", "Talk to a chat model."),
    "serve": ("model", "Serve a chat page, and OpenAI's API."),
    "eval": ("evaluation", "Score models side by side, on tasks and texts."),
    "export": ("model", "Write a model in a format that other tools load."),
    "report": ("evaluation", "Write one page of charts, samples and findings."),
    "analyze": ("evaluation", "Measure gradient noise and curvature."),
    "status": ("machines", "Say where a run is and how far it has come."),
    "fetch": ("machines", "Copy a run here from the machine that trains it."),
    "stop": ("machines", "Have a run save and stop, wherever it is."),
    "list": ("storage", "List runs and caches, with their state, score, size and age."),
    "clean": ("storage", "Free disk space, after showing what can go."),
}


class _Commands(TyperGroup):
    """Only the command that is typed gets its options, whose declarations take as long to load as all the rest."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            from overnight.cli.options import command

            self.commands[name] = command(name, COMMANDS[name][0])
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_Commands,
    help="Turn text and a budget into the best language model that the budget buys.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, (_, summary) in COMMANDS.items():
    app.command(name, help=summary)(lambda: None)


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
