"""A run's settings once every automatic choice has been made. These narrow the types in `settings.py`.

So a new setting with a plain default is declared there alone, and arrives here by inheritance.
"""

from typing import Any, Self

from pydantic import Field, model_validator

from overnight.config.settings import ModelSettings, Settings, TrainingSettings
from overnight.errors import OvernightError

NORM_EPSILON = 1e-6
VALID_BYTES, GPU_VALID_BYTES = 250_000, 10_000_000
MOMENTUM_WARMUP_RATIO = 0.25


class ModelConfig(ModelSettings):
    """The GPT's architecture, and what follows from it by arithmetic alone."""

    vocab_size: int = Field(exclude=True)  # It is the tokenizer's, and `run.json` records it.
    layers: int
    width: int
    heads: int
    kv_heads: int
    ffn_width: int
    context: int
    qk_norm: bool
    tied_embeddings: bool
    norm_weights: bool
    zero_init: bool
    rope_base: float
    embedding_norm: bool
    smear: bool
    attention_scale: float

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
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
        return self

    @classmethod
    def of(cls, settings: Settings, vocab_size: int, **sizes: int) -> Self:
        """Return the model that the settings and their recipe describe, with `sizes` in place of their own."""
        return cls(**dict(settings.with_recipe().model) | sizes | {"vocab_size": vocab_size})

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def block_matrix_parameters(self) -> int:
        return self.layers * self.width * (2 * self.width + 2 * self.kv_width + 3 * self.ffn_width)

    @property
    def parameters(self) -> int:
        tables = 1 if self.tied_embeddings else 2
        norms = 2 * self.layers + 1 if self.norm_weights else 0
        smear = self.kv_width if self.smear else 0
        return self.block_matrix_parameters + (tables * self.vocab_size + norms) * self.width + smear

    def matrix_parameters(self, softmax_samples: int = 0) -> int:
        """Return the weights that each token is multiplied by: the blocks', and the head's or its sampled rows."""
        logits = min(softmax_samples or self.vocab_size, self.vocab_size)
        return self.block_matrix_parameters + logits * self.width

    def flops_per_token(self, softmax_samples: int = 0) -> int:
        """Count forward and backward as the PaLM paper does, like the MFU figures of other trainers."""
        return 6 * self.matrix_parameters(softmax_samples) + 12 * self.layers * self.width * self.context


class TrainingConfig(TrainingSettings):
    """What is still None here is either off, or found anew on each machine that the run moves to."""

    batch_tokens: int
    learning_rate: float
    weight_decay: float
    residual_lr_ratio: float = 1.0
    soft_tying: bool = False
    head_weight_decay: float = 0.0
    embedding_weight_decay: float = 0.0
    warmup_steps: int = 0
    z_loss: float = 0.0
    dropout: float = 0.0
    bpe_dropout: float = 0.0
    ensemble: int = 1
    bigram_tokens: int = 0
    softmax_samples: int = 0
    valid_bytes: int = VALID_BYTES
    optimizer: str
    normuon: bool
    betas: tuple[float, float]
    grad_clip: float
    schedule: str
    warmup_ratio: float
    min_lr_ratio: float


class RunConfig(Settings):
    model: ModelConfig
    training: TrainingConfig

    @classmethod
    def of(cls, settings: Settings, vocab_size: int) -> "RunConfig":
        """Narrow settings in which the sizes, the batch and the learning rates have been chosen."""
        settings = settings.with_recipe()
        training = TrainingConfig(**settings.training.model_dump(exclude_none=True))
        sections: dict[str, Any] = {"model": ModelConfig.of(settings, vocab_size), "training": training}
        return cls.model_construct(**{**dict(settings), **sections})

    @property
    def batch_rows(self) -> int:
        """The sequences in one step, over all ranks."""
        return self.training.batch_tokens // self.model.context
