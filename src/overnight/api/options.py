"""Give a function of the Python interface the signature that its request declares."""

import functools
import inspect
import operator
import textwrap
from collections.abc import Callable
from dataclasses import MISSING
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from overnight.config.options import Option
from overnight.config.requests import FLAGGED, Request, Sources
from overnight.reporter import Reporter

Asked = TypeVar("Asked", bound=Request)
Result = TypeVar("Result")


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
        lines = "\n".join(f"{name}: {each.description}" for name, each in options.items())
        parts = [inspect.getdoc(kind), inspect.getdoc(body), f"Args:\n{textwrap.indent(lines, '    ')}"]
        function.__doc__ = "\n\n".join(filter(None, parts))
        return function

    return decorate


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
