"""How an option is declared. Its flag, its Python keyword and its line in the manual all come from that."""

import dataclasses
import enum
from collections.abc import Callable
from dataclasses import MISSING, dataclass
from typing import Any, cast

from pydantic import BaseModel, Field


class Use(enum.Flag):
    """What reads a setting, besides training. A command warns of one that is given and that it does not read."""

    TRAINING = 0
    PLAN = enum.auto()
    RENTAL = enum.auto()  # `plan --cost`
    DEVICE = enum.auto()  # `doctor` and `plan --measure`
    CACHE = enum.auto()  # `prepare`
    MODEL_CACHE = enum.auto()  # `prepare`, where it is given a model to size the cache for
    FINISHED = enum.auto()  # `resume` of a finished run
    RESUME = enum.auto()  # `resume` may change it.
    STAGES = enum.auto()  # It holds for every stage of a run. The others are chosen anew for each.
    READING = enum.auto()  # It says which text is read and how, so a suggested command repeats it.
    TEXT = PLAN | CACHE
    SIZE = PLAN | MODEL_CACHE


@dataclass(frozen=True)
class Option:
    help: str
    default: Any
    usage: str
    """How it is typed: `--lora RANK`, `--yes -y`, `--log NAME...` if it repeats, or `RUN` for an argument."""
    auto: str
    """What holds if it is left out, where `default` does not say."""
    use: Use = Use.TRAINING
    parse: Callable[[Any], Any] | None = None
    key: str = ""
    """The setting's dotted key, or the name of the request's field."""
    type: Any = None

    @property
    def flags(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def metavar(self) -> str:
        return " ".join(self.usage.split()[len(self.flags) :])

    @property
    def is_argument(self) -> bool:
        return bool(self.usage) and not self.flags

    @property
    def repeats(self) -> bool:
        return self.usage.endswith("...")

    @property
    def description(self) -> str:
        """The help, with the default where that says something."""
        is_plain = self.default is MISSING or not self.default or self.default is True
        default = self.auto or ("" if is_plain else self.default)
        return f"{self.help} [default: {default}]" if default else self.help


def setting(
    help: str, default: Any = None, *, flag: str = "", auto: str = "", use: Use = Use.TRAINING
) -> Any:
    """Declare a field of `Settings`. With a `flag`, it is also an option of `plan`, `train` and `sweep`."""
    extra: dict[str, Any] = {"option": Option(help, default, flag, auto, use)}
    return Field(default, json_schema_extra=extra)


def option(
    usage: str, help: str, default: Any = None, *, auto: str = "", parse: Callable[[Any], Any] | None = None
) -> Any:
    """Declare a field of a request. With no `usage` it is for Python alone, and with `MISSING` it is required."""
    return dataclasses.field(
        default=default, metadata={"option": Option(help, default, usage, auto, parse=parse)}
    )


def declared(section: type[BaseModel], prefix: str = "") -> dict[str, Option]:
    found = {}
    for name, field in section.model_fields.items():
        if extra := cast(dict[str, Option], field.json_schema_extra):
            found[prefix + name] = dataclasses.replace(
                extra["option"], key=prefix + name, type=field.annotation
            )
    return found
