"""A run's `config.yaml`: how it is written, and how an edit that would spoil the run is found."""

import re
from typing import Any

import yaml
from pydantic import ValidationError

from overnight import migrations
from overnight.config import RunConfig, Settings, flatten
from overnight.errors import OvernightError
from overnight.run.records import Manifest

# The stored weights and the training state mean something else if one of these changes.
_FROZEN_SETTINGS = re.compile(
    r"model\..*|recipe|training\.(lora|trained_layers|optimizer|optimizer_bits|batch_tokens|seed)"
)


def settings_yaml(settings: Settings) -> str:
    values = {"format": migrations.FORMAT} | settings.model_dump(mode="json", exclude_none=True)
    values["vast"] = settings.vast.model_dump(exclude_defaults=True)
    if not settings.chat.sources:
        del values["chat"]
    if not values["teaching"]:
        del values["teaching"]
    return yaml.safe_dump(values, sort_keys=False)


def frozen_settings(settings: Settings) -> dict[str, Any]:
    values = flatten(settings.with_recipe().model_dump(mode="json"))
    return {key: value for key, value in values if _FROZEN_SETTINGS.fullmatch(key)}


def problem_with(written: dict[str, Any], settings: Settings, manifest: Manifest) -> str | None:
    """Say if the file was cut short, or describes another model than the one trained."""
    if not isinstance(written.get("vast"), dict):  # Every section is always written, and this is the last.
        return "It is cut short."
    plan, frozen = manifest.plan, manifest.frozen
    if plan is None or frozen is None:
        return None
    now = frozen_settings(settings)
    for key, value in frozen.settings.items():
        if now.get(key) != value:
            return f"The run began with {key}={value}, and it now says {now.get(key)}."
    try:
        model = RunConfig.of(settings, plan.vocab_size).model
    except ValidationError as error:
        return f"It lacks {error.errors()[0]['loc'][-1]}."
    except OvernightError as error:
        return error.cause
    if not (frozen.settings or settings.base) and model.parameters != plan.parameters:
        return f"Its model has {model.parameters:,} parameters, not {plan.parameters:,}."
    return None
