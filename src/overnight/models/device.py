"""Find the device, and the precision that is fast on it."""

import ctypes
import platform
import time
from dataclasses import dataclass

import psutil
import torch

from overnight.data.parallel import allowed_cores
from overnight.errors import OvernightError
from overnight.units import format_amount

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class Device:
    where: torch.device
    precision: str

    @classmethod
    def find(
        cls, kind: str | None = None, precision: str | None = None, index: int = 0, alone: bool = True
    ) -> "Device":
        """The device for training: the best kind there is, unless one is named. Ranks cannot share MPS."""
        present = {
            "cuda": torch.cuda.is_available(),
            "mps": alone and torch.backends.mps.is_available(),
            "cpu": True,
        }
        kind = kind or next(name for name, found in present.items() if found)
        if not present[kind]:
            raise OvernightError(f"torch finds no {kind} device here.", "Leave training.device out.")
        where = torch.device(kind)
        if kind == "cuda":
            if index >= torch.cuda.device_count():
                raise OvernightError(
                    f"There are more processes than the {torch.cuda.device_count()} visible GPUs.",
                    "Start at most one process a GPU.",
                )
            where = torch.device(kind, index)
            torch.cuda.set_device(where)
        elif kind == "cpu":
            # A container may see far more cores than it is allowed to use.
            torch.set_num_threads(min(torch.get_num_threads(), allowed_cores()))
            _keep_freed_memory()
        return cls(where, precision or _fast_precision(where))

    @classmethod
    def for_inference(cls) -> "Device":
        """On a CPU this is fp32, so that scores and samples are the same on every machine."""
        device = cls.find()
        return cls(device.where, "fp32") if device.kind == "cpu" else device

    @property
    def kind(self) -> str:
        return self.where.type

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    @property
    def name(self) -> str:
        if self.kind == "cuda":
            return torch.cuda.get_device_name(self.where)
        if self.kind == "mps":
            return "Apple GPU"
        return f"{platform.machine()} CPU ({format_amount(torch.get_num_threads(), 'thread')})"

    @property
    def memory(self) -> int:
        """Bytes that training may fill."""
        if self.kind == "cuda":
            return torch.cuda.mem_get_info(self.where)[0]
        if self.kind == "mps":
            return torch.mps.recommended_max_memory()
        return psutil.virtual_memory().total // 2

    def autocast(self) -> torch.autocast:
        reduced = self.precision != "fp32"
        return torch.autocast(self.kind, self.dtype if reduced else torch.bfloat16, enabled=reduced)

    def synchronize(self) -> None:
        if self.kind != "cpu":
            torch.get_device_module(self.kind).synchronize()

    def measure_matrix_rate(self, seconds: float) -> float:
        """FLOP/s of large matrix products: the best of the tries that fit in that time, or of three."""
        size = {"cpu": 512, "mps": 2048, "cuda": 8192}[self.kind]
        matrix = torch.randn(size, size, generator=torch.Generator()).to(self.where, self.dtype)
        timings: list[float] = []
        while len(timings) < 3 or sum(timings[1:]) < seconds:
            started = time.perf_counter()
            torch.mm(matrix, matrix)
            self.synchronize()
            timings.append(time.perf_counter() - started)
        return 2 * size**3 / min(timings)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for this."""
    text = str(error)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in text for sign in ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    )


def _fast_precision(where: torch.device) -> str:
    if where.type == "cuda":
        major, _ = torch.cuda.get_device_capability(where)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    if where.type == "cpu" and torch.backends.mkldnn.is_available():
        features = torch.cpu.get_capabilities()
        if features.get("avx512_bf16") or features.get("amx_bf16"):
            return "bf16"
    return "fp32"


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
