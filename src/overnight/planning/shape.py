"""A GPT's dimensions, and what follows from them by arithmetic alone. No torch."""

from dataclasses import dataclass

from overnight.config import Settings
from overnight.errors import OvernightError

SIZES = ("layers", "width", "heads", "kv_heads", "ffn_width", "context")


@dataclass(frozen=True)
class Shape:
    recipe: str
    vocab_size: int
    layers: int
    width: int
    heads: int
    kv_heads: int
    ffn_width: int
    context: int
    rivals: int = 0
    """In training, the tokens that a sampled softmax takes; 0 for the whole softmax."""

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            fitting = [heads for heads in range(1, 65) if self.width % (2 * heads) == 0]
            raise OvernightError(
                f"model.heads={self.heads} does not divide model.width={self.width} into heads of even size.",
                f"Make the width a multiple of {2 * self.heads}"
                + (f", or the heads one of {', '.join(map(str, fitting))}." if fitting else "."),
            )
        if self.heads % self.kv_heads:
            raise OvernightError(
                f"model.kv_heads={self.kv_heads} does not divide model.heads={self.heads}.",
                "Choose a divisor of the heads, or leave model.kv_heads out.",
            )

    @classmethod
    def of(cls, settings: Settings, vocab_size: int) -> "Shape":
        """The shape in a run's frozen settings."""
        return cls(
            settings.recipe,
            vocab_size,
            **settings.model.model_dump(include=set(SIZES)),
            rivals=settings.training.softmax_samples or 0,
        )

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def tied(self) -> bool:
        return self.recipe == "classic"

    @property
    def block_matrix_parameters(self) -> int:
        attention = 2 * self.width * self.head_size * (self.heads + self.kv_heads)
        return self.layers * (attention + 3 * self.width * self.ffn_width)

    @property
    def matrix_parameters(self) -> int:
        """Of the blocks and the head."""
        return self.block_matrix_parameters + self.vocab_size * self.width

    @property
    def parameters(self) -> int:
        if self.recipe == "classic":
            return self.matrix_parameters + (2 * self.layers + 1) * self.width
        return self.matrix_parameters + self.vocab_size * self.width

    @property
    def training_logits(self) -> int:
        return min(self.rivals or self.vocab_size, self.vocab_size)

    @property
    def training_weights(self) -> int:
        """The weights that every token is multiplied by in training."""
        return self.block_matrix_parameters + self.training_logits * self.width

    @property
    def flops_per_token(self) -> int:
        """Forward and backward, counted as in the PaLM paper, like the MFU figures of other trainers."""
        return 6 * self.training_weights + 12 * self.layers * self.width * self.context
