"""What a rental costs, and the training that its dollars buy. `plan` and `train --on vast` both ask here."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Self

from overnight.config import Budget, Settings, validate_settings
from overnight.errors import OvernightError
from overnight.planning import constants
from overnight.planning.constants import BOOT_SECONDS, SET_UP_SECONDS
from overnight.planning.facts import Facts
from overnight.planning.forecast import Forecast, forecast
from overnight.planning.hardware import USUAL_GPU, gpu_named
from overnight.planning.speed import Machine
from overnight.units import format_dollars, format_duration

HOURS_PER_MONTH = 720
PARKED_HOURS = 48
STOPPING_SECONDS = 120
"""From the end of a lease to the end of the charge: the watchdog's tick, its request, and some retries."""
SAVING_SECONDS = 120
_RECONNECTING_SECONDS = 300
_COPIES_COVERED = 2
SMALLEST_DISK_GIGABYTES = 10
IMAGE_BYTES, _PACKAGE_BYTES = 12e9, 2e9
_UPLOAD_BYTES_PER_SECOND = 1e6
SPARE = 1.5
"""The machine chooses the model from its own measured speed, and so may want more than was forecast."""
_SCALE = 1.2
_SHORTEST_TRAINING_SECONDS = 300


@dataclass(frozen=True)
class Terms:
    """An offer's prices, and the allowances of one run on it."""

    machine: str
    disk_gigabytes: int
    hourly: float
    """The $/h of a running instance, with its disk."""
    disk_hourly: float
    inbound: float
    """Dollars for all that the instance downloads."""
    outbound_a_byte: float
    """Dollars per byte fetched. The name is a key of `place.json`."""
    model_bytes: int
    run_bytes: int
    set_up_seconds: float
    copying_seconds: float

    @property
    def parked(self) -> float:
        return PARKED_HOURS * self.disk_hourly

    @property
    def outbound(self) -> float:
        return _COPIES_COVERED * self.run_bytes * self.outbound_a_byte

    @property
    def restart_seconds(self) -> float:
        return _RECONNECTING_SECONDS + self.copying_seconds

    @property
    def restart(self) -> float:
        return self.dollars(self.restart_seconds + 2 * STOPPING_SECONDS)

    @property
    def longest_set_up_seconds(self) -> float:
        return 2 * self.set_up_seconds

    @property
    def teardown_seconds(self) -> float:
        """The part of a lease that comes after training."""
        return SAVING_SECONDS + self.copying_seconds

    @property
    def overhead_seconds(self) -> float:
        return BOOT_SECONDS + self.set_up_seconds + self.copying_seconds

    def at(self, hourly: float) -> Self:
        return dataclasses.replace(self, hourly=hourly)

    def dollars(self, seconds: float) -> float:
        return self.hourly * seconds / 3600

    def seconds(self, dollars: float) -> float:
        return 3600 * dollars / self.hourly

    def cautious_items(self, expected_seconds: float) -> dict[str, float]:
        """What a cap has to cover where the budget is in tokens, and the time only expected."""
        return self.items(SPARE * expected_seconds + SET_UP_SECONDS, slow_start=True)

    def items(self, training_seconds: float, slow_start: bool = False) -> dict[str, float]:
        """All that a cap has to cover."""
        starting = (2 if slow_start else 1) * (BOOT_SECONDS + self.set_up_seconds)
        return {
            "boot and set-up": self.dollars(starting),
            "training": self.dollars(training_seconds),
            "fetching": self.dollars(self.teardown_seconds + STOPPING_SECONDS),
            "bandwidth": self.inbound + self.outbound,
            f"{PARKED_HOURS} hours of a stopped disk": self.parked,
            "one restart to fetch": self.restart,
        }


@dataclass(frozen=True)
class Listing:
    """A machine for rent, and its prices: per hour, per GB of disk and month, and per GB of traffic."""

    name: str
    machine: Machine
    hourly: float
    storage: float = constants.USUAL_STORAGE_PRICE
    inbound: float = constants.USUAL_TRAFFIC_PRICE
    outbound: float = constants.USUAL_TRAFFIC_PRICE


