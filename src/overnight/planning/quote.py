"""Hours and dollars for some work on one machine, and the memory of training a model further."""

import dataclasses
from dataclasses import dataclass

from overnight.config import Budget
from overnight.errors import OvernightError
from overnight.planning.forecast import (
    BOOT_SECONDS,
    SET_UP_SECONDS,
    Forecast,
    Work,
    forecast,
    training_seconds,
)
from overnight.planning.hardware import GPUS, Gpu
from overnight.planning.machines import machine_with
from overnight.planning.memory import USUAL_LORA_RANK, Footprint, Method, ModelSize
from overnight.planning.shape import Shape
from overnight.planning.speed import Machine

_USUAL_SHARDS = 8


@dataclass(frozen=True)
class Seller:
    """A machine at a price. One that is `rented` also costs time before and after the run."""

    machine: Machine
    kind: str
    count: int
    memory: float | None
    price: float | None
    rented: bool
    prepares: bool = True

    @classmethod
    def of(cls, gpu: Gpu, count: int) -> "Seller":
        return cls(
            machine_with(gpu, count), "cuda", count, gpu.gigabytes * 1e9, count * gpu.price, rented=True
        )


@dataclass(frozen=True)
class Quote:
    forecast: Forecast
    tokens: int
    hours: dict[str, float]
    cost: float | None
    memory_bytes: int | None


def quote(work: Work, exact_tokens: int | None, seller: Seller) -> Quote:
    made = _within_cost(work, seller) if work.settings.budget.cost else _forecast(work, seller)
    tokens, seconds = made.choice.tokens, made.seconds
    if exact_tokens:
        seconds += training_seconds(made.choice, exact_tokens, seller.machine)
        seconds -= training_seconds(made.choice, tokens, seller.machine)
    hours = {name: value / 3600 for name, value in ({"training": seconds} | _overhead(made, seller)).items()}
    cost = seller.price and seller.price * sum(hours.values())
    memory = made.memory_bytes(seller.kind, seller.memory, seller.count) if seller.memory else None
    return Quote(made, exact_tokens or tokens, hours, cost, memory)


def _forecast(work: Work, seller: Seller, seconds: float | None = None) -> Forecast:
    if seconds is not None:
        budget = Budget(time=seconds, cost=work.settings.budget.cost)
        work = dataclasses.replace(work, settings=work.settings.replace(budget=budget, price=seller.price))
    return forecast(work, seller.machine, seller.prepares)


def _within_cost(work: Work, seller: Seller) -> Forecast:
    cost = work.settings.budget.cost or 0
    if seller.price is None:
        raise OvernightError("--cost needs the machine's price.", "Add --price with the dollars an hour.")
    bought = 3600 * cost / seller.price
    made = _forecast(work, seller, bought)
    # Less time buys a smaller model, which comes home sooner.
    for _ in range(2 * seller.rented):
        if (left := bought - sum(_overhead(made, seller).values())) <= 0:
            raise OvernightError(
                f"At ${seller.price:.2f} an hour, ${cost:g} does not cover a rental's boot, set-up and copying.",
                "Give a larger --cost.",
            )
        made = _forecast(work, seller, left)
    if (over := made.seconds + sum(_overhead(made, seller).values()) - bought) > 0:
        made = _forecast(work, seller, max(1, made.seconds - over))
    return made


def _overhead(made: Forecast, seller: Seller) -> dict[str, float]:
    if not seller.rented:
        return {}
    return {"boot": BOOT_SECONDS, "set_up": SET_UP_SECONDS, "copying": made.copying_seconds}


@dataclass(frozen=True)
class Continuing:
    method: str
    gpus: int
    memory_bytes: int
    """Of each GPU."""
    fits: list[str]


def ways_to_continue(shape: Shape, gpus: int) -> list[Continuing]:
    model = ModelSize.of(shape)
    ways = [
        ("full", Method(), 1),
        ("full, 8-bit optimizer", Method(eight_bit_optimizer=True), 1),
        ("FSDP", Method(), gpus if gpus > 1 else _USUAL_SHARDS),
        ("LoRA", Method(USUAL_LORA_RANK), 1),
        ("LoRA, 8-bit base", Method(USUAL_LORA_RANK, eight_bit_base=True), 1),
    ]
    rows = []
    for name, method, shards in ways:
        least = Footprint.continuing(model, method, "bf16").least(shape.context, shards)
        fitting = sorted((gpu for gpu in GPUS if gpu.gigabytes * 1e9 >= least), key=lambda gpu: gpu.gigabytes)
        rows.append(Continuing(name, shards, least, [gpu.name for gpu in fitting]))
    return rows
