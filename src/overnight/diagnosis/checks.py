"""The machine's description, the order of the checks, and which of them training cannot do without."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata

import torch

from overnight.config import TrainingSettings
from overnight.data.parallel import allowed_cores
from overnight.diagnosis.exchange import check_exchange
from overnight.diagnosis.gradients import GradientChecks, check_packed_attention
from overnight.diagnosis.results import Check, DoctorResult
from overnight.diagnosis.speed import time_steps
from overnight.errors import OvernightError
from overnight.models import cuda, nvidia
from overnight.models.device import Device
from overnight.models.packed_attention import supports_flash_attention
from overnight.reporter import Reporter
from overnight.units import format_amount, format_bytes

_PACKAGES = ("overnight", "triton", "triton-windows", "tokenizers", "transformers", "numpy")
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


def find_versions() -> dict[str, str]:
    versions = {
        "system": f"{platform.platform()}, {format_amount(allowed_cores(), 'core')}",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    with suppress(OvernightError):  # The device's check reports a broken driver.
        if gpus := nvidia.list_gpus():
            versions["driver"] = gpus[0].driver
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def check_device(device: Device) -> Check:
    """Multiply small whole numbers, which every precision must get exactly right."""
    places = [device.where]
    if device.kind == "cuda":
        places = [torch.device("cuda", index) for index in cuda.gpus_like_first()]
    left, right = torch.randint(-1, 2, (2, 256, 256), generator=torch.Generator().manual_seed(0))
    for place in places:
        product = left.to(place, device.dtype) @ right.to(place, device.dtype)
        if not torch.equal(product.cpu().long(), left @ right):
            return Check(
                "device",
                False,
                f"{place} multiplies matrices wrongly in {device.precision}",
                "The hardware or its driver is faulty. Restart the machine, and undo any overclocking.",
            )
    detail = device.name if len(places) == 1 else f"{len(places)} x {device.name}"
    if device.kind == "cuda":
        detail += ", compute capability {}.{}".format(*torch.cuda.get_device_capability(device.where))
    return Check("device", True, f"{detail}, {device.precision}, {format_bytes(device.memory)} for training")
