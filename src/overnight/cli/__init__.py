"""Parse, call, print. Commands import the rest of the package when they run, so that `--help` is quick."""

import sys

import typer

from overnight.errors import OvernightError

app = typer.Typer(
    help="Turn text and a budget into the best language model that the budget buys.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in ():
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="overnight")
    except OvernightError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {error}\nCheck the path, its permissions and the free disk space.", file=sys.stderr)
        sys.exit(2)
