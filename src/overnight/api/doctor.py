"""`doctor`."""

from overnight.api.options import command
from overnight.config import Use, load_settings, names_for
from overnight.config.requests import DoctorRequest
from overnight.diagnosis.checks import run_checks
from overnight.diagnosis.results import DoctorResult
from overnight.errors import OvernightError


@command(DoctorRequest)
def doctor(request: DoctorRequest) -> DoctorResult:
    """A failed check raises nothing: see the result's `can_train` and `checks`."""
    asked = load_settings(None, request.overrides)
    if unused := request.unused(Use.DEVICE):
        used = sorted(names_for(Use.DEVICE))
        raise OvernightError(f"`doctor` has no use for {unused[0]}.", f"It takes {', '.join(used)}.")
    return run_checks(asked.training, request.quick, request.reporter)
