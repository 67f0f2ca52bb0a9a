"""Give a command the flags that its request declares."""

import importlib
import inspect
from dataclasses import MISSING
from typing import Annotated, Any, get_args

import typer

from overnight.config import requests
from overnight.config.options import Option
from overnight.config.requests import FLAGGED
from overnight.errors import OvernightError, Stopped

_JSON = Option("Print the result as one JSON object.", False, "--json", "")
# These are for one command, and not for its function.
_OWN = {"prepare": {"list": Option("List the catalogue of named sources.", False, "--list", "")}}


def command(name: str, module: str) -> Any:
    """Return the command that calls `name` in `module` with what was typed, as Python's keywords."""
    kind = getattr(requests, f"{name.title()}Request")
    options = {keyword: each for keyword, each in kind.options().items() if each.usage} | _OWN.get(name, {})

    def run(json: bool, **values: Any) -> None:
        given = {
            keyword: _keyword_value(options[keyword], value)
            for keyword, value in values.items()
            if value is not None and value is not False and value != []
        }
        try:
            getattr(importlib.import_module(f"overnight.cli.{module}"), name)(given, json)
        except Stopped as stop:
            raise typer.Exit(128 + stop.signal) from None

    parameters = [*map(_parameter, options, options.values()), _parameter("json", _JSON)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, help=kind.__doc__)(run)
    return typer.main.get_command(app)


def _parameter(name: str, option: Option) -> inspect.Parameter:
    shown: dict[str, Any] = {"help": option.description, "show_default": False}
    if option.metavar:
        shown["metavar"] = option.metavar.removesuffix("...")
    declared = typer.Argument(**shown) if option.is_argument else typer.Option(*option.flags, **shown)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.default is MISSING else None if option.metavar else False,
        annotation=Annotated[_typed_as(name, option), declared],
    )


def _typed_as(name: str, option: Option) -> Any:
    """Settings, and options with a parser of their own, are passed on as they were typed."""
    if not option.metavar:
        return bool
    if option.repeats:
        return list[str]
    kinds = (option.type, *get_args(option.type))
    if option is FLAGGED.get(name) or option.parse or str in kinds:
        return str
    return int if int in kinds else float


def _keyword_value(option: Option, value: Any) -> Any:
    if not option.metavar.startswith("KEY="):
        return value
    flag, form = option.flags[0], option.metavar.removeprefix("KEY").removesuffix("...")
    for assignment in value:
        if "=" not in assignment:
            raise OvernightError(f"{flag} {assignment} gives no value.", f"Write {flag} {assignment}{form}.")
    pairs = [tuple(assignment.split("=", 1)) for assignment in value]
    return dict(pairs) if flag == "--set" else pairs
