"""What a user may set (`Settings`), and what that comes to for one run (`RunConfig`)."""

from overnight.config.loading import (
    flatten,
    load_settings,
    presets,
    read_settings_file,
    validate_settings,
)
from overnight.config.options import Use
from overnight.config.recipes import OPTIMIZERS, RECIPES, SCHEDULES, Recipe
from overnight.config.resolved import ModelConfig, RunConfig, TrainingConfig
from overnight.config.settings import (
    SETTINGS,
    Budget,
    ChatSettings,
    Count,
    DataSettings,
    ModelSettings,
    Positive,
    Section,
    Settings,
    SlurmSettings,
    SshSettings,
    TeachingSettings,
    TrainingSettings,
    VastSettings,
    as_flags,
    names_for,
)

__all__ = [
    "OPTIMIZERS",
    "RECIPES",
    "SCHEDULES",
    "SETTINGS",
    "Budget",
    "ChatSettings",
    "Count",
    "DataSettings",
    "ModelConfig",
    "ModelSettings",
    "Positive",
    "Recipe",
    "RunConfig",
    "Section",
    "Settings",
    "SlurmSettings",
    "SshSettings",
    "TeachingSettings",
    "TrainingConfig",
    "TrainingSettings",
    "Use",
    "VastSettings",
    "as_flags",
    "flatten",
    "load_settings",
    "names_for",
    "presets",
    "read_settings_file",
    "validate_settings",
]
