"""Machines that are not at hand to be measured: GPUs by their names, and a speed that someone has given."""

from dataclasses import dataclass

from overnight.planning.choices import SHARE_OF_TIME_IN_STEPS
from overnight.planning.hardware import Gpu
from overnight.planning.shape import Shape
from overnight.planning.speed import Machine

# The model with which the stated MFUs were reached.
_GPT2_SMALL = Shape(
    "classic", 32_768, layers=12, width=768, heads=12, kv_heads=12, ffn_width=2048, context=1024
)


def _seconds_a_flop(shape: Shape, batch_tokens: int) -> float:
    return Machine("cuda").step_seconds(shape, batch_tokens) / (batch_tokens * shape.flops_per_token)


_ITS_PACE = _seconds_a_flop(_GPT2_SMALL, 98_304)


@dataclass(frozen=True)
class _AtStatedMfu(Machine):
    """`matrix_rate` is the rate of a whole run. A narrower model than GPT-2 small falls short of it."""

    def step_seconds(self, shape: Shape, batch_tokens: int) -> float:
        assert self.matrix_rate is not None
        slowness = max(1, _seconds_a_flop(shape, batch_tokens) / _ITS_PACE)
        return SHARE_OF_TIME_IN_STEPS * slowness * batch_tokens * shape.flops_per_token / self.matrix_rate


@dataclass(frozen=True)
class _AtGivenSpeed(Machine):
    """The speed is that of a whole run, so nothing is added to it."""

    tokens_per_second: float = 1.0

    def step_seconds(self, shape: Shape, batch_tokens: int) -> float:
        return SHARE_OF_TIME_IN_STEPS * batch_tokens / self.tokens_per_second

    @property
    def compile_seconds(self) -> float:
        return 0.0


def machine_with(gpu: Gpu, count: int) -> Machine:
    return _AtStatedMfu("cuda", count * gpu.mfu * gpu.teraflops * 1e12)


def machine_at(tokens_per_second: float) -> Machine:
    return _AtGivenSpeed("cuda", tokens_per_second=tokens_per_second)
