"""Give a function of the Python interface the signature that its request declares."""

import functools
import inspect
import operator
from collections.abc import Callable
from dataclasses import MISSING, fields, replace
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from overnight.config.options import Option
from overnight.config.requests import FLAGGED, Request, Sources
from overnight.config.sampling import Sampling
from overnight.errors import OvernightError, suggest
from overnight.reporter import Reporter

Asked = TypeVar("Asked", bound=Request)
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])


def command(kind: type[Asked]) -> Callable[[Callable[[Asked], Result]], Callable[..., Result]]:
    """Turn a function of one request into a function of that request's options."""

    def decorate(body: Callable[[Asked], Result]) -> Callable[..., Result]:
        options = kind.options()
        reporter = inspect.Parameter(
            "reporter", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Reporter | None
        )
        parameters = [*map(_parameter, options, options.values()), reporter]
        signature = inspect.Signature(parameters, return_annotation=body.__annotations__["return"])

        @functools.wraps(body)
        def function(*arguments: Any, **keywords: Any) -> Result:
            known = {name: value for name, value in keywords.items() if name in signature.parameters}
            kind.refuse_unknown(keywords.keys() - known.keys())
            return body(kind.of(**signature.bind(*arguments, **known).arguments))

        function.__signature__ = signature  # type: ignore[attr-defined]
        function.__annotations__ = {each.name: each.annotation for each in parameters} | {
            "return": signature.return_annotation
        }
        parts = [inspect.getdoc(kind), inspect.getdoc(body), _described(options)]
        function.__doc__ = "\n\n".join(filter(None, parts))
        return function

    return decorate


def takes_sampling(**defaults: Any) -> Callable[[Method], Method]:
    """Spell out a method's `**sampling` in its signature and its help, with these other defaults."""
    options = {each.name: replace(each.metadata["option"], type=each.type) for each in fields(Sampling)}
    options |= {name: replace(options[name], default=value) for name, value in defaults.items()}

    def decorate(body: Method) -> Method:
        *own, _ = (written := inspect.signature(body)).parameters.values()
        signature = written.replace(parameters=[*own, *map(_parameter, options, options.values())])

        @functools.wraps(body)
        def method(*arguments: Any, **keywords: Any) -> Any:
            for name in sorted(keywords.keys() - signature.parameters.keys()):
                raise OvernightError(
                    f"There is no option {name!r}.", suggest(name, [*signature.parameters][1:])
                )
            return body(*arguments, **defaults | keywords)

        method.__signature__ = signature  # type: ignore[attr-defined]
        method.__doc__ = f"{inspect.getdoc(body)}\n\n{_described(options)}"
        return cast(Method, method)

    return decorate


def _described(options: dict[str, Option]) -> str:
    return "\n    ".join(["Args:", *(f"{name}: {each.description}" for name, each in options.items())])


def _parameter(name: str, option: Option) -> inspect.Parameter:
    annotation, is_setting = option.type, option is FLAGGED.get(name)
    if is_setting or option.parse:  # Such a value may also be given as it is typed, such as "30m".
        plain = get_type_hints(SimpleNamespace(__annotations__={name: annotation}), {})[
            name
        ]  # No validators.
        kinds = get_args(plain) if get_origin(plain) in (Union, UnionType) else [plain]
        typed = [list[str], str] if option.repeats else [*kinds, str] if option.metavar else [bool]
        annotation = functools.reduce(operator.or_, [each for each in typed if each is not NoneType]) | None
        if option.metavar in ("SOURCE...", "CONVERSATIONS..."):
            annotation = Sources | None
    default = None if is_setting else inspect.Parameter.empty if option.default is MISSING else option.default
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if option.is_argument else inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def listed(given: Sources) -> list[str]:
    """One name may stand for a list of one."""
    return [str(each) for each in ([given] if isinstance(given, str | Path) else given)]
