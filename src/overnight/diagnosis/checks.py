"""The order of the checks, and which of them training cannot do without."""

from collections.abc import Callable

from overnight.config import TrainingSettings
from overnight.diagnosis.machine import check_device, find_versions
from overnight.diagnosis.results import Check, DoctorResult
from overnight.errors import OvernightError
from overnight.models.device import Device
from overnight.reporter import Reporter

_REPORT_IT = "See with nvidia-smi whether another program holds the GPU. If not, report this output as a bug."


def run_checks(asked: TrainingSettings, quick: bool, reporter: Reporter) -> DoctorResult:
    result = DoctorResult(find_versions())

    def passes(name: str, check: Callable[[], Check]) -> bool:
        with reporter.task(f"Checking {name}"):
            result.checks.append(_attempt(name, check))
        return result.checks[-1].ok

    try:
        device = Device.find(asked.device, asked.precision)
    except OvernightError as error:
        result.checks.append(Check("device", False, error.cause, error.remedy))
        return result
    result.device, result.precision = device.name, device.precision
    result.can_train = passes("device", lambda: check_device(device))
    return result


def _attempt(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except OvernightError as error:
        return Check(name, False, error.cause, error.remedy)
    except Exception as error:  # Whatever a broken machine raises is the finding.
        first_line = str(error).strip().partition("\n")[0]
        return Check(name, False, f"{type(error).__name__}: {first_line}", _REPORT_IT)
