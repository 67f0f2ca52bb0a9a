"""How long a run's work takes, estimated from the machine's rate of matrix products and its pace at the rest."""

import dataclasses
from dataclasses import dataclass

from overnight.data.tokenizer.bpe import sample_bytes
from overnight.planning.shape import Shape

COST_OF_SCORING = 0.4  # Of a token, against training on it with the whole softmax.
CLOSING_CAUTION = 1.25  # A time budget sets aside this many times what its last score and save should take.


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
    "cpu": _Kind(0.9, 10, 0.003, 3e11, 60, 20 * 60),
    "cuda": _Kind(0.72, 200, 0.001, 2e14, 90, 5 * 60),
    "mps": _Kind(0.55, 200, 0.003, 4e12, 0, float("inf")),
}
# On a CPU at a pace of 1, the seconds for each...
_AN_ACTIVATION = 7.5e-8  # token, layer and channel,
_A_LOGIT = 3.3e-9  # token and logit,
_A_PARAMETER = 1.7e-9  # weight that the optimizer updates,
_A_PAIR = 1.3e-8  # different pair of tokens and channel, when bigrams are fitted,
_A_TABLE_ENTRY = 4e-7  # and token of the vocabulary and channel, likewise.


@dataclass(frozen=True)
class Machine:
    """Only a time budget may look at its speed."""

    kind: str = "cpu"
    matrix_rate: float | None = None
    """FLOP/s of all its devices together."""
    pace: float = 1.0
    """How long a CPU takes over all but matrix products, against the one that the constants were fitted on."""
    ranks: int = 1

    def step_seconds(self, shape: Shape, batch_tokens: int) -> float:
        kind = _KINDS[self.kind]
        flops, rest = batch_tokens * shape.flops_per_token, shape.layers * kind.seconds_a_layer
        if self.kind == "cpu":
            flops += 14 * shape.width * shape.block_matrix_parameters * (shape.recipe == "portable")  # Muon.
            # A sampled softmax moves about a third as much memory as a layer.
            activations = (shape.layers + bool(shape.rivals) / 3) * shape.width
            rest += (
                batch_tokens / self.ranks * (activations * _AN_ACTIVATION + shape.training_logits * _A_LOGIT)
            )
            # Sparse gradients. A sampled run that has none is long, and its batches dwarf the tables.
            by_rows = shape.rivals and self.ranks == 1
            rest += (shape.training_weights if by_rows else shape.parameters) * _A_PARAMETER
        share = kind.share_of_rate * shape.width / (shape.width + kind.half_width)
        return flops / (share * (self.matrix_rate or kind.typical_rate)) + self.pace * rest

    def pace_for(self, shape: Shape, batch_tokens: int, seconds: float) -> float:
        """The pace at which such a step takes that long. A disturbed matrix rate must not make it vanish."""
        products, whole = (
            dataclasses.replace(self, pace=pace).step_seconds(shape, batch_tokens) for pace in (0, 1)
        )
        return max(seconds - products, seconds / 5) / (whole - products)

    def scoring_seconds(self, shape: Shape, tokens: int) -> float:
        exact, tokens = dataclasses.replace(shape, rivals=0), max(1, tokens)
        return COST_OF_SCORING * (self.step_seconds(exact, 2 * tokens) - self.step_seconds(exact, tokens))

    def bigram_seconds(self, shape: Shape, tokens: int) -> float:
        if not tokens:
            return 0.0
        pairs = min(tokens, 2.4e6 * (tokens / 16e6) ** 0.7 * (shape.vocab_size / 16_384) ** 0.46)
        return self.pace * shape.width * (pairs * _A_PAIR + shape.vocab_size * _A_TABLE_ENTRY)

    def starting_seconds(self, text_bytes: float = 0, learned_tokens: int = 0) -> float:
        """For loading, and for preparing that much text. A GPU's host has many cores, and its runs are long."""
        if self.kind == "cuda":
            return text_bytes / 100e6
        sample = min(text_bytes, sample_bytes(learned_tokens))
        learning = learned_tokens / 30e3 + sample / 11e6 if learned_tokens else 0
        return self.pace * (4.5 + learning + min(text_bytes, 100e6) / 60e6 + text_bytes / 60e6)

    def repays_compiling(self, training_seconds: float) -> bool:
        return training_seconds > _KINDS[self.kind].compile_after_seconds

    @property
    def compile_seconds(self) -> float:
        return _KINDS[self.kind].compile_seconds


FASTEST = Machine("cuda", float("inf"))
"""For checks that come before the machine is known, and must refuse only what none could do."""
