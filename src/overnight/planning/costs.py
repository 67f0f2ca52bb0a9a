"""Hours and dollars for a request on one machine, and which GPUs to rent for it."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from overnight.errors import OvernightError
from overnight.planning.constants import BOOT_SECONDS, SET_UP_SECONDS
from overnight.planning.facts import Facts
from overnight.planning.forecast import Forecast, forecast
from overnight.planning.hardware import GPUS, USUAL_GPU, USUAL_RENTALS, Gpu, gpu_named
from overnight.planning.rental import Listing, RentalPricer
from overnight.planning.speed import Machine, machine_with

_COUNTS = (1, 2, 4, 8)
# Several GPUs are taken to scale without loss, so a small gain from more of them is not believed.
_GAIN_PER_DOUBLING = 1.05


@dataclass(frozen=True)
class PricedMachine:
    """A machine at a price. One that is `rented` also costs time before and after the run."""

    name: str
    machine: Machine
    price: float | None
    rented: bool = False
    prepares: bool = True

    @classmethod
    def of(cls, gpu: Gpu, count: int) -> "PricedMachine":
        price = gpu.price and count * gpu.price
        return cls(f"{count} x {gpu.name}", machine_with(gpu, count), price, rented=price is not None)

    @property
    def count(self) -> int:
        return self.machine.hardware.world_size if self.machine.hardware else 1

    @property
    def listing(self) -> Listing:
        if self.price is None:
            raise OvernightError(
                "--cost needs the machine's price.", "Add --price with the dollars per hour."
            )
        name = self.machine.hardware.label if self.machine.hardware else "this machine"
        return Listing(name, self.machine, self.price)


@dataclass(frozen=True)
class CostEstimate:
    forecast: Forecast
    priced: PricedMachine
    cap: float | None = None
    """The most that a rental under --cost can come to."""

    @property
    def hours_by_stage(self) -> dict[str, float]:
        parts = {"training": self.forecast.seconds}
        if self.priced.rented:
            parts |= {
                "boot": BOOT_SECONDS,
                "set_up": SET_UP_SECONDS,
                "copying": self.forecast.copying_seconds,
            }
        return {name: seconds / 3600 for name, seconds in parts.items()}

    @property
    def hours(self) -> float:
        return sum(self.hours_by_stage.values())

    @property
    def cost(self) -> float | None:
        return self.cap or (self.priced.price and self.priced.price * self.hours)

    @property
    def reserve(self) -> float:
        """The part of a rental's `cost` that is for its disk, its traffic and mishaps, not for these hours."""
        return self.cap - self.priced.listing.hourly * self.hours if self.cap else 0.0

    @property
    def memory_bytes(self) -> int | None:
        hardware = self.priced.machine.hardware
        return self.forecast.memory_bytes(hardware) if hardware else None

    @property
    def flops(self) -> float:
        return self.forecast.tokens * self.forecast.plan.config.model.flops_per_token()

    @property
    def believed_flops(self) -> float:
        return self.flops / _GAIN_PER_DOUBLING ** (self.priced.count.bit_length() - 1)


def estimate_cost(facts: Facts, priced: PricedMachine) -> CostEstimate:
    cost, limit = facts.settings.budget.cost, facts.settings.time_limit
    if not cost:
        return CostEstimate(forecast(facts, priced.machine, priced.prepares), priced)
    pricer, listing = RentalPricer(facts, limit, prepares=priced.prepares), priced.listing
    if not priced.rented:
        seconds = min(3600 * cost / listing.hourly, limit or math.inf)
        return CostEstimate(pricer.forecast(listing, seconds), priced)
    _, terms, seconds = pricer.time_for_money(listing, cost)
    return CostEstimate(
        pricer.forecast(listing, seconds), priced, min(cost, sum(terms.items(seconds).values()))
    )


def compare_gpus(facts: Facts, count: int | None) -> dict[Gpu, CostEstimate]:
    """Estimate each kind of GPU that the budget covers. Inside both a cost and a time, their number is chosen too."""
    cost, limit, compared = facts.settings.budget.cost, facts.settings.time_limit, {}
    for gpu in reversed(GPUS):
        counts, estimates = [count or 1], []
        if count is None and cost and limit and gpu.price:
            # The best is the most that the dollars keep busy for the whole time, or the next.
            busy = sum(each * gpu.price * limit / 3600 <= cost for each in _COUNTS)
            counts = list(_COUNTS[max(0, busy - 1) : busy + 1])
        with suppress(OvernightError):
            for each in counts:
                estimates.append(estimate_cost(facts, PricedMachine.of(gpu, each)))
        if estimates:
            compared[gpu] = max(estimates, key=lambda each: each.believed_flops)
    return compared


def rentable_among(gpus: Iterable[Gpu], facts: Facts) -> list[Gpu]:
    """Return those that `--on vast` would look for."""
    wanted = [gpu_named(name).name for name in facts.settings.vast.gpu] or USUAL_RENTALS
    return [gpu for gpu in gpus if gpu.name in wanted]


def recommend(compared: dict[Gpu, CostEstimate], facts: Facts) -> tuple[Gpu, str]:
    """Return the GPU to rent, and the reason."""
    rentable = rentable_among(compared, facts) or list(compared)
    fitting = [gpu for gpu in rentable if compared[gpu].memory_bytes is not None]
    if not fitting:
        return gpu_named(USUAL_GPU), "none of these GPUs holds the model, so this is only the usual one"
    if facts.settings.time_limit:
        fastest = max(fitting, key=lambda gpu: compared[gpu].believed_flops)
        return fastest, "the most training inside the cost and the time"
    roomy = [gpu for gpu in fitting if not compared[gpu].forecast.plan.limited_by_memory]
    if not roomy:
        largest = max(fitting, key=lambda gpu: gpu.gigabytes)
        return largest, "the most memory, since the budget suits a larger model than any holds"
    among = "" if len(roomy) == len(rentable) else ", of those that hold the model"
    if facts.settings.budget.cost:
        return max(
            roomy, key=lambda gpu: compared[gpu].believed_flops
        ), f"the most training for the money{among}"
    cheapest = min(roomy, key=lambda gpu: (gpu.price or 0) / (gpu.mfu * gpu.teraflops))
    return cheapest, f"the lowest price per FLOP{among}"
