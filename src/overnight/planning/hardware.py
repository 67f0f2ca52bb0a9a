"""What is known of GPUs: their makers' dense bf16 peaks (fp16 on the T4), and their memory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    teraflops: float
    gigabytes: int


# A name that contains another comes first.
GPUS = [
    Gpu("B200", 2250, 180),
    Gpu("H200 NVL", 836, 141),
    Gpu("H200", 989, 141),
    Gpu("H100 NVL", 835, 94),
    Gpu("H100 PCIe", 756, 80),
    Gpu("H100", 989, 80),
    Gpu("A100", 312, 40),
    Gpu("A10", 125, 24),
    Gpu("L40S", 362, 48),
    Gpu("L4", 121, 24),
    Gpu("RTX 5090", 209.5, 32),
    Gpu("RTX 4090", 165.2, 24),
    Gpu("RTX 3090", 71, 24),
    Gpu("T4", 65, 16),
]


def recognise_gpu(device_name: str) -> Gpu | None:
    """The GPU behind a driver's name such as `NVIDIA A100-SXM4-40GB`. Laptop chips only share the name."""
    words = device_name.lower().replace("-", " ").split()
    if "laptop" in words:
        return None
    return next((gpu for gpu in GPUS if set(gpu.name.lower().split()) <= set(words)), None)
