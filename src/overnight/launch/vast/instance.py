"""One run's instance: look it up, connect to it, and lease, stop and destroy it."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import filelock

from overnight.errors import OvernightError
from overnight.launch import places
from overnight.launch.place import Unreachable
from overnight.launch.ssh.host import Host
from overnight.launch.ssh.workspace import Workspace
from overnight.launch.vast import clock, ledger, watchdog
from overnight.launch.vast.bill import Bill, Rental
from overnight.launch.vast.client import BadKey, Client, Instance, Refused
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.units import format_dollars

USER = "root"
POLL_SECONDS = 10
_APPEARING_SECONDS = 240
_PARKING_SECONDS = 60
_DESTROYING_SECONDS = 120
_ROUNDING = 1e-6


class InstanceManager:
    """The bill lives in the run's record of its place. Only the holder of the lock changes it."""

    def __init__(self, place: Any, run: Run, reporter: Reporter) -> None:
        self.run, self.reporter, self.client = run, reporter, Client()
        self._place = place

    @property
    def bill(self) -> Bill:
        return self._place.bill

    @property
    def rental(self) -> Rental:
        assert self.bill.rental is not None
        return self.bill.rental

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = ledger.lock_of(self.run)
        try:
            lock.acquire(timeout=0.2)
        except filelock.Timeout:
            self.reporter.info("Waiting for another overnight, which is renting for this run or fetching it.")
            lock.acquire()
        try:
            self.reload()
            if self.bill.rental:
                ledger.add(self.rental.label, self.run)  # The folder may have been moved.
            yield
        finally:
            lock.release()

    def reload(self) -> None:
        if isinstance(place := places.recorded(self.run), type(self._place)):
            self._place = place
        elif self.bill.rental and not ledger.folder_of(self.rental.label).exists():
            # Another command has ended the rental and moved the run, whose new place must not be overwritten.
            self._place = type(self._place)()

    def save(self, **changes: Any) -> None:
        self._place = dataclasses.replace(self._place, bill=self.bill.replace(**changes))
        places.record(self.run, self._place)

    def commit(self, rental: Rental, purpose: str, reserve: float = 0.0) -> None:
        """Record a step that costs money, before it is taken. Only a person can let one pass the cap."""
        cap, worst = self.bill.cap, self.bill.replace(rental=rental).worst + reserve
        if worst > cap + _ROUNDING:
            excess = (
                f"{purpose} could pass the cap of {format_dollars(cap)} by {format_dollars(worst - cap)}."
            )
            if not self.reporter.confirm(f"{excess} Go on?"):
                raise OvernightError(excess, "Run the command in a terminal, and answer yes.")
            cap = worst
        self.save(rental=rental, cap=cap)

    def look(self) -> Instance | None:
        """Return the instance, or None if the account that rented it has neither its id nor its label."""
        rental = self.rental
        by_id = self.client.instance(rental.instance) if rental.instance is not None else None
        if by_id and by_id.label == rental.label:
            return by_id
        if by_label := next(self.client.instances(rental.label), None):
            return by_label
        if by_id:
            raise OvernightError(
                f"Instance {by_id.id} does not bear this run's label, so it is left alone.",
                f"If it is this run's, label it {rental.label} again.",
            )
        if self.client.user().id != rental.user:
            raise BadKey("This run was rented with another account's key.", "Put that key in VAST_API_KEY.")
        return None

    def find(self) -> Instance | None:
        """Look for the instance, and give one that was only just requested the time to appear."""
        patience = self.rental.created + _APPEARING_SECONDS - clock.now()
        return next(filter(None, (self.look() for _ in clock.polling(patience, POLL_SECONDS))), None)

    def record_state(self, instance: Instance, seconds_to_stop: float = 0.0) -> None:
        rental, now = self.rental.replace(instance=instance.id), clock.now()
        if instance.stopped:
            rental = rental.stopped(now)
        elif instance.running or instance.frozen:
            rental = rental.replace(running_until=max(now + seconds_to_stop, rental.running_until))
        self.save(rental=rental)

    def connect(self, instance: Instance) -> tuple[Workspace, float | None]:
        """Return the run's workspace, and the watchdog's upper bound on the seconds that it has run."""
        if not instance.ports:  # Only the list route is sure to have the direct port.
            instance = next(self.client.instances(self.rental.label), instance)
        try:
            return self._log_in(instance)
        except Unreachable as error:
            # Our key may be new, or the instance may have lost it in a restart.
            self.attach_key(instance)
            if "Permission denied" not in error.cause:
                raise
        return self._log_in(instance)

    def attach_key(self, instance: Instance) -> None:
        with suppress(Refused):  # It may be too early, or be attached already.
            self.client.attach_key(instance.id, ledger.ssh_key(self.rental.label)[1])

    def _log_in(self, instance: Instance) -> tuple[Workspace, float | None]:
        label, causes = self.rental.label, []
        key, known_hosts = ledger.ssh_key(label)[0], ledger.folder_of(label) / "known_hosts"
        for name, port in instance.addresses:
            host = Host(name, USER, port, str(key), str(known_hosts))
            try:
                folder, ran = watchdog.read_state(host, label)
                return Workspace(host, folder), ran
            except Unreachable as error:
                causes.append(error.cause)
        raise Unreachable("\n".join(causes) or f"Instance {instance.id} has no ssh address.")

    def lease(self, workspace: Workspace, reserve: float, keep: bool) -> float:
        """Let it run for as long as the cap allows, less `reserve` dollars. Returns the seconds."""
        rental, now = self.rental.replace(only_copy=keep), clock.now()
        seconds = max(0.0, self.bill.replace(rental=rental).longest_lease(now, reserve))
        self.save(rental=rental.leased(now, seconds))
        watchdog.set_lease(workspace.host, rental.label, seconds, keep)
        return seconds

    def park(self) -> None:
        """End the charge for the GPU, and keep the disk. If this fails, the watchdog does it."""
        with suppress(OvernightError):
            if instance := self.look():
                self.record_state(instance, _PARKING_SECONDS)
                self.client.set_state(instance.id, "stopped")
                for _ in clock.polling(_PARKING_SECONDS, POLL_SECONDS):
                    if (instance := self.look()) and instance.stopped:
                        self.record_state(instance)
                        break

    def destroy(self) -> None:
        """Returns only once the service no longer has it."""
        problem, look = "it is still listed", self.find
        for _ in clock.polling(_DESTROYING_SECONDS, POLL_SECONDS):
            try:
                if instance := look():
                    look = self.look
                    self.record_state(instance)
                    self.client.destroy(instance.id)
                if instance is None or self.look() is None:
                    return self.close()
            except (Refused, Unreachable, BadKey) as error:
                problem = error.cause.rstrip(".")
        self.park()
        rental, terms = self.rental, self.rental.terms
        raise OvernightError(
            f"Instance {rental.instance or rental.label} could not be destroyed: {problem}. It costs"
            f" {format_dollars(terms.hourly)}/h while it runs, and {format_dollars(terms.disk_hourly)} stopped.",
            "Try `overnight stop` again, or destroy it at https://cloud.vast.ai/instances/.",
        )

    def close(self) -> None:
        """Settle the bill of an instance that is gone."""
        rental = self.rental
        spent = 0.0
        if rental.instance is not None:
            spent = rental.spent(clock.now())
        elif self._is_stale():
            spent = rental.worst
        self.save(rental=None, settled=self.bill.settled + spent)
        ledger.remove(rental.label)
        if rental.instance is not None:
            self.reporter.info(f"Instance {rental.instance} is gone. {spent_so_far(self.bill)}")

    def _is_stale(self) -> bool:
        """Whether an instance that we never saw has had the time to run and destroy itself."""
        return clock.now() > self.rental.created + self.rental.terms.longest_set_up_seconds


def spent_so_far(bill: Bill) -> str:
    return f"Spent up to {format_dollars(bill.spent(clock.now()))}, of a cap of {format_dollars(bill.cap)}."
