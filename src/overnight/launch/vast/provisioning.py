"""Rent the offers of an accepted shortlist, one after another, until one is training."""

import dataclasses
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress

from overnight.config import Budget
from overnight.errors import OvernightError
from overnight.launch.place import Unreachable
from overnight.launch.ssh.workspace import Workspace
from overnight.launch.vast import clock, ledger, watchdog
from overnight.launch.vast.bill import LONGEST_BOOT_SECONDS, Rental
from overnight.launch.vast.client import BadKey, Instance, Refused
from overnight.launch.vast.instance import POLL_SECONDS, InstanceManager
from overnight.launch.vast.offers import Offer, PricedOffer
from overnight.launch.vast.shortlist import Shortlist
from overnight.units import format_duration

_HOSTS_TRIED = 3
_CREATES_TRIED = 4
_CONNECTING_SECONDS = 300
_SHORTEST_TRAINING_SECONDS = 60
_PRICE_TOLERANCE = 1.05


class Provisioner:
    def __init__(
        self,
        manager: InstanceManager,
        shortlist: Shortlist,
        user: int,
        procs: int | None,
        secrets: Mapping[str, str],
    ) -> None:
        self._manager, self._shortlist, self._reporter = manager, shortlist, manager.reporter
        self._user, self._procs, self._secrets = user, procs, secrets
        self._settings = shortlist.ranker.pricer.facts.settings

    def begin(self) -> Workspace:
        manager, ranked, failures = self._manager, self._shortlist.ranked, 0
        while ranked:
            priced, *ranked = ranked
            if not self._create(priced):
                self._reporter.info(f"Offer {priced.offer.id} has been taken.")
                ranked = self._within_the_cap(ranked)
                continue
            try:
                return self._deploy(priced.offer)
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt) and manager.rental.only_copy:
                    raise
                if isinstance(error, OvernightError):
                    self._reporter.warn(f"Giving up on instance {manager.rental.instance}: {error.cause}")
                manager.save(rental=manager.rental.replace(only_copy=False))
                manager.destroy()
                if isinstance(error, BadKey) or not isinstance(error, OvernightError):
                    raise
            if (failures := failures + 1) == _HOSTS_TRIED:
                break
            host = priced.offer.machine_id
            ranked = self._within_the_cap(
                [each for each in ranked if not host or each.offer.machine_id != host]
            )
        raise OvernightError(
            f"{failures} hosts failed to start the run." if failures > 1 else "No offer is left to try.",
            "Nothing is rented now. `overnight resume` tries again.",
        )

    def _within_the_cap(self, ranked: list[PricedOffer]) -> list[PricedOffer]:
        """The cap may have been set by the first offer's prices, and a failure has used some of it."""
        bill = self._manager.bill
        return self._shortlist.ranker.rank([priced.offer for priced in ranked], bill.cap - bill.settled)

    def _create(self, priced: PricedOffer) -> bool:
        """Record the rental, then request it. Return whether the offer was still there."""
        manager, terms, now = self._manager, priced.terms, clock.now()
        rental = Rental(f"overnight-{secrets.token_hex(8)}", self._user, terms, now, now, now)
        room = manager.bill.replace(rental=rental, cap=self._shortlist.cap).longest_lease(now, terms.parked)
        first_seconds = min(terms.longest_set_up_seconds, room - LONGEST_BOOT_SECONDS)
        ledger.ssh_key(rental.label)
        ledger.add(rental.label, manager.run)
        manager.save(cap=self._shortlist.cap, rental=rental.leased(now, LONGEST_BOOT_SECONDS + first_seconds))
        request = {
            "image": self._settings.vast.image,
            "disk": terms.disk_gigabytes,
            "label": rental.label,
            "onstart": watchdog.onstart(rental.label, first_seconds, terms),
            "runtype": "ssh_direc ssh_proxy",
            "env": {},
            "price": None,
            "cancel_unavail": True,
        }
        try:
            number = self._request(priced.offer.id, request)
        except (Refused, BadKey) as error:
            manager.close()
            if isinstance(error, Refused) and _is_taken(error):
                return False
            raise
        except KeyboardInterrupt:
            self._reporter.warn(
                "The request may have rented a machine: `overnight stop` this run to be sure."
            )
            raise
        manager.save(rental=manager.rental.replace(instance=number))
        self._reporter.info(f"Rented instance {number}: {terms.machine} at ${terms.hourly:.3f}/h.")
        return True

    def _request(self, offer: int, request: dict[str, object]) -> int:
        """Raises `Refused` or `BadKey` only if nothing was rented."""
        for tries_left in reversed(range(_CREATES_TRIED)):
            try:
                return self._manager.client.create(offer, request)
            except Refused as error:
                if _is_taken(error):
                    raise
                if error.status < 400:  # A reply may deny success, and yet have made the instance.
                    break
                clock.sleep(POLL_SECONDS)
                if instance := self._make_sure(self._manager.look):
                    return instance.id
                if error.status != 429 or not tries_left:
                    raise
            except Unreachable:
                break
        if instance := self._make_sure(self._manager.find):
            return instance.id
        raise OvernightError(
            "Vast.ai gave no clear answer to the request to rent, and shows no such instance."
            " It may yet appear, so no other was rented.",
            "In a few minutes, `overnight resume` or `overnight stop` will destroy it if it has.",
        )

    def _make_sure(self, look: Callable[[], Instance | None]) -> Instance | None:
        try:
            return look()
        except OvernightError as error:
            raise OvernightError(
                f"It is not known whether a machine was rented. {error.cause}",
                "`overnight stop` this run to be sure that none is.",
            ) from None

    def _deploy(self, offer: Offer) -> Workspace:
        manager, run = self._manager, self._manager.run
        with self._reporter.task("Booting"):
            workspace = self._connect(self._boot(offer))
        terms = manager.rental.terms
        workspace.set_up(self._settings, self._reporter, timeout=terms.longest_set_up_seconds)
        workspace.check(self._settings, self._reporter, rented=True)
        offered = self._write_budget()
        workspace.send(run, self._reporter)
        seconds = self._training_seconds()
        lease = manager.lease(workspace, terms.restart, keep=True)
        late = max(0.0, offered - seconds) if self._settings.budget.cost else 0.0
        with suppress(Unreachable):  # It may have started all the same, which watching will show.
            workspace.start(
                self._procs, spent=late, stop_after=lease - terms.copying_seconds, secrets=self._secrets
            )
        self._reporter.info(
            f"Training. Whatever happens here, the instance stops within {format_duration(lease)}."
        )
        return workspace

    def _boot(self, offer: Offer) -> Instance:
        manager, state, attached = self._manager, "not listed", False
        for _ in clock.polling(manager.rental.created + LONGEST_BOOT_SECONDS - clock.now(), POLL_SECONDS):
            asked_at = clock.now()
            if (instance := manager.look()) is None:
                continue
            if not (instance.running or instance.frozen):  # The GPU is not billed while the image loads.
                manager.save(rental=manager.rental.replace(running_from=asked_at))
            self._check_price(instance)
            if not attached:
                manager.attach_key(instance)
                attached = True
            if instance.running:
                billed = clock.now() - manager.rental.running_from
                manager.save(rental=manager.rental.replace(boot_seconds=billed))
                return instance
            message = (instance.status_msg or "").strip()[-200:]
            state = f"{instance.actual_status or 'not started'} {message}".strip()
            if instance.failed_to_boot:
                break
        # It has downloaded the image at most, and none of the packages or text.
        terms = dataclasses.replace(manager.rental.terms, inbound=offer.image_dollars)
        manager.save(rental=manager.rental.replace(terms=terms))
        raise OvernightError(f"it does not boot ({state}).")

    def _check_price(self, instance: Instance) -> None:
        rental, price = self._manager.rental, instance.dph_total or 0
        if price > rental.terms.hourly:
            self._manager.save(rental=rental.replace(terms=rental.terms.at(price)))
        if price > _PRICE_TOLERANCE * rental.terms.hourly:
            raise OvernightError(f"its price has risen to ${price:.3f}/h.")

    def _connect(self, instance: Instance) -> Workspace:
        """Nothing trains on a machine whose watchdog has not shown that it can reach the service."""
        for _ in clock.polling(_CONNECTING_SECONDS, POLL_SECONDS):
            try:
                workspace, ran = self._manager.connect(instance)
                if ran is not None:
                    return workspace
                failure = OvernightError("its watchdog does not start. The image needs curl.")
            except Unreachable as error:
                failure, instance = error, self._manager.look() or instance
        raise failure

    def _training_seconds(self) -> float:
        bill, rental = self._manager.bill, self._manager.rental
        lease = bill.longest_lease(clock.now(), rental.terms.parked + rental.terms.restart)
        if (seconds := lease - rental.terms.teardown_seconds) < _SHORTEST_TRAINING_SECONDS:
            raise OvernightError("it was so slow to set up that the cap leaves no time to train.")
        return seconds

    def _write_budget(self) -> float:
        """Dollars become time only now, so what booting and setting up did not use goes to training."""
        manager, settings, seconds = self._manager, self._settings, self._training_seconds()
        if settings.budget.cost:
            pricer = self._shortlist.ranker.pricer
            done = pricer.done_seconds
            if pricer.limit:
                seconds = min(seconds, pricer.limit - manager.rental.terms.overhead_seconds - done)
            total = min(float(int(done + seconds)), self._shortlist.longest_seconds or float("inf"))
            settings, seconds = settings.replace(budget=Budget(time=total)), total - done
        manager.save(bought_seconds=settings.budget.time if self._settings.budget.cost else None)
        manager.run.write_settings(settings.replace(price=round(manager.rental.terms.hourly, 4)))
        return seconds


def _is_taken(error: Refused) -> bool:
    return error.status == 410 or "no_such_ask" in error.message
