"""Time real steps, and set their speed and peak memory beside the planner's estimates."""

import sys
import time
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from overnight.diagnosis.results import Check
from overnight.diagnosis.synthetic import build_trainer, plan_config, random_batch
from overnight.models.device import Device
from overnight.planning.choices import workload_of
from overnight.planning.constants import USABLE_MEMORY_SHARE
from overnight.planning.hardware import Hardware, recognise_gpu
from overnight.planning.layout import choose_layout, peak_memory
from overnight.training.probe import probe
from overnight.units import format_bytes, format_count

_SECONDS = 8.0
_GPU_RUN: tuple[dict[str, Any], int] = {"preset": "110m"}, 32_768
_SMALL_RUN: tuple[dict[str, Any], int] = (
    {"model": {"layers": 4, "width": 256, "context": 256}, "training.batch_tokens": 4096},
    4096,
)


@dataclass(frozen=True)
class Timing:
    kind: str
    description: str
    micro_batch: int
    planned_micro_batch: int
    tokens_per_second: float
    estimated_tokens_per_second: float
    mfu: float
    estimated_mfu: float
    peak_memory_bytes: int
    estimated_memory_bytes: int | None

    def checks(self) -> list[Check]:
        """Only CUDA is held to the estimates: a CPU is shared, and its memory is the whole process's."""
        detail = (
            f"{format_count(self.tokens_per_second)} tokens/s, MFU {self.mfu:.0%} (estimated"
            f" {format_count(self.estimated_tokens_per_second)}, {self.estimated_mfu:.0%}): {self.description}"
        )
        estimate = self.estimated_memory_bytes or 0
        memory = f"{format_bytes(self.peak_memory_bytes)} at the peak"
        estimated = f"(estimated {format_bytes(estimate) if estimate else 'not to fit'})"
        if self.kind != "cuda":
            return [Check("speed", True, f"{detail}; the whole process took {memory} {estimated}")]
        fits = self.micro_batch == self.planned_micro_batch
        return [
            Check(
                "speed",
                self.tokens_per_second >= self.estimated_tokens_per_second / 2,
                detail,
                "Budgets will buy less than `plan` says. See with nvidia-smi whether the GPU is shared or"
                " throttled. If not, report this output as a bug.",
            ),
            Check(
                "memory",
                fits and self.peak_memory_bytes <= estimate / USABLE_MEMORY_SHARE,
                f"{memory} {estimated}"
                + ("" if fits else f"; micro-batch {self.planned_micro_batch} ran out"),
                "Train with a smaller training.micro_batch, and report this output as a bug.",
            ),
        ]


def time_steps(device: Device, compiles: bool) -> Timing:
    on_cuda = device.kind == "cuda"
    # Elsewhere a step of 110m would take minutes, and most runs are too short to repay compiling.
    config = plan_config(*(_GPU_RUN if on_cuda else _SMALL_RUN), compiled=on_cuda and compiles)
    hardware = Hardware(device.name, device.kind, device.precision, device.memory, 1)
    layout, batch_tokens = choose_layout(config, None, hardware), config.training.batch_tokens
    machine = probe(device, 1, _SECONDS / 4)

    trainer, batch = build_trainer(config, layout, device), random_batch(config, device.where)
    trainer.dry_run(batch)
    trainer.train_step(batch, 1.0, 0.5, want_norm=False)
    if on_cuda:
        torch.cuda.reset_peak_memory_stats(device.where)
    device.synchronize()
    started, steps = time.perf_counter(), 0
    while steps < 2 or time.perf_counter() - started < _SECONDS:
        trainer.train_step(batch, 1.0, 0.5, want_norm=False)
        steps += 1
    device.synchronize()
    speed = steps * batch_tokens / (time.perf_counter() - started)

    workload = workload_of(config, layout.activation_checkpointing)
    estimated_speed = batch_tokens / machine.step_seconds(workload, batch_tokens)
    gpu = recognise_gpu(device.name)
    peak_speed = (gpu.teraflops * 1e12 if gpu else machine.matrix_rate or 0) / config.model.flops_per_token()
    return Timing(
        kind=device.kind,
        description=f"{format_count(config.model.parameters)} parameters, micro-batch {trainer.micro_batch},"
        f" {'compiled' if trainer.compiler.enabled else 'not compiled'}",
        micro_batch=trainer.micro_batch,
        planned_micro_batch=layout.micro_batch,
        tokens_per_second=speed,
        estimated_tokens_per_second=estimated_speed,
        mfu=speed / peak_speed,
        estimated_mfu=estimated_speed / peak_speed,
        peak_memory_bytes=_peak_memory(device),
        estimated_memory_bytes=peak_memory(config, None, hardware),
    )


def _peak_memory(device: Device) -> int:
    if device.kind == "cuda":
        return torch.cuda.max_memory_allocated(device.where)
    if device.kind == "mps":
        return torch.mps.driver_allocated_memory()  # Its cache keeps what the steps freed.
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
