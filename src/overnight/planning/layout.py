"""How to lay a step out so that it fits the devices, and the refusal where nothing does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from overnight.config import RunConfig, Settings
from overnight.errors import OvernightError
from overnight.planning.constants import DEVICE_KINDS, USABLE_MEMORY_SHARE
from overnight.planning.hardware import Hardware
from overnight.planning.memory import USUAL_LORA_RANK, BaseModel, MemoryEstimate, Method, ModelSize
from overnight.units import format_bytes

_MAX_GPUS = 8


@dataclass(frozen=True)
class Layout:
    micro_batch: int
    sharded: bool
    activation_checkpointing: bool


@dataclass(frozen=True)
class Fit:
    """How one model goes onto some devices, whatever its batch."""

    estimate: MemoryEstimate
    sharded: bool
    activation_checkpointing: bool
    fits: bool

    @classmethod
    def of(cls, size: ModelSize, settings: Settings, hardware: Hardware) -> "Fit":
        """Take the quickest way that fits, as far as the settings leave it open."""
        training, ranks, memory = settings.training, hardware.world_size, hardware.memory
        method = Method.of(training)
        estimate = MemoryEstimate.of(size, method, hardware.kind, training.precision or hardware.precision)
        wanted = training.parallel == "fsdp" or (training.parallel is None and estimate.least(ranks) > memory)
        sharded = wanted and ranks > 1 and _can_shard(settings, method)
        checkpointing = training.activation_checkpointing
        if checkpointing is None:
            checkpointing = sharded or estimate.least(ranks, checkpointing=False) > memory
        return cls(estimate, sharded, checkpointing, estimate.least(ranks, sharded, checkpointing) <= memory)


def choose_layout(config: RunConfig, base: BaseModel | None, hardware: Hardware) -> Layout:
    """Return the quickest layout that fits. What cannot fit is refused, with the least change that would."""
    training, size = config.training, ModelSize.of(config.model, base)
    refuse_unshardable(config)
    if hardware.kind == "mps" and Method.of(training).eight_bit:
        raise OvernightError("The 8-bit settings need a CUDA GPU or a CPU.", "Use --lora 16 without them.")
    fit = Fit.of(size, config, hardware)
    fixed = fit.estimate.fixed(hardware.world_size, fit.sharded)
    # A base is worth a download only if it surely fits. A new model may try its luck with what is left.
    if config.base and fit.estimate.least(hardware.world_size, fit.sharded) > hardware.memory:
        raise _base_too_large(size, config, hardware)
    if fixed > hardware.memory:
        sharding = (
            "--procs and --set training.optimizer=adamw" if config.resolve_recipe().uses_muon else "--procs"
        )
        raise OvernightError(
            f"Weights and optimizer need about {format_bytes(fixed)}; the device has {format_bytes(hardware.memory)}.",
            "Choose a smaller model, with --config 110m or model.layers and model.width,"
            f" or shard it over more GPUs with {sharding}.",
        )
    room = (USABLE_MEMORY_SHARE * hardware.memory - fixed) / fit.estimate.activations(
        fit.activation_checkpointing
    )
    most = max(1, int(min(room, DEVICE_KINDS[hardware.kind].max_micro_batch_tokens / size.context)))
    share = math.ceil(config.batch_rows / hardware.world_size)
    # Unequal parts would each be compiled, so prefer a divisor.
    divisors = (rows for rows in range(most, most // 2, -1) if share % rows == 0)
    even = next(divisors, math.ceil(share / math.ceil(share / most)))
    return Layout(min(training.micro_batch or even, share), fit.sharded, fit.activation_checkpointing)


def peak_memory(config: RunConfig, base: BaseModel | None, hardware: Hardware) -> int | None:
    """Return the estimated peak on each device, or None if the run does not fit."""
    try:
        layout = choose_layout(config, base, hardware)
    except OvernightError:
        return None
    estimate = Fit.of(ModelSize.of(config.model, base), config, hardware).estimate
    peak = estimate.fixed(hardware.world_size, layout.sharded)
    peak += layout.micro_batch * estimate.activations(layout.activation_checkpointing)
    return peak if peak <= hardware.memory else None


def refuse_unshardable(settings: Settings) -> None:
    if settings.training.parallel != "fsdp":
        return
    if settings.resolve_recipe().uses_muon:
        raise OvernightError(
            "FSDP2 shards each matrix, and Muon needs whole ones.",
            "Use --set training.optimizer=adamw, or a model that fits one device with training.parallel=ddp.",
        )
    if Method.of(settings.training).eight_bit:
        raise OvernightError(
            "FSDP2 does not shard 8-bit tensors.",
            "Leave out training.optimizer_bits and training.base_bits, or use training.parallel=ddp.",
        )


def _can_shard(settings: Settings, method: Method) -> bool:
    return not (method.eight_bit or settings.resolve_recipe().uses_muon)


def _base_too_large(size: ModelSize, config: RunConfig, hardware: Hardware) -> OvernightError:
    method, parallel, memory = Method.of(config.training), config.training.parallel, hardware.memory

    def needs(way: Method, ranks: int = hardware.world_size, shard: bool = parallel != "ddp") -> int:
        estimate = MemoryEstimate.of(size, way, hardware.kind, hardware.precision)
        return estimate.least(ranks, sharded=shard and _can_shard(config, way))

    eight_bits = hardware.kind != "mps" and parallel != "fsdp"
    smaller = _smaller_methods(method, eight_bits, config.resolve_recipe().uses_muon)
    ways = {flags: needs(way) for flags, way in smaller}
    fitting = [flags for flags, least in ways.items() if least <= memory][:1]
    if hardware.kind == "cuda" and _can_shard(config, method):
        counts = range(max(2, hardware.world_size), _MAX_GPUS + 1)
        enough = [count for count in counts if needs(method, count, shard=True) <= memory]
        fitting += [f"{count} such GPUs with training.parallel=fsdp" for count in enough[:1]]
    return OvernightError(
        f"Training {config.base} this way needs about {format_bytes(needs(method))} on each device,"
        f" and {format_bytes(memory)} can be used here.",
        f"It would fit with {', or with '.join(fitting)}."
        if fitting
        else f"The least it can take is {format_bytes(min(ways.values()))}:"
        " choose a smaller model, a shorter model.context or a larger device.",
    )


def _smaller_methods(method: Method, eight_bits: bool, uses_muon: bool) -> Iterator[tuple[str, Method]]:
    """Yield the flags of each smaller method, starting with the one that gives up least."""
    if eight_bits and method.lora_rank is None and not uses_muon:
        yield "--set training.optimizer_bits=8", Method(eight_bit_optimizer=True)
    rank = method.lora_rank or USUAL_LORA_RANK
    yield f"--lora {rank}", Method(rank)
    if eight_bits:
        yield f"--lora {rank} --set training.base_bits=8", Method(rank, eight_bit_base=True)
