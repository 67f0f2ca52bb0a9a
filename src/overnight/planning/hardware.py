"""What is known of GPUs: their makers' dense bf16 peaks (fp16 on the T4), memory, efficiency and prices."""

import re
from dataclasses import dataclass

from overnight.errors import OvernightError, suggest

PRICES_DATE = "June 2026"
USUAL_GPU = "RTX 4090"
# The share of the peak that whole runs of GPT-2 small have reached: on an RTX 4090, and on H100s with llm.c.
_GEFORCE, _DATA_CENTRE = 0.6, 0.4


@dataclass(frozen=True)
class Hardware:
    """The devices that a run trains on, which are all alike."""

    name: str
    kind: str
    precision: str
    memory: int
    """The bytes that training may fill on each device."""
    world_size: int

    @property
    def label(self) -> str:
        return self.name if self.world_size == 1 else f"{self.world_size} x {self.name}"


@dataclass(frozen=True)
class Gpu:
    name: str
    teraflops: float
    gigabytes: int
    mfu: float
    price: float
    """Dollars per hour: a round estimate for an on-demand rental on a marketplace."""
    precision: str = "bf16"

    def hardware(self, count: int, memory: float | None = None) -> Hardware:
        return Hardware(self.name, "cuda", self.precision, int(memory or self.gigabytes * 1e9), count)


# A name that contains another comes first.
GPUS = [
    Gpu("B200", 2250, 180, _DATA_CENTRE, 4.50),
    Gpu("H200 NVL", 836, 141, _DATA_CENTRE, 3.20),
    Gpu("H200", 989, 141, _DATA_CENTRE, 3.50),
    Gpu("H100 NVL", 835, 94, _DATA_CENTRE, 2.50),
    Gpu("H100 PCIe", 756, 80, _DATA_CENTRE, 2.00),
    Gpu("H100", 989, 80, _DATA_CENTRE, 2.50),
    Gpu("A100 80GB", 312, 80, _DATA_CENTRE, 1.20),
    Gpu("A100", 312, 40, _DATA_CENTRE, 0.80),
    Gpu("A10", 125, 24, _DATA_CENTRE, 0.35),
    Gpu("L40S", 362, 48, _DATA_CENTRE, 0.80),
    Gpu("L4", 121, 24, _DATA_CENTRE, 0.35),
    Gpu("RTX 5090", 209.5, 32, _GEFORCE, 0.85),
    Gpu("RTX 4090", 165.2, 24, _GEFORCE, 0.45),
    Gpu("RTX 3090", 71, 24, _GEFORCE, 0.25),
    Gpu("T4", 65, 16, _DATA_CENTRE, 0.20, "fp16"),
]


def recognise_gpu(device_name: str) -> Gpu | None:
    """The GPU behind a driver's name such as `NVIDIA A100-SXM4-40GB`. Laptop chips only share the name."""
    words = device_name.lower().replace("-", " ").split()
    if "laptop" in words:
        return None
    return next((gpu for gpu in GPUS if set(gpu.name.lower().split()) <= set(words)), None)


def gpu_named(name: str) -> Gpu:
    """The GPU that a person means by `rtx4090`, `4090`, `RTX_4090` or `H100 SXM`."""

    def plain(spelling: str) -> str:
        return re.sub(r"nvidia|geforce|tesla|rtx|sxm\d?|40gb|[\W_]", "", spelling.lower())

    found = next((gpu for gpu in GPUS if plain(gpu.name) == plain(name)), None) or recognise_gpu(name)
    if found is None:
        known = [gpu.name.lower().replace("rtx ", "rtx").replace(" ", "-") for gpu in GPUS]
        raise OvernightError(f"The speed of a GPU called {name!r} is not known.", suggest(name, known))
    return found