@dataclass
class RentalPricer:
    """Prices one run on many listings."""

    facts: Facts
    limit: float | None = None
    """The seconds from renting to having the model home, where a time was given beside the cost."""
    upload_bytes: int = 0
    done_seconds: float = 0.0
    prepares: bool = True
    _forecasts: dict[tuple[Machine, float | None], Forecast] = dataclasses.field(default_factory=dict)

    def forecast(self, listing: Listing, training_seconds: float | None) -> Forecast:
        """For a budget in dollars, give the time that it buys."""
        if (key := (listing.machine, training_seconds)) not in self._forecasts:
            facts = self.facts
            if training_seconds is not None:
                budget = Budget(time=self.done_seconds + training_seconds, cost=facts.settings.budget.cost)
                facts = facts.with_settings(budget=budget, price=listing.hourly)
            self._forecasts[key] = forecast(facts, listing.machine, self.prepares)
        return self._forecasts[key]

    def time_for_money(self, listing: Listing, money: float) -> tuple[Forecast, Terms, float]:
        """Return the seconds of training that are left after the reserves, and the forecast that sized those."""
        limit = (self.limit or math.inf) - self.done_seconds
        longest = max(min(3600 * money / listing.hourly, limit), _SHORTEST_TRAINING_SECONDS)
        # The run's length sets the reserves, and they leave less time. So shorten it until they cover it.
        # The lengths lie on a scale, so that many listings share one forecast.
        for rung in itertools.count(math.ceil(math.log(longest, _SCALE)), -1):
            made = self.forecast(listing, _SCALE**rung)
            terms = self.terms(listing, made)
            bought = terms.seconds(money - sum(terms.items(0).values()))
            seconds = min(bought, limit - terms.overhead_seconds, _SCALE**rung)
            if max(seconds, _SHORTEST_TRAINING_SECONDS) >= _SCALE ** (rung - 1):
                break
        if bought < _SHORTEST_TRAINING_SECONDS:
            raise too_little(listing, sum(terms.items(_SHORTEST_TRAINING_SECONDS).values()), money)
        if seconds < _SHORTEST_TRAINING_SECONDS:
            least = 60 * math.ceil((self.done_seconds + terms.overhead_seconds) / 60 + 10)
            raise OvernightError(
                "Beside --cost, --time also covers a rental's boot, set-up and copying, and leaves none to train.",
                f"Give at least --time {format_duration(least)}.",
            )
        return made, terms, seconds

    def terms(self, listing: Listing, made: Forecast) -> Terms:
        settings = self.facts.settings
        size_is_open = not (settings.model.layers and settings.model.width)
        spare, kept = SPARE if size_is_open else 1, settings.training.keep_checkpoints
        run_bytes = spare * made.run_bytes * (1 + kept / 2)
        inbound = SPARE * made.download_bytes + made.base_bytes + self.upload_bytes + _PACKAGE_BYTES
        needed = math.ceil((inbound + SPARE * (2 * made.cache_bytes + run_bytes)) / 1e9) + 4
        disk = settings.vast.disk or max(needed, SMALLEST_DISK_GIGABYTES)
        disk_hourly = disk * listing.storage / HOURS_PER_MONTH
        return Terms(
            machine=listing.name,
            disk_gigabytes=disk,
            hourly=listing.hourly + disk_hourly,
            disk_hourly=disk_hourly,
            inbound=(IMAGE_BYTES + inbound) / 1e9 * listing.inbound,
            outbound_a_byte=listing.outbound / 1e9,
            model_bytes=round(spare * made.model_bytes),
            run_bytes=round(run_bytes),
            set_up_seconds=SET_UP_SECONDS + self.upload_bytes / _UPLOAD_BYTES_PER_SECOND,
            copying_seconds=made.copying_seconds,
        )


def at_usual_price(settings: Settings) -> Settings:
    """Price a request in dollars until there is an offer, so that it can be checked like any other."""
    cost, price = settings.budget.cost, gpu_named(USUAL_GPU).price or 0
    if cost is None or settings.price:
        return settings
    if limit := settings.time_limit:  # At a price that ends the run sooner, the time would not be recorded.
        price = min(price, 0.99 * 3600 * cost / limit)
    likely = validate_settings({"budget.cost": cost, "budget.time": limit, "price": price})
    return settings.replace(budget=likely.budget, price=likely.price)


def too_little(listing: Listing, needed: float, money: float) -> OvernightError:
    return OvernightError(
        f"{format_dollars(max(0, money))} does not cover {listing.name},"
        f" which needs {format_dollars(needed)} with its reserves.",
        "Give a larger budget.",
    )
