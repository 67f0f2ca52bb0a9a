"""How much memory training takes, and how to lay a step out so that it fits."""

import math
from dataclasses import dataclass

from overnight.config import Settings
from overnight.errors import OvernightError
from overnight.planning.shape import Shape
from overnight.units import format_bytes

USUAL_LORA_RANK = 16
_USABLE_SHARE = 0.85
# Past these, a larger micro-batch gains nothing: on a CPU it falls out of the caches.
_MOST_TOKENS_A_PASS = {"cpu": 4096, "mps": 16384, "cuda": 65536}


@dataclass(frozen=True)
class Layout:
    micro_batch: int
    sharded: bool
    recompute: bool


@dataclass(frozen=True)
class ModelSize:
    """What memory depends on, in a model that someone else has trained."""

    parameters: int
    layers: int
    width: int
    vocab_size: int

    @classmethod
    def of(cls, shape: Shape) -> "ModelSize":
        return cls(shape.parameters, shape.layers, shape.width, shape.vocab_size)

    def adapter_parameters(self, rank: int) -> int:
        return rank * self.layers * (10 * self.width + 3 * self.ffn_width)

    @property
    def block_parameters(self) -> int:
        # Whether the head is tied is not known here. It is in small models, where it matters.
        return max(0, self.parameters - self.vocab_size * self.width)

    @property
    def ffn_width(self) -> int:
        attention = 3 * self.width**2  # Between grouped heads and full ones.
        return max(self.width, (self.block_parameters // self.layers - attention) // (3 * self.width))


@dataclass(frozen=True)
class Method:
    """How a trained model is trained further. The default trains every weight."""

    lora_rank: int | None = None
    eight_bit_optimizer: bool = False
    eight_bit_base: bool = False


@dataclass(frozen=True)
class Footprint:
    """Estimated bytes: of weights, gradients and optimizer together, and of one token's activations."""

    state: int
    per_token: int
    per_recomputed_token: int

    @classmethod
    def of(cls, shape: Shape, precision: str) -> "Footprint":
        # Weights, gradients and two moments in fp32, and a cast copy. Muon's second moment is work space.
        state = 18 * shape.parameters
        value = 4 if precision == "fp32" else 2
        block, logits = 10 * shape.width + 4 * shape.ffn_width, shape.vocab_size
        recomputed = shape.layers * shape.width + 2 * block + logits
        return cls(state, value * (shape.layers * block + 2 * logits), value * recomputed)

    @classmethod
    def continuing(cls, model: ModelSize, method: Method, precision: str) -> "Footprint":
        """Of continued pretraining. Trained weights are held in fp32, and frozen ones in `precision`."""
        value = 4 if precision == "fp32" else 2
        moments, cast_copy = 2 if method.eight_bit_optimizer else 8, 0 if precision == "fp32" else 2
        a_trained_weight = 4 + 4 + moments + cast_copy
        if method.lora_rank is None:
            # The embedding's moments are never rounded.
            state = a_trained_weight * model.parameters + (8 - moments) * model.vocab_size * model.width
        else:
            adapters = model.adapter_parameters(method.lora_rank)
            shrunk = model.block_parameters if method.eight_bit_base else 0
            state = a_trained_weight * adapters + shrunk + value * (model.parameters - shrunk)
        # `transformers` keeps its norms, the residual stream and the loss in fp32.
        block = value * (10 * model.width + 4 * model.ffn_width) + 16 * model.width
        logits = (value + 8) * model.vocab_size
        return cls(state, model.layers * block + logits, 4 * model.layers * model.width + 2 * block + logits)

    def least(self, context: int, shards: int = 1) -> int:
        """The smallest device that trains it: one sequence at a time, with activations recomputed."""
        return round((self.state / shards + context * self.per_recomputed_token) / _USABLE_SHARE)


def lay_out(footprint: Footprint, settings: Settings, kind: str, memory: int, ranks: int) -> Layout:
    """The quickest layout that fits devices of `memory` bytes, as far as the settings leave it open."""
    training, context = settings.training, settings.model.context
    assert training.batch_tokens is not None and context is not None
    usable = _USABLE_SHARE * memory
    fits_one = footprint.least(context) <= memory
    shard = training.parallel == "fsdp" or (training.parallel is None and not fits_one and ranks > 1)
    if shard:
        refuse_sharded_muon(settings)
    sharded = shard and ranks > 1
    state = footprint.state // (ranks if sharded else 1)
    if state > memory:
        raise OvernightError(
            f"Weights and optimizer need about {format_bytes(state)}; the device has {format_bytes(memory)}.",
            "Choose a smaller model, with --config 110m or model.layers and model.width,"
            " or shard it over more GPUs with --procs and --recipe classic.",
        )
    recompute = training.activation_checkpointing
    if recompute is None:
        recompute = sharded or state + context * footprint.per_token > usable
    per_token = footprint.per_recomputed_token if recompute else footprint.per_token
    share = math.ceil(training.batch_tokens / context / ranks)
    most = max(1, int(min((usable - state) / per_token, _MOST_TOKENS_A_PASS[kind]) // context))
    # Unequal parts would each be compiled, so prefer a divisor.
    divisors = (rows for rows in range(most, most // 2, -1) if share % rows == 0)
    even = next(divisors, math.ceil(share / math.ceil(share / most)))
    return Layout(min(training.micro_batch or even, share), sharded, recompute)


def refuse_sharded_muon(settings: Settings) -> None:
    if settings.recipe == "portable" and settings.base is None:
        raise OvernightError(
            "This run would be sharded with FSDP2, but Muon, which `portable` uses, needs whole matrices.",
            "Use --recipe classic, which has AdamW, or a model that fits one device with training.parallel=ddp.",
        )
