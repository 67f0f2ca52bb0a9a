"""What a rental has cost and can still come to. Every figure errs on the high side.

One rule keeps the bill inside the cap: an instance runs only on a lease, which its watchdog enforces,
and no lease is given unless `Bill.worst` stays within `Bill.cap`.
"""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field

from overnight.planning.constants import BOOT_SECONDS
from overnight.planning.rental import STOPPING_SECONDS, Terms

LABEL_PATTERN = r"^overnight-[0-9a-f]{16}$"
LONGEST_BOOT_SECONDS = 2 * BOOT_SECONDS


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
    """Whether the instance may hold training that exists nowhere else."""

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
