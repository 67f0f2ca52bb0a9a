"""How presets, YAML files, flags and `--set` combine into settings."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from overnight.config.settings import SECTIONS, SETTINGS, Settings
from overnight.errors import OvernightError, suggest

# The training settings whose values suit only one choice of another.
_DEPENDENTS = {
    ("optimizer", "muon"): (
        "betas",
        "grad_clip",
        "learning_rate",
        "embedding_learning_rate",
        "head_learning_rate",
        "head_weight_decay",
        "embedding_weight_decay",
        "ensemble",
        "normuon",
        "momentum_warmup_ratio",
        "residual_lr_ratio",
        "soft_tying",
        "warmup_steps",
        "z_loss",
    ),
    ("memorize", "true"): ("learning_rate", "embedding_learning_rate", "head_learning_rate", "max_epochs"),
    ("schedule", "constant"): ("min_lr_ratio",),
}


def load_settings(config: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Defaults, then a preset, then a YAML file, then `overrides` by dotted key."""
    values = {} if config is None else _read_config(config)
    given = {key: value for key, value in flatten(overrides or {}) if value is not None}
    values = _without_replaced_budget(values, given)
    if "recipe" in given and "recipe" in values:
        own = _without_recipe_defaults(values)
        if "training.optimizer" not in own and "base" not in own:
            recipe = validate_settings({"recipe": given["recipe"]}).resolve_recipe()
            values = _without_dependents(values, {"training.optimizer": recipe.optimizer})
        values = {key: value for key, value in values.items() if key in own}
    values = _without_dependents(values, given)
    values = {key: None if _means_automatic(key, value) else value for key, value in (values | given).items()}
    if (preset := validate_settings(values).preset) is not None:
        if preset not in presets():
            raise OvernightError(
                f"{preset!r} is neither a settings file nor a preset.", suggest(preset, presets())
            )
        values = dict(flatten(presets()[preset]["settings"])) | values
    return validate_settings(values)


def _without_recipe_defaults(values: dict[str, Any]) -> dict[str, Any]:
    """A run's config.yaml spells its recipe out, which would leave nothing for another --recipe to change."""
    chosen = {key: value for key, value in values.items() if not _means_automatic(key, value)}
    spelled = validate_settings(chosen)
    plain = Settings(recipe=spelled.recipe, base=spelled.base)
    defaults = dict(flatten(plain.with_recipe().model_dump())).items()
    parts = [(key, value) for key, value in defaults if key.split(".")[-1] in vars(plain.resolve_recipe())]
    same = {key for key, value in flatten(spelled.model_dump()) if (key, value) in parts}
    return {key: value for key, value in values.items() if key not in same}


def _without_dependents(values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Muon's learning rate would wreck AdamW, and a constant schedule's floor of 1 would flatten any other."""
    stale: set[str] = set()
    for (name, choice), dependents in _DEPENDENTS.items():
        old, new = (str(each.get(f"training.{name}")).strip().lower() for each in (values, given))
        if {"auto", "none", ""}.isdisjoint((old, new)) and (old == choice) != (new == choice):
            stale.update(f"training.{dependent}" for dependent in dependents)
    return {key: value for key, value in values.items() if key not in stale}


def _without_replaced_budget(values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A given budget replaces the file's. Tokens per parameter are a budget only where the size is fixed."""
    chosen = {key for key, value in (values | given).items() if value and not _means_automatic(key, value)}
    is_sized = "preset" in chosen or {"model.layers", "model.width"} <= chosen

    def sets_budget(key: str) -> bool:
        return key.startswith("budget.") or (is_sized and key == "training.tokens_per_parameter")

    if any(map(sets_budget, given)):
        if not given.keys() & {"budget.time", "budget.cost"}:  # Nothing else ends at `max_epochs`.
            values = {key: value for key, value in values.items() if key != "training.max_epochs"}
        return {key: value for key, value in values.items() if not sets_budget(key)}
    return values


def _means_automatic(key: str, value: Any) -> bool:
    return (
        str(value).strip().lower() == "auto"
        and key.startswith(("model.", "training."))
        and key != "training.prompt"
    )


def validate_settings(values: Mapping[str, Any]) -> Settings:
    nested: dict[str, Any] = {}
    for key, value in flatten(values):
        if key not in SETTINGS:
            if re.search(r"wandb|(^|\.)(report_to|loggers?)$", key):
                raise OvernightError(
                    f"There is no setting {key!r}.",
                    "Give --log wandb or --log tensorboard. WANDB_PROJECT and WANDB_ENTITY say where W&B logs.",
                )
            in_a_section = [name for name in SETTINGS if name.endswith(f".{key}")]
            raise OvernightError(f"There is no setting {key!r}.", suggest((*in_a_section, key)[0], SETTINGS))
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        subject = f"{key} cannot be {problem['input']!r}" if key else "These settings conflict"
        raise OvernightError(f"{subject}: {problem['msg'].removeprefix('Value error, ')}.") from None


@cache
def presets() -> dict[str, dict[str, Any]]:
    import yaml

    return yaml.safe_load(resources.files("overnight.config").joinpath("presets.yaml").read_text("utf-8"))


def read_settings_file(path: Path) -> dict[str, Any]:
    """Return a file's values by dotted key, as today's format has them."""
    from overnight import migrations
    from overnight.config.strict_yaml import read_yaml

    values: dict[str, Any] = {}
    for key, value in flatten(migrations.lift("settings", read_yaml(path), path)):
        if key in values:
            raise OvernightError(f"{key} is given twice in {path}.", "Remove one.")
        values[key] = value
    del values["format"]
    return values


def _read_config(config: str | Path) -> dict[str, Any]:
    path = Path(config).expanduser()
    return read_settings_file(path) if path.is_file() else {"preset": str(config)}


def flatten(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = prefix + str(key).strip().lower().replace("-", "_")
        if isinstance(value, Mapping) and not prefix:
            yield from flatten(value, f"{name}.")
        elif value is not None or name not in SECTIONS:
            yield name, value
