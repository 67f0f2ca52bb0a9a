"""What a rental has cost and can still come to. Every figure errs on the high side.

One rule keeps the bill inside the cap: an instance runs only on a lease, which its watchdog enforces,
and no lease is given unless `Bill.worst` stays within `Bill.cap`.
"""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field

from overnight.planning.constants import BOOT_SECONDS

LABEL_PATTERN = r"^overnight-[0-9a-f]{16}$"
PARKED_HOURS = 48
LONGEST_BOOT_SECONDS = 2 * BOOT_SECONDS
STOPPING_SECONDS = 120
"""From the end of a lease to the end of the charge: the watchdog's tick, its request, and some retries."""
SAVING_SECONDS = 120
_RECONNECTING_SECONDS = 300
_COPIES_COVERED = 2


@dataclass(frozen=True)
class Terms:
    """An offer's prices, and the allowances of one run on it."""

    machine: str
    disk_gigabytes: int
    hourly: float
    """The $/h of a running instance, with its disk."""
    disk_hourly: float
    inbound: float
    """Dollars for all that it downloads."""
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
    def closing_seconds(self) -> float:
        """The part of a lease that comes after training."""
        return SAVING_SECONDS + self.copying_seconds

    def at(self, hourly: float) -> Self:
        return dataclasses.replace(self, hourly=hourly)

    def dollars(self, seconds: float) -> float:
        return self.hourly * seconds / 3600

    def seconds(self, dollars: float) -> float:
        return 3600 * dollars / self.hourly

    def items(self, training_seconds: float, slow_start: bool = False) -> dict[str, float]:
        """All that a cap has to cover."""
        starting = (2 if slow_start else 1) * (BOOT_SECONDS + self.set_up_seconds)
        return {
            "boot and set-up": self.dollars(starting),
            "training": self.dollars(training_seconds),
            "fetching": self.dollars(self.closing_seconds + STOPPING_SECONDS),
            "bandwidth": self.inbound + self.outbound,
            f"{PARKED_HOURS} hours of a stopped disk": self.parked,
            "one restart to fetch": self.restart,
        }


@dataclass(frozen=True)
class Rental:
    label: Annotated[str, Field(pattern=LABEL_PATTERN)]
    user: int
    """The account. With another's key, the instance would seem to be gone."""
    terms: Terms
    created: float
    running_from: float
    running_until: float
    """By when it will have stopped, whatever becomes of us."""
    earlier_seconds: float = 0.0
    """The billed running time before `running_from`."""
    boot_seconds: float = 0.0
    """The time that may have been billed before the watchdog began to count."""
    copied_bytes: int = 0
    instance: int | None = None
    only_copy: bool = False
    """It may hold training that exists nowhere else."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def running_seconds(self, at: float) -> float:
        return self.earlier_seconds + max(0.0, min(at, self.running_until) - self.running_from)

    def leased(self, now: float, seconds: float) -> Self:
        return self.stopped(now).replace(running_until=now + seconds + STOPPING_SECONDS)

    def stopped(self, now: float) -> Self:
        return self.replace(earlier_seconds=self.running_seconds(now), running_from=now, running_until=now)

    def spent(self, now: float) -> float:
        terms, running = self.terms, self.running_seconds(now)
        idle_disk = terms.disk_hourly * max(0.0, now - self.created - running) / 3600
        return terms.dollars(running) + idle_disk + terms.inbound + self.copied_bytes * terms.outbound_a_byte

    @property
    def worst(self) -> float:
        """The cost by the end of the parked hours, if no one comes back. An empty instance destroys itself."""
        terms = self.terms
        outbound = max(terms.outbound, self.copied_bytes * terms.outbound_a_byte)
        parked = terms.parked if self.only_copy else 0.0
        running = terms.dollars(self.running_seconds(self.running_until))
        return running + terms.inbound + outbound + parked


@dataclass(frozen=True)
class Bill:
    """All of one run's rentals. At most one of them exists at a time."""

    cap: float = 0.0
    settled: float = 0.0
    """The dollars spent on instances that are gone."""
    rental: Rental | None = None
    bought_seconds: float | None = None
    """The time budget that a budget in dollars became."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def worst(self) -> float:
        return self.settled + (self.rental.worst if self.rental else 0.0)

    def spent(self, now: float) -> float:
        return self.settled + (self.rental.spent(now) if self.rental else 0.0)

    def longest_lease(self, now: float, reserve: float = 0.0) -> float:
        """The seconds that the rental may run from now, and leave `reserve` dollars of the cap."""
        assert self.rental is not None
        return self.rental.terms.seconds(self.cap - reserve - self.settled - self.rental.leased(now, 0).worst)
