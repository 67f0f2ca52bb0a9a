"""Hours and dollars for some work on one machine, and the memory of fine-tuning a model."""

import dataclasses
import math
from dataclasses import dataclass

from overnight.config import ModelConfig
from overnight.errors import OvernightError
from overnight.planning.constants import BOOT_SECONDS, SET_UP_SECONDS
from overnight.planning.forecast import Forecast, Work, forecast, training_seconds
from overnight.planning.hardware import GPUS, Gpu
from overnight.planning.machines import machine_with
from overnight.planning.memory import USUAL_LORA_RANK, MemoryEstimate, Method, ModelSize
from overnight.planning.rental import Listing, RentalPricer
from overnight.planning.speed import Machine

_USUAL_SHARDS = 8


@dataclass(frozen=True)
class PricedMachine:
    """A machine at a price. One that is `rented` also costs time before and after the run."""

    machine: Machine
    price: float | None
    rented: bool
    prepares: bool = True

    @classmethod
    def of(cls, gpu: Gpu, count: int) -> "PricedMachine":
        return cls(machine_with(gpu, count), gpu.price and count * gpu.price, rented=gpu.price is not None)


@dataclass(frozen=True)
class Quote:
    forecast: Forecast
    tokens: int
    hours: dict[str, float]
    cost: float | None
    memory_bytes: int | None
    reserve: float = 0.0
    """The part of a rental's `cost` that is for its disk, its traffic and mishaps, not for these hours."""

    @property
    def flops(self) -> float:
        return self.tokens * self.forecast.choice.config.model.flops_per_token()


def quote(work: Work, exact_tokens: int | None, priced: PricedMachine) -> Quote:
    made, cap = _within_cost(work, priced) if work.settings.budget.cost else (None, None)
    made = made or forecast(work, priced.machine, priced.prepares)
    tokens, seconds = made.choice.tokens, made.seconds
    if exact_tokens:
        seconds += training_seconds(made.choice, exact_tokens, priced.machine)
        seconds -= training_seconds(made.choice, tokens, priced.machine)
    stages = {"training": seconds}
    if priced.rented:
        stages |= {"boot": BOOT_SECONDS, "set_up": SET_UP_SECONDS, "copying": made.copying_seconds}
    hours = {name: value / 3600 for name, value in stages.items()}
    cost = priced.price and priced.price * sum(hours.values())
    memory = made.memory_bytes(priced.machine.hardware) if priced.machine.hardware else None
    return Quote(
        made, exact_tokens or tokens, hours, cap or cost, memory, cap - cost if cap and cost else 0.0
    )


def _within_cost(work: Work, priced: PricedMachine) -> tuple[Forecast, float | None]:
    """Return what the dollars buy and, for a rental, the most that it can cost."""
    settings, cost = work.settings, work.settings.budget.cost or 0
    if priced.price is None:
        raise OvernightError("--cost needs the machine's price.", "Add --price with the dollars per hour.")
    pricer = RentalPricer(work, settings.time_limit, prepares=priced.prepares)
    name = priced.machine.hardware.label if priced.machine.hardware else "this machine"
    listing = Listing(name, priced.machine, priced.price)
    if not priced.rented:
        return pricer.forecast(
            listing, min(3600 * cost / priced.price, settings.time_limit or math.inf)
        ), None
    _, terms, seconds = pricer.time_for_money(listing, cost)
    return pricer.forecast(listing, seconds), min(cost, sum(terms.items(seconds).values()))


@dataclass(frozen=True)
class FineTuningRow:
    method: str
    gpus: int
    memory_bytes: int
    """The least memory that each GPU needs."""
    fits: list[str]


def ways_to_fine_tune(model: ModelConfig, gpus: int) -> list[FineTuningRow]:
    size = dataclasses.replace(ModelSize.of(model), is_hf=True)
    ways = [
        ("full", Method(), 1),
        ("full, 8-bit optimizer", Method(eight_bit_optimizer=True), 1),
        ("FSDP", Method(), gpus if gpus > 1 else _USUAL_SHARDS),
        ("LoRA", Method(USUAL_LORA_RANK), 1),
        ("LoRA, 8-bit base", Method(USUAL_LORA_RANK, eight_bit_base=True), 1),
    ]
    rows = []
    for name, method, shards in ways:
        least = MemoryEstimate.of(size, method, "cuda", "bf16").least(shards, sharded=True)
        fitting = sorted((gpu for gpu in GPUS if gpu.gigabytes * 1e9 >= least), key=lambda gpu: gpu.gigabytes)
        rows.append(FineTuningRow(name, shards, least, [gpu.name for gpu in fitting]))
    return rows
