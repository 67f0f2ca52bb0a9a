"""Check that torch can use the machine's CUDA GPUs, choose among them, and set up their allocator."""

import os
import platform
import warnings

import torch

from overnight.errors import OvernightError
from overnight.models import nvidia

_ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


def count_gpus() -> int:
    """Return how many GPUs torch can open. `device_count` alone also counts those behind too old a driver."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CUDA initialization")  # `find_gpu` says it, with a remedy.
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpus_like_first() -> list[int]:
    """Return the indices of the GPUs of the first one's model. A slower one would set the pace for all."""
    names = [torch.cuda.get_device_name(index) for index in range(count_gpus())]
    return [index for index, name in enumerate(names) if name == names[0]]


def find_gpu(local_rank: int = 0) -> torch.device | None:
    """Return this rank's GPU, or None if the machine has none for us. Refuse one that torch cannot use."""
    count = count_gpus()
    if not count:
        if gpus := nvidia.list_gpus():
            raise _explain_unseen(gpus[0])
        return None
    if local_rank >= count:
        raise OvernightError(
            f"There are more processes than the {count} visible GPUs.", "Start at most one process per GPU."
        )
    alike = gpus_like_first()
    gpu = torch.device("cuda", sorted(range(count), key=lambda index: index not in alike)[local_rank])
    _require_kernels(gpu)
    return gpu


def _explain_unseen(gpu: nvidia.NvidiaGpu) -> OvernightError:
    remedy = nvidia.install_remedy(gpu, torch.__version__)
    if torch.version.cuda is None:
        reason = "it was built without CUDA"
    elif gpu.driver_major and gpu.driver_major < (needed := nvidia.oldest_driver_for(torch.version.cuda)):
        reason = f"its CUDA {torch.version.cuda} needs driver {needed} or newer, and this is {gpu.driver}"
    else:
        reason = f"CUDA does not start ({_start_up_error()})"
        remedy = (
            "Restart the machine. Check CUDA_VISIBLE_DEVICES, and in a container the --gpus option.\n"
            + nvidia.CPU_REMEDY
        )
    return _unusable(gpu.name, reason, remedy)


def _start_up_error() -> str:
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    return "it finds no device"


def _require_kernels(gpu: torch.device) -> None:
    """Refuse a GPU that torch lists, but on which every operation would fail with "no kernel image"."""
    architectures = torch.cuda.get_arch_list()
    major, minor = torch.cuda.get_device_capability(gpu)
    if torch.version.hip or not architectures or any(_runs_on(name, major, minor) for name in architectures):
        return
    name = torch.cuda.get_device_name(gpu)
    driver = next((listed.driver for listed in nvidia.list_gpus()), "")
    raise _unusable(
        name,
        f"it has no kernels for compute capability {major}.{minor}",
        nvidia.install_remedy(nvidia.NvidiaGpu(name, driver, float(f"{major}.{minor}")), torch.__version__),
    )


def _runs_on(architecture: str, major: int, minor: int) -> bool:
    """Machine code (`sm_86`) runs on later minor versions, and PTX (`compute_86`) on anything later."""
    kind, _, number = architecture.partition("_")
    built = divmod(int(number.rstrip("af")), 10)
    return built <= (major, minor) and (kind == "compute" or built[0] == major)


def _unusable(name: str, reason: str, remedy: str) -> OvernightError:
    return OvernightError(f"torch {torch.__version__} cannot use this machine's {name}: {reason}.", remedy)


def open_gpu(gpu: torch.device) -> None:
    """Make it this process's current GPU."""
    try:
        torch.cuda.set_device(gpu)
    except RuntimeError as error:
        raise _unusable(
            torch.cuda.get_device_name(gpu),
            str(error).strip().partition("\n")[0],
            f"See with nvidia-smi whether another program holds it.\n{nvidia.CPU_REMEDY}",
        ) from error


def use_expandable_segments(gpu: torch.device) -> None:
    """Keep memory from fragmenting, unless the user has configured the allocator or is already using it."""
    # Windows lacks the feature, and under WSL some drivers fail only once memory is partly full.
    supported = platform.system() == "Linux" and "microsoft" not in platform.release().lower()
    configured = any(name in os.environ for name in _ALLOCATOR_VARIABLES) or torch.cuda.memory_reserved(gpu)
    # The public way is a variable, which is read only once and which every child would inherit.
    configure = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    if not supported or torch.version.cuda is None or configured or configure is None:
        return
    configure("expandable_segments:True")
    try:
        torch.empty(1, device=gpu)
    except RuntimeError:  # Some virtual GPUs cannot map memory.
        configure("expandable_segments:False")
