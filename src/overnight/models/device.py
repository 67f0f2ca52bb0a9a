"""Find the device, and the precision that is fast on it."""

import ctypes
import gc
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import pyarrow
import torch

from overnight.data.parallel import allowed_cores
from overnight.errors import OvernightError
from overnight.models import cuda
from overnight.reporter import Reporter
from overnight.units import format_amount

# A device that is fast in one of these can also run those after it.
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_KINDS = ("cuda", "mps", "cpu")
# Only torch's own CUDA allocator has an exception for this. cuBLAS and cuDNN allocate beside it.
_OUT_OF_MEMORY_SIGNS = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "_STATUS_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
)


@dataclass(frozen=True)
class Device:
    where: torch.device
    precision: str

    @classmethod
    def find(
        cls, kind: str | None = None, precision: str | None = None, index: int = 0, alone: bool = True
    ) -> "Device":
        """Return the device for training: the best kind there is, unless one is named.

        `index` is the local rank. A GPU that torch cannot use is refused, unless another kind is named.
        """
        where = _open(kind, index, alone)
        if where.type == "cuda":
            cuda.use_expandable_segments(where)
        return cls(where, precision or _fast_precision(where))

    @classmethod
    def for_inference(cls) -> "Device":
        """Return the device for scoring and sampling. A CPU uses fp32, which is the same on every machine."""
        try:
            where = _open(None)
        except OvernightError as error:
            Reporter().warn(f"Using the CPU. {error.cause} `overnight doctor` gives the remedy.")
            where = _open("cpu")
        return cls(where, "fp32" if where.type == "cpu" else _fast_precision(where))

    def agree_across_ranks(self, all_reduce_max: Callable[..., list[float]]) -> "Device":
        """Return this device in the precision that every rank can run. Replicas in two precisions drift apart."""
        precisions, kind = list(_DTYPES), _KINDS.index(self.kind)
        precision, worst, best = all_reduce_max(precisions.index(self.precision), kind, -kind)
        if worst != -best:
            raise OvernightError(
                f"Some ranks would train on {_KINDS[int(-best)]} and others on {_KINDS[int(worst)]}.",
                "Give every node a GPU, or use --set training.device=cpu.",
            )
        return Device(self.where, precisions[int(precision)])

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
        """Return the bytes that training may fill."""
        if self.kind == "cuda":
            # The driver counts as taken an earlier run's garbage, and all that torch has cached.
            gc.collect()
            torch.cuda.empty_cache()
            cached = torch.cuda.memory_reserved(self.where) - torch.cuda.memory_allocated(self.where)
            return torch.cuda.mem_get_info(self.where)[0] + cached
        if self.kind == "mps":
            return torch.mps.recommended_max_memory()
        return psutil.virtual_memory().total // 2

    def autocast(self) -> torch.autocast:
        reduced = self.precision != "fp32"
        return torch.autocast(self.kind, self.dtype if reduced else torch.bfloat16, enabled=reduced)

    @contextmanager
    def tf32(self) -> Iterator[None]:
        """Let fp32 training multiply in TF32 within this block, unless the caller has told torch otherwise."""
        matmul = torch.backends.cuda.matmul
        if self.kind != "cuda" or self.precision != "fp32" or matmul.fp32_precision != "none":
            yield
            return
        # The older switch sets the newer too. torch 2.11's compiler fails where the two disagree.
        matmul.allow_tf32 = True
        try:
            yield
        finally:
            matmul.allow_tf32 = False
            matmul.fp32_precision = "none"

    def synchronize(self) -> None:
        if self.kind != "cpu":
            torch.get_device_module(self.kind).synchronize()

    def measure_matrix_rate(self, seconds: float) -> float:
        """Return the FLOP/s of large matmuls: the best of the tries that fit in that time, or of three."""
        size = {"cpu": 512, "mps": 2048, "cuda": 8192}[self.kind]
        matrix = torch.randn(size, size, generator=torch.Generator()).to(self.where, self.dtype)
        timings: list[float] = []
        while len(timings) < 3 or sum(timings[1:]) < seconds:
            started = time.perf_counter()
            with self.tf32():
                torch.mm(matrix, matrix)
            self.synchronize()
            timings.append(time.perf_counter() - started)
        return 2 * size**3 / min(timings)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error) for sign in _OUT_OF_MEMORY_SIGNS
    )


def _open(kind: str | None, local_rank: int = 0, alone: bool = True) -> torch.device:
    _limit_threads()
    if kind in (None, "cuda") and (gpu := cuda.find_gpu(local_rank)):
        cuda.open_gpu(gpu)
        return gpu
    if kind in (None, "mps") and alone and torch.backends.mps.is_available():  # Ranks cannot share MPS.
        return torch.device("mps")
    if kind not in (None, "cpu"):
        raise OvernightError(f"torch finds no {kind} device here.", "Leave training.device out.")
    _keep_freed_memory()
    return torch.device("cpu")


def _limit_threads() -> None:
    """A container may see far more cores than it is allowed to use, and each library sizes its pool by those."""
    cores = allowed_cores()
    torch.set_num_threads(min(torch.get_num_threads(), cores))
    pyarrow.set_cpu_count(min(pyarrow.cpu_count(), cores))
    if cores < (os.cpu_count() or 1):
        os.environ.setdefault("RAYON_NUM_THREADS", str(cores))
    # Every rank compiles at once. Inductor's own bound is 32.
    compiling = max(1, min(32, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    if compiling < min(32, os.cpu_count() or 1):
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(compiling))


def _fast_precision(where: torch.device) -> str:
    if where.type == "cuda":
        major, _ = torch.cuda.get_device_capability(where)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    if where.type == "cpu" and torch.backends.mkldnn.is_available():
        features = torch.cpu.get_capabilities()
        if features.get("avx512_bf16") or features.get("amx_bf16"):
            return "bf16"
    return "fp32"


def return_freed_memory() -> None:
    """Give the system what glibc has been told to keep, after a model has been let go."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
