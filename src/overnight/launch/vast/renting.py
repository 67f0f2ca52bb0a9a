"""From a quotation that was accepted to a run that is training, trying one offer after another."""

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
from overnight.launch.vast.offers import Bid
from overnight.launch.vast.quotation import Quotation
from overnight.launch.vast.tenancy import POLL_SECONDS, Tenancy
from overnight.units import format_duration

_HOSTS_TRIED = 3
_CREATES_TRIED = 4
_CONNECTING_SECONDS = 300
_SHORTEST_TRAINING_SECONDS = 60
_PRICE_TOLERANCE = 1.05


class Renting:
    def __init__(
        self, tenancy: Tenancy, quotation: Quotation, user: int, procs: int | None, secrets: Mapping[str, str]
    ) -> None:
        self._tenancy, self._quotation, self._reporter = tenancy, quotation, tenancy.reporter
        self._user, self._procs, self._secrets = user, procs, secrets
        self._settings = quotation.appraiser.work.settings

    def begin(self) -> Workspace:
        tenancy, bids, failures = self._tenancy, self._quotation.bids, 0
        while bids:
            bid, *bids = bids
            if not self._create(bid):
                self._reporter.info(f"Offer {bid.offer.id} has been taken.")
                bids = self._within_the_cap(bids)
                continue
            try:
                return self._move_in()
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt) and tenancy.rental.only_copy:
                    raise
                if isinstance(error, OvernightError):
                    self._reporter.warn(f"Giving up on instance {tenancy.rental.instance}: {error.cause}")
                tenancy.save(rental=tenancy.rental.replace(only_copy=False))
                tenancy.destroy()
                if isinstance(error, BadKey) or not isinstance(error, OvernightError):
                    raise
            if (failures := failures + 1) == _HOSTS_TRIED:
                break
            host = bid.offer.machine_id
            bids = self._within_the_cap([each for each in bids if not host or each.offer.machine_id != host])
        raise OvernightError(
            f"{failures} hosts failed to start the run." if failures > 1 else "No offer is left to try.",
            "Nothing is rented now. `overnight resume` tries again.",
        )

    def _within_the_cap(self, bids: list[Bid]) -> list[Bid]:
        """The cap may have been set by the first offer's prices, and a failure has used some of it."""
        bill = self._tenancy.bill
        return self._quotation.appraiser.rank([bid.offer for bid in bids], bill.cap - bill.settled)

    def _create(self, bid: Bid) -> bool:
        """Whether the offer was still there. It is on disk before the request leaves."""
        tenancy, terms, now = self._tenancy, bid.terms, clock.now()
        rental = Rental(f"overnight-{secrets.token_hex(8)}", self._user, terms, now, now, now)
        room = tenancy.bill.replace(rental=rental, cap=self._quotation.cap).longest_lease(now, terms.parked)
        first_seconds = min(terms.longest_set_up_seconds, room - LONGEST_BOOT_SECONDS)
        ledger.ssh_key(rental.label)
        ledger.enter(rental.label, tenancy.run)
        tenancy.save(cap=self._quotation.cap, rental=rental.leased(now, LONGEST_BOOT_SECONDS + first_seconds))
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
            number = self._request(bid.offer.id, request)
        except (Refused, BadKey) as error:
            tenancy.close()
            if isinstance(error, Refused) and _is_taken(error):
                return False
            raise
        except KeyboardInterrupt:
            self._reporter.warn(
                "The request may have rented a machine: `overnight stop` this run to be sure."
            )
            raise
        tenancy.save(rental=tenancy.rental.replace(instance=number))
        self._reporter.info(f"Rented instance {number}: {terms.machine} at ${terms.hourly:.3f} an hour.")
        return True

    def _request(self, offer: int, request: dict[str, object]) -> int:
        """Raises `Refused` or `BadKey` only if nothing was rented."""
        for tries_left in reversed(range(_CREATES_TRIED)):
            try:
                return self._tenancy.client.create(offer, request)
            except Refused as error:
                if _is_taken(error):
                    raise
                if error.status < 400:  # A reply may deny success, and yet have made the instance.
                    break
                clock.sleep(POLL_SECONDS)
                if instance := self._make_sure(self._tenancy.look):
                    return instance.id
                if error.status != 429 or not tries_left:
                    raise
            except Unreachable:
                break
        if instance := self._make_sure(self._tenancy.find):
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

    def _move_in(self) -> Workspace:
        tenancy, run = self._tenancy, self._tenancy.run
        with self._reporter.task("Booting"):
            workspace = self._connect(self._boot())
        terms = tenancy.rental.terms
        workspace.set_up(self._settings, self._reporter, timeout=terms.longest_set_up_seconds)
        workspace.check_gpu()
        offered = self._write_budget()
        workspace.send(run, self._reporter)
        seconds = self._training_seconds()
        lease = tenancy.lease(workspace, terms.restart, keep=True)
        late = max(0.0, offered - seconds) if self._settings.budget.cost else 0.0
        with suppress(Unreachable):  # It may have started all the same, which watching will show.
            workspace.start(
                self._procs, spent=late, stop_after=lease - terms.copying_seconds, secrets=self._secrets
            )
        self._reporter.info(
            f"Training. Whatever happens here, the instance stops within {format_duration(lease)}."
        )
        return workspace

    def _boot(self) -> Instance:
        tenancy, state = self._tenancy, "not listed"
        for _ in clock.polling(tenancy.rental.created + LONGEST_BOOT_SECONDS - clock.now(), POLL_SECONDS):
            if (instance := tenancy.look()) is None:
                continue
            self._check_price(instance)
            tenancy.attach_key(instance)
            if instance.running:
                tenancy.save(rental=tenancy.rental.replace(boot_seconds=clock.now() - tenancy.rental.created))
                return instance
            state = f"{instance.actual_status or 'not started'} {instance.status_msg or ''}".strip()[:200]
            if instance.actual_status in ("exited", "unknown", "offline") or "OCI runtime" in state:
                break
        raise OvernightError(f"it does not boot ({state}).")

    def _check_price(self, instance: Instance) -> None:
        rental, price = self._tenancy.rental, instance.dph_total or 0
        if price > rental.terms.hourly:
            self._tenancy.save(rental=rental.replace(terms=rental.terms.at(price)))
        if price > _PRICE_TOLERANCE * rental.terms.hourly:
            raise OvernightError(f"its price has risen to ${price:.3f} an hour.")

    def _connect(self, instance: Instance) -> Workspace:
        """Nothing trains on a machine whose watchdog has not shown that it can reach the service."""
        for _ in clock.polling(_CONNECTING_SECONDS, POLL_SECONDS):
            try:
                workspace, ran = self._tenancy.connect(instance)
                if ran is not None:
                    return workspace
                failure = OvernightError("its watchdog does not start. The image needs curl.")
            except Unreachable as error:
                failure, instance = error, self._tenancy.look() or instance
        raise failure

    def _training_seconds(self) -> float:
        bill, rental = self._tenancy.bill, self._tenancy.rental
        lease = bill.longest_lease(clock.now(), rental.terms.parked + rental.terms.restart)
        if (seconds := lease - rental.terms.closing_seconds) < _SHORTEST_TRAINING_SECONDS:
            raise OvernightError("it was so slow to set up that the cap leaves no time to train.")
        return seconds

    def _write_budget(self) -> float:
        """Dollars become time only now, so what booting and setting up did not use goes to training."""
        tenancy, settings, seconds = self._tenancy, self._settings, self._training_seconds()
        if settings.budget.cost:
            done = self._quotation.appraiser.done_seconds
            total = min(float(int(done + seconds)), self._quotation.longest_seconds or float("inf"))
            settings, seconds = settings.replace(budget=Budget(time=total)), total - done
        tenancy.save(bought_seconds=settings.budget.time if self._settings.budget.cost else None)
        tenancy.run.write_settings(settings.replace(price=round(tenancy.rental.terms.hourly, 4)))
        return seconds


def _is_taken(error: Refused) -> bool:
    return error.status == 410 or "no_such_ask" in error.message
