"""How long a step takes, estimated from one number: the machine's rate of matrix products."""

from dataclasses import dataclass

from overnight.models.shape import Shape


@dataclass(frozen=True)
class _Kind:
    share_of_rate: float
    """Of the matrix rate, what a very wide model reaches."""
    half_width: int
    """The width that reaches half of that."""
    seconds_a_layer: float
    """What calling the kernels costs, whatever the batch."""
    typical_rate: float
    compile_seconds: float
    compile_after_seconds: float
    """The training time from which compiling is repaid."""


# The CPU's row is measured. The CUDA row is fitted to published runs, and the MPS row is a guess.
_KINDS = {
    "cpu": _Kind(0.75, 40, 0.003, 3e11, 60, 20 * 60),
    "cuda": _Kind(0.72, 200, 0.001, 2e14, 90, 5 * 60),
    "mps": _Kind(0.55, 200, 0.003, 4e12, 0, float("inf")),
}


@dataclass(frozen=True)
class Machine:
    kind: str = "cpu"
    matrix_rate: float | None = None
    """FLOP/s of all its devices together. Only a time budget may look at it."""

    def step_seconds(self, shape: Shape, batch_tokens: int) -> float:
        kind = _KINDS[self.kind]
        share = kind.share_of_rate * shape.width / (shape.width + kind.half_width)
        arithmetic = batch_tokens * shape.flops_per_token / (share * (self.matrix_rate or kind.typical_rate))
        return arithmetic + shape.layers * kind.seconds_a_layer

    def repays_compiling(self, training_seconds: float) -> bool:
        return training_seconds > _KINDS[self.kind].compile_after_seconds

    @property
    def compile_seconds(self) -> float:
        return _KINDS[self.kind].compile_seconds
