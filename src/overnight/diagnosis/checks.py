"""The order of the checks, and which of them training cannot do without."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from overnight.config import TrainingSettings
from overnight.diagnosis.exchange import check_exchange
from overnight.diagnosis.gradients import GradientChecks, check_packed_attention
from overnight.diagnosis.machine import check_device, find_versions
from overnight.diagnosis.results import Check, DoctorResult
from overnight.diagnosis.speed import time_steps
from overnight.errors import OvernightError
from overnight.models import cuda
from overnight.models.device import Device
from overnight.models.packed_attention import supports_flash_attention
from overnight.reporter import Reporter

_REPORT_IT = "See with nvidia-smi whether another program holds the GPU. If not, report this output as a bug."


def run_checks(asked: TrainingSettings, quick: bool, reporter: Reporter) -> DoctorResult:
    result = DoctorResult(find_versions())

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            with reporter.task(f"Checking: {name}"):
                yield
        except OvernightError as error:
            result.checks.append(Check(name, False, error.cause, error.remedy))
        except Exception as error:  # Whatever a broken machine raises is the finding.
            first_line = str(error).strip().partition("\n")[0]
            result.checks.append(Check(name, False, f"{type(error).__name__}: {first_line}", _REPORT_IT))

    def passes(name: str, check: Callable[[], Check]) -> bool:
        with attempt(name), device.tf32():
            result.checks.append(check())
        return result.checks[-1].ok

    with attempt("device"):
        device = Device.find(asked.device, asked.precision)
        result.device, result.precision = device.name, device.precision
        result.checks.append(check_device(device))
    if not result.checks[-1].ok:
        return result
    gradients = GradientChecks(device)
    result.can_train = passes("gradients", gradients.eager) and passes("optimizer", gradients.optimizer)
    if not result.can_train:
        return result
    if supports_flash_attention(device.where, device.dtype):
        passes("packed attention", lambda: check_packed_attention(device))
    if device.kind == "cuda" and (count := len(cuda.gpus_like_first())) > 1:
        passes("exchange", lambda: check_exchange(device, count))
    compiles = not quick if asked.compile is None else asked.compile
    compiles = (
        compiles
        and passes("compile", gradients.compiler)
        and passes("compiled gradients", gradients.compiled)
    )
    if quick:
        return result
    del gradients  # Its model would count towards the peak memory.
    with attempt("speed"), device.tf32():
        timing = time_steps(device, compiles)
        result.checks += timing.checks()
        result.tokens_per_second, result.mfu = timing.tokens_per_second, timing.mfu
        result.peak_memory_bytes = timing.peak_memory_bytes
        result.estimated_tokens_per_second = timing.estimated_tokens_per_second
        result.estimated_mfu = timing.estimated_mfu
        result.estimated_memory_bytes = timing.estimated_memory_bytes
    return result
