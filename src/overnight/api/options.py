"""From the keywords of a command to its settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from overnight.config import Budget, Settings, flatten, load_settings
from overnight.errors import OvernightError, suggest
from overnight.setup.parts import unfolded

Sources = str | Path | Sequence[str | Path]

BUDGET_OPTIONS = {name: f"budget.{name}" for name in Budget.model_fields} | {"price": "price"}
LOG_OPTION = {"log": "training.log"}
DATA_OPTIONS = {
    name: f"data.{name}"
    for name in (
        "weights",
        "valid",
        "tokenizer",
        "encoding",
        "text_field",
        "conversations",
        "assistant",
        "sender",
        "lines",
        "documents",
        "dedup",
        "parse_special",
    )
}


def listed(given: Sources) -> list[str]:
    """One name may stand for a list of one."""
    return [str(each) for each in ([given] if isinstance(given, str | Path) else given)]


def overrides_from(
    options: Mapping[str, Any], known: Mapping[str, str], settings: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Each option is short for one setting."""
    overrides = dict(flatten(settings or {}))
    for name, value in options.items():
        if name not in known:
            raise OvernightError(f"There is no option {name!r}.", suggest(name, known))
        if value is None or value == []:
            continue
        if known[name] in overrides:
            raise OvernightError(
                f"{known[name]} is given both as an option and as a setting.", "Give it once."
            )
        overrides[known[name]] = str(value) if isinstance(value, Path) else value
    return overrides


def settings_from(
    sources: Sources | None,
    config: str | Path | None,
    settings: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    continuing: bool = False,
) -> Settings:
    known = BUDGET_OPTIONS | DATA_OPTIONS | {"sources": "data.sources", "recipe": "recipe"}
    if continuing:
        known |= {"base": "base", "lora": "training.lora", "replay": "training.replay"} | LOG_OPTION
        known["chat"] = "chat.sources"
        if options.get("chat"):  # SOURCE is text, so what is said of conversations is about these.
            names = ["assistant", *(["text_field", "encoding"] if options.get("conversations") else [])]
            known |= {name: f"chat.{name}" for name in names}
            options = {**options, "conversations": None}
    asked = load_settings(config, overrides_from({**options, "sources": sources}, known, settings))
    if asked.base and not continuing:
        raise OvernightError(
            "Only `train` and `plan` start from a model.",
            "`prepare` takes its tokenizer with --tokenizer.",
        )
    return asked.replace(data=unfolded(asked.data))
