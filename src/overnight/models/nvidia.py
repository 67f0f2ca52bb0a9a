"""Ask NVIDIA's driver which GPUs the machine has, and choose the build of torch that runs on them."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from overnight.errors import OvernightError, install_command

CPU_REMEDY = "To train on the CPU instead, add --set training.device=cpu."
_TIMEOUT_SECONDS = 60
_PCI_DEVICES = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class NvidiaGpu:
    name: str
    driver: str = ""
    capability: float | None = None

    @property
    def driver_major(self) -> int | None:
        major = self.driver.partition(".")[0]
        return int(major) if major.isdigit() else None


@dataclass(frozen=True)
class _Build:
    tag: str
    oldest_driver: int
    oldest_capability: float
    newest_capability: float
    last_torch: str | None = None


# Best first. The capabilities are those of torch.cuda.PYTORCH_RELEASES_CODE_CC in torch 2.11 and 2.13.
_BUILDS = [
    _Build("cu130", 580, 7.5, float("inf")),
    _Build("cu126", 525, 5.0, 9.0),
    _Build("cu128", 570, 10.0, 12.1, last_torch="2.11.0"),
]


def list_gpus() -> list[NvidiaGpu]:
    """Return the GPUs that this process is meant to use, whether or not torch can."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None and "SLURM_JOB_ID" in os.environ and "SLURM_GPUS_ON_NODE" not in os.environ:
        return []
    first = (visible or "").partition(",")[0].strip()
    if visible is not None and not (first.isdigit() or first.startswith(("GPU-", "MIG-"))):
        return []
    gpus = _query_gpus()
    return gpus[int(first) :] if first.isdigit() else gpus


def _query_gpus() -> list[NvidiaGpu]:
    if not shutil.which("nvidia-smi"):
        return []
    answer = _query("name,driver_version,compute_cap")
    if answer.returncode:  # Old drivers do not know the last field.
        answer = _query("name,driver_version")
    if not answer.returncode:
        return [_parse_gpu(line) for line in answer.stdout.splitlines() if line.strip()]
    complaint = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    # Many cloud images carry nvidia-smi, GPU or not.
    if "version mismatch" in complaint or _has_nvidia_card():
        raise _broken_driver(complaint)
    return []


def _query(fields: str) -> subprocess.CompletedProcess[str]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise _broken_driver(f"no answer in {_TIMEOUT_SECONDS} s") from None
    except OSError as error:  # Containers without a GPU may hold an empty file of that name.
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _parse_gpu(line: str) -> NvidiaGpu:
    name, driver, capability, *_ = [field.strip() for field in line.split(",")] + ["", ""]
    return NvidiaGpu(name, driver, float(capability) if capability.replace(".", "", 1).isdigit() else None)


def _has_nvidia_card() -> bool:
    nvidia, display_controller = "0x10de", "0x03"
    return any(
        vendor.read_text().strip() == nvidia
        and vendor.with_name("class").read_text().startswith(display_controller)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )


def _broken_driver(complaint: str) -> OvernightError:
    return OvernightError(
        f"This machine has an NVIDIA GPU, but its driver does not work (nvidia-smi: {complaint}).",
        f"Restart the machine, and if nvidia-smi still fails, install the driver again.\n{CPU_REMEDY}",
    )


def oldest_driver_for(cuda_version: str) -> int:
    """Return the first driver that runs a build for that CUDA. A driver runs every minor version."""
    return 580 if int(cuda_version.partition(".")[0]) >= 13 else 525


def install_remedy(gpu: NvidiaGpu, torch_version: str) -> str:
    """Return the advice that gets a torch which runs on this GPU, under its present driver if possible."""
    builds = [
        build
        for build in _BUILDS
        if gpu.capability is None or build.oldest_capability <= gpu.capability <= build.newest_capability
    ]
    if not builds:
        return f"No build of torch supports this GPU.\n{CPU_REMEDY}"
    ready = [build for build in builds if gpu.driver_major is None or gpu.driver_major >= build.oldest_driver]
    build = (ready or builds)[0]
    # Without the build's tag in the version, pip would keep the torch that is there.
    version = f"{build.last_torch or torch_version.partition('+')[0]}+{build.tag}"
    command = (
        f"{install_command(f'torch=={version}')} --index-url https://download.pytorch.org/whl/{build.tag}"
    )
    first = "Install" if ready else f"Update the NVIDIA driver to {build.oldest_driver} or newer, and install"
    return f"{first} a torch that can use it:\n    {command}\n{CPU_REMEDY}"
