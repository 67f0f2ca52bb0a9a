"""Describe the machine, and check that each device that a run would use can multiply."""

import platform
from contextlib import suppress
from importlib import metadata

import torch

from overnight.data.parallel import allowed_cores
from overnight.diagnosis.results import Check
from overnight.errors import OvernightError
from overnight.models import cuda, nvidia
from overnight.models.device import Device
from overnight.units import format_amount, format_bytes

_PACKAGES = ("overnight", "triton", "triton-windows", "tokenizers", "transformers", "numpy")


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
