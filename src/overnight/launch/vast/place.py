"""`--on vast`."""

import dataclasses
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import filelock

from overnight.config import Settings, flatten, load_settings
from overnight.errors import OvernightError
from overnight.launch.place import Order, Status, folder_status
from overnight.launch.ssh.workspace import Workspace
from overnight.launch.vast import ledger
from overnight.launch.vast.bill import Bill
from overnight.launch.vast.hub_token import secrets_for
from overnight.launch.vast.quotation import Quotation
from overnight.launch.vast.renting import Renting
from overnight.launch.vast.returning import Stranded, collect, watch
from overnight.launch.vast.tenancy import Tenancy, spent_so_far
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.setup.overrides import revise
from overnight.units import format_dollars


@dataclass(frozen=True)
class Vast:
    bill: Bill = dataclasses.field(default=Bill(), compare=False)

    @classmethod
    def named(cls, address: str) -> Self:
        return cls()

    def preview(self, order: Order) -> str:
        tenancy = Tenancy(self, order.run, order.reporter)
        tenancy.reload()
        quotation = Quotation.of(order, order.settings, tenancy.bill, tenancy.client)
        return (
            f"{quotation.describe(tenancy.client.user().spendable)}\n{quotation.caveat}\nNothing was rented."
        )

    def start(self, order: Order) -> TrainResult | None:
        """Each rental is used once: a run that is carried on comes home first, and then takes a new one."""
        run, tenancy = order.run, Tenancy(self, order.run, order.reporter)
        with tenancy.held():
            collect(tenancy, halt=False)
            if tenancy.bill.rental:
                raise OvernightError(
                    f"{run.path} is already training.", "Wait for it, or `overnight stop` it."
                )
            settings = _revised(order)
            if run.finished and settings.budget == run.settings.budget:
                return run.result
            with _reminder(tenancy):
                workspace = _rent(tenancy, order, settings)
        with _reminder(tenancy):
            watch(tenancy, workspace)
            with tenancy.held():
                collect(tenancy, halt=False)
        if run.finished:
            return run.result
        ending = folder_status(run, "", "stopped").log
        raise OvernightError(
            f"Training ended before its budget did.\n{ending}".strip(),
            "All that it had saved is here. `overnight resume` carries on, on a new rental.",
        )

    def status(self, run: Run) -> Status:
        spent = spent_so_far(self.bill)
        if (rental := self.bill.rental) is None:
            return folder_status(run, "Vast.ai", "stopped", f"Nothing is rented. {spent}")
        tenancy = Tenancy(self, run, Reporter())
        instance = tenancy.look()
        place = f"Vast instance {instance.id if instance else rental.instance or rental.label}"
        if instance is None:
            return folder_status(
                run, place, "failed" if rental.only_copy else "stopped", "The instance does not exist."
            )
        price = rental.terms.disk_hourly if instance.stopped else rental.terms.hourly
        cost = f"{spent} It costs {format_dollars(price)} an hour"
        if not rental.only_copy:
            if _is_attended(run):
                return folder_status(run, place, "queued", f"{cost}.")
            return folder_status(
                run, place, "stopped", f"{cost}, and holds nothing: `overnight stop` destroys it."
            )
        if not instance.running:
            note = f"The instance is {instance.actual_status}. {cost} until `overnight fetch` brings the run home."
            return folder_status(run, place, "stopped" if instance.stopped else "failed", note)
        there = tenancy.connect(instance)[0].status(run)
        return dataclasses.replace(there, place=place, note=f"{cost}.")

    def stop(self, run: Run, reporter: Reporter) -> None:
        """A stopped instance still costs money, so stopping also fetches and destroys."""
        if self.bill.rental is None:
            return
        tenancy = Tenancy(self, run, reporter)
        with tenancy.held():
            try:
                collect(tenancy, halt=True)
            except Stranded as error:
                question = f"Destroy instance {tenancy.rental.instance} anyway, and lose what it has trained?"
                if not reporter.confirm(f"{error.cause}\n{question}"):
                    raise
                tenancy.destroy()

    def fetch(self, run: Run, reporter: Reporter) -> None:
        if self.bill.rental is None:
            reporter.info(f"{run.path} is all here, and nothing is rented.")
            return
        tenancy = Tenancy(self, run, reporter)
        with tenancy.held():
            collect(tenancy, halt=False)

    def leave(self, run: Run, reporter: Reporter) -> None:
        self.stop(run, reporter)


@contextmanager
def _reminder(tenancy: Tenancy) -> Iterator[None]:
    """Whatever ends the command early, the user hears of an instance that is left behind."""
    try:
        yield
    except BaseException as error:
        if (rental := tenancy.bill.rental) and rental.only_copy and not isinstance(error, Stranded):
            path = shlex.quote(str(tenancy.run.path))
            tenancy.reporter.warn(
                f"Instance {rental.instance} is still rented, inside the cap. `overnight fetch {path}` brings"
                f" the model home once it is trained, and `overnight stop {path}` does so now."
            )
        raise


def _revised(order: Order) -> Settings:
    """A budget in dollars is stored later, as the time that it buys on the machine that we get."""
    changes = dict(flatten(order.changes))
    in_dollars = changes.pop("budget.cost", None)
    if changes:
        revise(order.run, changes)
    return load_settings(order.run.config_path, order.changes) if in_dollars else order.run.settings


def _rent(tenancy: Tenancy, order: Order, settings: Settings) -> Workspace:
    reporter, client = order.reporter, tenancy.client
    user = client.user()
    quotation = Quotation.of(order, settings, tenancy.bill, client)
    reporter.info(quotation.describe(user.spendable))
    if user.spendable < quotation.money:
        raise OvernightError(
            f"Your credit of {format_dollars(user.spendable)} does not cover {format_dollars(quotation.money)},"
            " and Vast.ai stops an instance when credit runs out.",
            "Add credit, or give a smaller budget.",
        )
    if others := sum(1 for _ in client.instances()):
        reporter.warn(f"Other instances ({others}) draw on the same credit.")
    secrets = secrets_for(quotation.appraiser.work, reporter)
    if order.yes:
        reporter.info(quotation.caveat)
    elif not reporter.confirm(quotation.question):
        raise OvernightError("Nothing was rented.", "Answer yes, or give --yes.")
    return Renting(tenancy, quotation, user.id, order.procs, secrets).begin()


def _is_attended(run: Run) -> bool:
    try:
        with ledger.lock_of(run).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
