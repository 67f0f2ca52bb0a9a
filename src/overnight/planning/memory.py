"""How much memory training takes."""

from dataclasses import dataclass
from typing import Protocol

from overnight.config import ModelConfig, TrainingSettings
from overnight.planning.constants import CUDA_WORKSPACE_BYTES, USABLE_MEMORY_SHARE

USUAL_LORA_RANK = 16


class BaseModel(Protocol):
    """What planning reads of a run's `BaseRecord`."""

    @property
    def foreign(self) -> bool: ...
    @property
    def parameters(self) -> int: ...
    @property
    def vocab_size(self) -> int: ...
    @property
    def tied_embeddings(self) -> bool: ...


@dataclass(frozen=True)
class ModelSize:
    """What memory depends on, in our GPT and in a `transformers` model alike."""

    parameters: int
    block_parameters: int
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    vocab_size: int
    context: int
    is_hf: bool = False

    @classmethod
    def of(cls, model: ModelConfig, base: BaseModel | None = None) -> "ModelSize":
        """For a `transformers` base, `model` only approximates the architecture, and `base` has the counts."""
        parameters, vocab_size = model.parameters, model.vocab_size
        in_blocks, ffn_width = model.block_matrix_parameters, model.ffn_width
        if base and base.foreign:
            parameters, vocab_size = base.parameters, base.vocab_size
            in_blocks = max(0, parameters - (1 if base.tied_embeddings else 2) * vocab_size * model.width)
            # Found from the count, so that experts are included. Attention is between grouped and full heads.
            ffn_width = max(
                model.width, (in_blocks // model.layers - 3 * model.width**2) // (3 * model.width)
            )
        return cls(
            parameters=parameters,
            block_parameters=in_blocks,
            layers=model.layers,
            width=model.width,
            ffn_width=ffn_width,
            heads=model.heads,
            kv_heads=model.kv_heads,
            vocab_size=vocab_size,
            context=model.context,
            is_hf=bool(base and base.foreign),
        )

    def trained_parameters(self, method: "Method") -> int:
        if method.trained_layers:
            return self.block_parameters * method.trained_layers // self.layers
        if method.lora_rank is None:
            return self.parameters
        return method.lora_rank * self.layers * (10 * self.width + 3 * self.ffn_width)


@dataclass(frozen=True)
class Method:
    """Which weights are trained, and what is held in 8 bits. The default trains every weight."""

    lora_rank: int | None = None
    eight_bit_optimizer: bool = False
    eight_bit_base: bool = False
    trained_layers: int | None = None

    @classmethod
    def of(cls, training: TrainingSettings) -> "Method":
        return cls(
            training.lora, training.optimizer_bits == 8, training.base_bits == 8, training.trained_layers
        )

    @property
    def eight_bit(self) -> bool:
        return self.eight_bit_optimizer or self.eight_bit_base


@dataclass(frozen=True)
class MemoryEstimate:
    """The estimated bytes of training one model."""

    state: int
    """The weights, gradients and optimizer state, which FSDP2 divides among the ranks."""
    ddp_buckets: int
    workspace: int
    per_sequence: int
    per_checkpointed_sequence: int

    @classmethod
    def of(cls, size: ModelSize, method: Method, kind: str, precision: str) -> "MemoryEstimate":
        value = 4 if precision == "fp32" else 2
        # A trained weight has an fp32 value, an fp32 gradient, two moments and a cast copy.
        # Muon keeps one moment, and needs the other's room for Newton-Schulz.
        moments, cast_copy = 2 if method.eight_bit_optimizer else 8, 0 if precision == "fp32" else 2
        trained = size.trained_parameters(method)
        state = (4 + 4 + moments + cast_copy) * trained
        if method.trained_layers:
            state += value * (size.parameters - trained)
        elif method.lora_rank is None:
            # The embedding's moments are never rounded.
            state += (8 - moments) * size.vocab_size * size.width
        else:
            quantised = size.block_parameters if method.eight_bit_base else 0
            state += quantised + value * (size.parameters - quantised)

        # The bytes per token of a block's activations, a block's input, and the logits.
        block, block_input = value * (10 * size.width + 4 * size.ffn_width), value * size.width
        logits, checkpointed_logits = 2 * value * size.vocab_size, value * size.vocab_size
        if size.is_hf:  # `transformers` keeps its norms, the residual stream and the loss in fp32.
            block, block_input = block + 16 * size.width, 4 * size.width
            logits = checkpointed_logits = (value + 8) * size.vocab_size
        elif precision == "fp16":
            # The residual stream and its norms stay in fp32, where they cannot overflow.
            block, block_input = block + 8 * size.width, 4 * size.width
        if _materialises_attention(size, kind, precision):
            block += 4 * size.heads * size.context
        return cls(
            state=state,
            ddp_buckets=4 * trained,
            workspace=int(CUDA_WORKSPACE_BYTES) if kind == "cuda" else 0,
            per_sequence=size.context * (size.layers * block + logits),
            per_checkpointed_sequence=size.context
            * (size.layers * block_input + 2 * block + checkpointed_logits),
        )

    def fixed(self, world_size: int = 1, sharded: bool = False) -> int:
        """Return the bytes on each device that do not depend on the micro-batch."""
        if sharded:
            return self.workspace + self.state // world_size
        return self.workspace + self.state + (self.ddp_buckets if world_size > 1 else 0)

    def activations(self, checkpointing: bool) -> int:
        return self.per_checkpointed_sequence if checkpointing else self.per_sequence

    def least(self, world_size: int = 1, sharded: bool = False, checkpointing: bool = True) -> int:
        """Return the smallest device that trains the model, one sequence at a time."""
        return round(
            (self.fixed(world_size, sharded) + self.activations(checkpointing)) / USABLE_MEMORY_SHARE
        )


def _materialises_attention(size: ModelSize, kind: str, precision: str) -> bool:
    """Say whether attention keeps its T x T weights, in fp32, for the backward pass.

    MPS has no fused backward. On CUDA only the flash kernel takes grouped heads, and it needs Ampere and 16 bits:
    bf16 stands for that here.
    """
    return kind == "mps" or (kind == "cuda" and size.kv_heads < size.heads and precision != "bf16")
