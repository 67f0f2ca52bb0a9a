"""Several commands share these options."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING
from typing import Annotated, Any, get_args

import typer

from overnight.config.options import Option
from overnight.config.requests import FLAGGED, Request
from overnight.errors import OvernightError


def option(name: str, metavar: str, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=description, show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

Encoding = Annotated[str | None, option("--encoding", "NAME", "Encoding of text files [default: utf-8]")]
TextField = Annotated[
    list[str] | None, option("--text-field", "NAME", "The column or key of the text. Repeat to join several.")
]
Lines = Annotated[bool, typer.Option("--lines", help="Make each line a document, as for a list of names.")]
ParseSpecial = Annotated[
    bool, typer.Option("--parse-special", help="Read <|endoftext|> and the like as tokens, not as text.")
]

ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, a transformers folder or a name on the Hub.")
]
MaxTokens = Annotated[int, typer.Option(metavar="N", help="The most tokens to generate.")]
Temperature = Annotated[float, typer.Option(metavar="T", help="0 is greedy; higher is more random.")]
TopK = Annotated[int | None, option("--top-k", "K", "Sample from the K likeliest tokens.")]
TopP = Annotated[
    float, typer.Option(metavar="P", help="Nucleus sampling: the likeliest tokens that add up to P.")
]
Seed = Annotated[int | None, option("--seed", "N", "Makes the sample repeatable.")]


def command(kind: type[Request]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags that its request declares. It gets those that were typed, as the function's keywords."""

    def decorate(body: Callable[..., None]) -> Callable[..., None]:
        options = {name: each for name, each in kind.options().items() if each.usage}
        own = list(inspect.signature(body).parameters.values())[1:]

        def run(**values: Any) -> None:
            typed = {name: (each, values.pop(name)) for name, each in options.items()}
            given = {
                name: _keyword_value(each, value)
                for name, (each, value) in typed.items()
                if value is not None and value is not False and value != []
            }
            body(given, **values)

        parameters = [
            *map(_parameter, options, options.values()),
            *(each.replace(kind=each.KEYWORD_ONLY) for each in own),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        run.__name__, run.__doc__ = body.__name__, kind.__doc__
        return run

    return decorate


def _parameter(name: str, option: Option) -> inspect.Parameter:
    """Settings, and options with a parser of their own, are passed on as they were typed."""
    kinds = {option.type, *get_args(option.type)}
    is_text = option is FLAGGED.get(name) or option.parse or str in kinds
    kind: Any = (
        list[str]
        if option.repeats
        else str
        if is_text
        else int
        if int in kinds
        else float
        if float in kinds
        else str
    )
    shown: dict[str, Any] = {"help": option.description, "show_default": False}
    if option.is_argument:
        declared = typer.Argument(metavar=option.metavar.removesuffix("..."), **shown)
    elif option.metavar:
        declared = typer.Option(*option.flags, metavar=option.metavar.removesuffix("..."), **shown)
    else:
        kind, declared = bool, typer.Option(*option.flags, **shown)
    default = inspect.Parameter.empty if option.default is MISSING else False if kind is bool else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, declared]
    )


def _keyword_value(option: Option, value: Any) -> Any:
    key, equals, form = option.metavar.removesuffix("...").partition("=")
    if key != "KEY" or not equals:
        return value
    flag = option.flags[0]
    for assignment in value:
        if "=" not in assignment:
            raise OvernightError(f"{flag} {assignment} gives no value.", f"Write {flag} {assignment}={form}.")
    pairs = [tuple(assignment.split("=", 1)) for assignment in value]
    return dict(pairs) if flag == "--set" else pairs


def parse_set(assignments: list[str] | None) -> dict[str, str]:
    settings = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise OvernightError(f"--set {assignment} gives no value.", f"Write --set {key}=VALUE.")
        settings[key] = value
    return settings
