"""The run folder, which holds all there is to know of a run."""

from overnight.run.config_file import settings_yaml
from overnight.run.folder import Run
from overnight.run.records import (
    BaseRecord,
    Plan,
    SourceResult,
    TextRecord,
    TrainResult,
    read_record,
    record_json,
)

__all__ = [
    "BaseRecord",
    "Plan",
    "Run",
    "SourceResult",
    "TextRecord",
    "TrainResult",
    "read_record",
    "record_json",
    "settings_yaml",
]
