"""The devices of a run, and what is known of GPUs by name.

Peaks and memory are quoted: dense bf16 with fp32 accumulation, but fp16 on the T4 and fp32 on a Mac. MFUs are
from others' runs, and prices are guessed.
"""

import re
from dataclasses import dataclass

from overnight.errors import OvernightError, suggest
from overnight.planning.constants import DEVICE_KINDS

PRICES_DATE = "June 2026"
USUAL_GPU = "RTX 4090"
USUAL_RENTALS = [
    *("RTX 3090", "RTX 4090", "RTX 5090", "L4", "L40S", "A10", "A100"),
    *("H100", "H100 PCIe", "H100 NVL", "H200", "H200 NVL", "B200"),
]
NO_GPU_MEASURED = "no GPU has yet been measured with this trainer"
# The share of the peak that whole runs of GPT-2 small have reached: on an RTX 4090, and on H100s with llm.c.
_GEFORCE, _DATA_CENTRE = 0.6, 0.4
# A T4 has neither bf16 nor FlashAttention, and draws 70 W. NVIDIA's DeepLearningExamples (TensorFlow 2) run BERT-base,
# which has GPT-2 small's blocks, at 193 sequences of 384 tokens a second on one. Those are forward passes in fp16.
_T4 = 0.21
_MAC = DEVICE_KINDS["mps"].share_of_rate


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
    gigabytes: float
    mfu: float
    price: float | None
    """Dollars per hour: a round estimate for an on-demand rental on a marketplace. None for a Mac."""
    precision: str = "bf16"
    kind: str = "cuda"
    nvlink: bool = False
    """Whether all the cards of one machine usually share NVLink. Bridges between pairs do not count."""

    def hardware(self, count: int, memory: float | None = None) -> Hardware:
        return Hardware(self.name, self.kind, self.precision, int(memory or self.gigabytes * 1e9), count)


# A name that contains another comes first.
GPUS = [
    Gpu("B200", 2250, 180, _DATA_CENTRE, 4.50, nvlink=True),
    Gpu("H200 NVL", 836, 141, _DATA_CENTRE, 3.20),
    Gpu("H200", 989, 141, _DATA_CENTRE, 3.50, nvlink=True),
    Gpu("H100 NVL", 835, 94, _DATA_CENTRE, 2.50),
    Gpu("H100 PCIe", 756, 80, _DATA_CENTRE, 2.00),
    Gpu("H100", 989, 80, _DATA_CENTRE, 2.50, nvlink=True),
    Gpu("A100 80GB", 312, 80, _DATA_CENTRE, 1.20),
    Gpu("A100", 312, 40, _DATA_CENTRE, 0.80),
    Gpu("A10", 125, 24, _DATA_CENTRE, 0.35),
    Gpu("L40S", 362, 48, _DATA_CENTRE, 0.80),
    Gpu("L4", 121, 24, _DATA_CENTRE, 0.35),
    Gpu("RTX 5090", 209.5, 32, _GEFORCE, 0.85),
    Gpu("RTX 4090", 165.2, 24, _GEFORCE, 0.45),
    Gpu("RTX 4080", 97.5, 16, _GEFORCE, 0.30),
    Gpu("RTX 4070", 58.3, 12, _GEFORCE, 0.18),
    Gpu("RTX 4060", 30.2, 8, _GEFORCE, 0.12),
    Gpu("RTX 3090", 71, 24, _GEFORCE, 0.25),
    Gpu("RTX 3060", 25.5, 12, _GEFORCE, 0.10),
    Gpu("T4", 65, 16, _T4, 0.20, "fp16"),
]
# Each chip with its fewest GPU cores, at the rate per core of its generation, and with its least memory.
_TERAFLOPS_PER_CORE = {"M1": 0.33, "M2": 0.355, "M3": 0.358, "M4": 0.43}
_MAC_CHIPS = [("M1", 7, 8), ("M1 Pro", 14, 16), ("M1 Max", 24, 32), ("M1 Ultra", 48, 64)]
_MAC_CHIPS += [("M2", 8, 8), ("M2 Pro", 16, 16), ("M2 Max", 30, 32), ("M2 Ultra", 60, 64)]
_MAC_CHIPS += [("M3", 8, 8), ("M3 Pro", 14, 18), ("M3 Max", 30, 36)]
_MAC_CHIPS += [("M4", 8, 16), ("M4 Pro", 16, 24), ("M4 Max", 32, 36)]
MACS = [
    # macOS lets the GPU use about two thirds of the memory.
    Gpu(name, round(cores * _TERAFLOPS_PER_CORE[name[:2]], 1), memory * 2 / 3, _MAC, None, "fp32", "mps")
    for name, cores, memory in _MAC_CHIPS
]


def recognise_gpu(device_name: str) -> Gpu | None:
    """Return the GPU behind a driver's name such as `NVIDIA A100-SXM4-40GB`. Variants only share the name."""
    words = device_name.lower().replace("-", " ").split()
    if {"laptop", "ti", "super"} & set(words):
        return None
    return next((gpu for gpu in GPUS if set(gpu.name.lower().split()) <= set(words)), None)


def gpu_named(name: str) -> Gpu:
    """Return the GPU that a person means by `rtx4090`, `4090`, `RTX_4090`, `H100 SXM` or `Apple M2 Pro`."""

    def plain(spelling: str) -> str:
        return re.sub(r"apple|nvidia|geforce|tesla|rtx|sxm\d?|40gb|[\W_]", "", spelling.lower())

    found = next((gpu for gpu in GPUS + MACS if plain(gpu.name) == plain(name)), None) or recognise_gpu(name)
    if found is None:
        known = [gpu.name.lower().replace("rtx ", "rtx").replace(" ", "-") for gpu in GPUS + MACS]
        raise OvernightError(f"The speed of a GPU called {name!r} is not known.", suggest(name, known))
    return found
