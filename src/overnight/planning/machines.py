"""Machines that are not at hand to be measured: GPUs by their names, and a speed that someone has given."""

import dataclasses
from dataclasses import dataclass

from overnight.config import ModelConfig, Settings
from overnight.planning.constants import SHARE_OF_TIME_IN_STEPS
from overnight.planning.hardware import Gpu, Hardware
from overnight.planning.speed import Machine, Workload

# The model with which the stated MFUs were reached.
_GPT2_SMALL = ModelConfig.of(
    Settings(), 32_768, layers=12, width=768, heads=12, kv_heads=12, ffn_width=2048, context=1024
)


def _seconds_per_flop(workload: Workload, batch_tokens: int) -> float:
    return Machine("cuda").step_seconds(workload, batch_tokens) / (batch_tokens * workload.flops_per_token)


_GPT2_SECONDS_PER_FLOP = _seconds_per_flop(Workload(_GPT2_SMALL, uses_muon=False), 98_304)


@dataclass(frozen=True)
class _AtStatedMfu(Machine):
    """Here `matrix_rate` is the rate of a whole run. A narrower model than GPT-2 small falls short of it."""

    matrix_rate: float = dataclasses.field(kw_only=True)

    def step_seconds(self, workload: Workload, batch_tokens: int) -> float:
        slowness = max(1, _seconds_per_flop(workload, batch_tokens) / _GPT2_SECONDS_PER_FLOP)
        computing = slowness * batch_tokens * workload.flops_per_token / self.matrix_rate
        return SHARE_OF_TIME_IN_STEPS * computing + self.exchange_seconds(workload)


@dataclass(frozen=True)
class _AtGivenSpeed(Machine):
    """The speed is that of a whole run, so nothing is added to it."""

    tokens_per_second: float = 1.0

    def step_seconds(self, workload: Workload, batch_tokens: int) -> float:
        return SHARE_OF_TIME_IN_STEPS * batch_tokens / self.tokens_per_second

    @property
    def compile_seconds(self) -> float:
        return 0.0


def machine_with(gpu: Gpu, count: int) -> Machine:
    if gpu.kind != "cuda":
        return Machine(gpu.kind, gpu.teraflops * 1e12, hardware=gpu.hardware(count))
    return _AtStatedMfu(
        "cuda", matrix_rate=count * gpu.mfu * gpu.teraflops * 1e12, hardware=gpu.hardware(count)
    )


def machine_at(tokens_per_second: float, hardware: Hardware | None) -> Machine:
    return _AtGivenSpeed("cuda", hardware=hardware, tokens_per_second=tokens_per_second)
