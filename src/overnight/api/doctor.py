"""`doctor`."""

from collections.abc import Mapping
from typing import Any

from overnight.config import flatten, load_settings
from overnight.diagnosis.checks import run_checks
from overnight.diagnosis.results import DoctorResult
from overnight.errors import OvernightError
from overnight.reporter import Reporter

_SETTINGS = ("training.device", "training.precision", "training.compile")


def doctor(
    *, quick: bool = False, settings: Mapping[str, Any] | None = None, reporter: Reporter | None = None
) -> DoctorResult:
    """Check that this machine trains correctly, and time a step. `quick` times nothing, and compiles only if asked to.

    A failed check raises nothing: see the result's `can_train` and `checks`.
    """
    given = dict(flatten(settings or {}))
    asked = load_settings(None, given)
    for key in given:
        if key not in _SETTINGS:
            raise OvernightError(f"`doctor` has no use for {key}.", f"It takes {', '.join(_SETTINGS)}.")
    return run_checks(asked.training, quick, reporter or Reporter())
