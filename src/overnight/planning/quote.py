"""Hours and dollars for some work on one machine, and the memory of fine-tuning a model."""

import dataclasses
from dataclasses import dataclass

from overnight.config import Budget, ModelConfig
from overnight.errors import OvernightError
from overnight.planning.constants import BOOT_SECONDS, SET_UP_SECONDS
from overnight.planning.forecast import Forecast, Work, forecast, training_seconds
from overnight.planning.hardware import GPUS, Gpu
from overnight.planning.machines import machine_with
from overnight.planning.memory import USUAL_LORA_RANK, MemoryEstimate, Method, ModelSize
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


def quote(work: Work, exact_tokens: int | None, priced: PricedMachine) -> Quote:
    dollars = work.settings.budget.cost
    made = _within_cost(work, priced, dollars) if dollars else _forecast(work, priced)
    tokens, seconds = made.choice.tokens, made.seconds
    if exact_tokens:
        seconds += training_seconds(made.choice, exact_tokens, priced.machine)
        seconds -= training_seconds(made.choice, tokens, priced.machine)
    hours = {name: value / 3600 for name, value in ({"training": seconds} | _overhead(made, priced)).items()}
    cost = priced.price and priced.price * sum(hours.values())
    memory = made.memory_bytes(priced.machine.hardware) if priced.machine.hardware else None
    return Quote(made, exact_tokens or tokens, hours, cost, memory)


def _forecast(work: Work, priced: PricedMachine, seconds: float | None = None) -> Forecast:
    if seconds is not None:
        budget = Budget(time=seconds, cost=work.settings.budget.cost)
        work = dataclasses.replace(work, settings=work.settings.replace(budget=budget, price=priced.price))
    return forecast(work, priced.machine, priced.prepares)


def _within_cost(work: Work, priced: PricedMachine, cost: float) -> Forecast:
    if priced.price is None:
        raise OvernightError("--cost needs the machine's price.", "Add --price with the dollars per hour.")
    bought = 3600 * cost / priced.price
    made = _forecast(work, priced, bought)
    # Less time buys a smaller model, which comes home sooner.
    for _ in range(2 * priced.rented):
        if (left := bought - sum(_overhead(made, priced).values())) <= 0:
            raise OvernightError(
                f"At ${priced.price:.2f}/h, ${cost:g} does not cover a rental's boot, set-up and copying.",
                "Give a larger --cost.",
            )
        made = _forecast(work, priced, left)
    if (over := made.seconds + sum(_overhead(made, priced).values()) - bought) > 0:
        made = _forecast(work, priced, max(1, made.seconds - over))
    return made


def _overhead(made: Forecast, priced: PricedMachine) -> dict[str, float]:
    if not priced.rented:
        return {}
    return {"boot": BOOT_SECONDS, "set_up": SET_UP_SECONDS, "copying": made.copying_seconds}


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
