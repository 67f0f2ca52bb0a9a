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
from overnight.launch.place import LaunchRequest, Status, folder_status, settings_restored_on_failure
from overnight.launch.vast import ledger
from overnight.launch.vast.bill import Bill
from overnight.launch.vast.instance import InstanceManager, spent_so_far
from overnight.launch.vast.provisioning import Provisioner
from overnight.launch.vast.retrieval import FetchFailed, collect, watch
from overnight.launch.vast.secrets import secrets_for, wandb_environment
from overnight.launch.vast.shortlist import Shortlist
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.setup.overrides import apply_overrides
from overnight.units import format_dollars


@dataclass(frozen=True)
class Vast:
    bill: Bill = dataclasses.field(default=Bill(), compare=False)

    @classmethod
    def named(cls, address: str) -> Self:
        return cls()

    def preview(self, request: LaunchRequest) -> str:
        manager = InstanceManager(self, request.run, request.reporter)
        manager.reload()
        shortlist = Shortlist.of(request, request.settings, manager.bill, manager.client)
        return (
            f"{shortlist.describe(manager.client.user().spendable)}\n{shortlist.caveat}\nNothing was rented."
        )

    def start(self, request: LaunchRequest) -> TrainResult | None:
        """Each rental is used once: a run that is resumed is fetched first, and then takes a new one."""
        run, manager = request.run, InstanceManager(self, request.run, request.reporter)
        with manager.locked():
            collect(manager, halt=False)
            if manager.bill.rental:
                raise OvernightError(
                    f"{run.path} is already training.", "Wait for it, or `overnight stop` it."
                )
            with settings_restored_on_failure(run):
                settings = _revised(request)
                if run.finished and settings.budget == run.settings.budget:
                    return run.result
                provisioner = _agree(manager, request, settings)
            with _reminder(manager):
                workspace = provisioner.begin()
        with _reminder(manager):
            watch(manager, workspace)
            with manager.locked():
                collect(manager, halt=False)
        if run.finished:
            return run.result
        ending = folder_status(run, "", "stopped").log
        raise OvernightError(
            f"Training ended before its budget did.\n{ending}".strip(),
            "All that it had saved is here. `overnight resume` continues, on a new rental.",
        )

    def status(self, run: Run) -> Status:
        spent = spent_so_far(self.bill)
        if (rental := self.bill.rental) is None:
            return folder_status(run, "Vast.ai", "stopped", f"Nothing is rented. {spent}")
        manager = InstanceManager(self, run, Reporter())
        instance = manager.look()
        place = f"Vast instance {instance.id if instance else rental.instance or rental.label}"
        if instance is None:
            return folder_status(
                run, place, "failed" if rental.only_copy else "stopped", "The instance does not exist."
            )
        price = rental.terms.disk_hourly if instance.stopped else rental.terms.hourly
        cost = f"{spent} It costs {format_dollars(price)}/h"
        if not rental.only_copy:
            if _is_attended(run):
                return folder_status(run, place, "queued", f"{cost}.")
            return folder_status(
                run, place, "stopped", f"{cost}, and holds nothing: `overnight stop` destroys it."
            )
        if not instance.running:
            note = f"The instance is {instance.actual_status}. {cost} until `overnight fetch` has copied the run."
            return folder_status(run, place, "stopped" if instance.stopped else "failed", note)
        there = manager.connect(instance)[0].status(run)
        return dataclasses.replace(there, place=place, note=f"{cost}.")

    def stop(self, run: Run, reporter: Reporter) -> None:
        """A stopped instance still costs money, so stopping also fetches and destroys."""
        if self.bill.rental is None:
            return
        manager = InstanceManager(self, run, reporter)
        with manager.locked():
            try:
                collect(manager, halt=True)
            except FetchFailed as error:
                question = f"Destroy instance {manager.rental.instance} anyway, and lose what it has trained?"
                if not reporter.confirm(f"{error.cause}\n{question}"):
                    raise
                manager.destroy()

    def fetch(self, run: Run, reporter: Reporter) -> None:
        if self.bill.rental is None:
            reporter.info(f"{run.path} is all here, and nothing is rented.")
            return
        manager = InstanceManager(self, run, reporter)
        with manager.locked():
            collect(manager, halt=False)

    def leave(self, run: Run, reporter: Reporter) -> None:
        self.stop(run, reporter)


@contextmanager
def _reminder(manager: InstanceManager) -> Iterator[None]:
    """Whatever ends the command early, the user hears of an instance that is left behind."""
    try:
        yield
    except BaseException as error:
        if (rental := manager.bill.rental) and rental.only_copy and not isinstance(error, FetchFailed):
            path = shlex.quote(str(manager.run.path))
            manager.reporter.warn(
                f"Instance {rental.instance} is still rented, inside the cap. `overnight fetch {path}` copies"
                f" the model here once it is trained, and `overnight stop {path}` does so now."
            )
        raise


def _revised(request: LaunchRequest) -> Settings:
    """A budget in dollars is stored later, as the time that it buys on the machine that we get."""
    changes = dict(flatten(request.changes))
    in_dollars = changes.pop("budget.cost", None)
    if changes:
        apply_overrides(request.run, changes)
    return load_settings(request.run.config_path, request.changes) if in_dollars else request.run.settings


def _agree(manager: InstanceManager, request: LaunchRequest, settings: Settings) -> Provisioner:
    """Find offers, check the credit, and ask the user."""
    reporter, client = request.reporter, manager.client
    user = client.user()
    shortlist = Shortlist.of(request, settings, manager.bill, client)
    reporter.info(shortlist.describe(user.spendable))
    if user.spendable < shortlist.money:
        raise OvernightError(
            f"Your credit of {format_dollars(user.spendable)} does not cover {format_dollars(shortlist.money)},"
            " and Vast.ai stops an instance when credit runs out.",
            "Add credit, or give a smaller budget.",
        )
    if others := sum(1 for _ in client.instances()):
        reporter.warn(f"Other instances ({others}) draw on the same credit.")
    if settings.training.device == "cpu":
        reporter.warn("With training.device=cpu, the rented GPU is paid for and not used.")
    secrets = secrets_for(settings, reporter) | wandb_environment(settings, reporter)
    if request.yes:
        reporter.info(shortlist.caveat)
    elif not reporter.confirm(shortlist.question):
        raise OvernightError("Nothing was rented.", "Answer yes, or give --yes.")
    return Provisioner(manager, shortlist, user.id, request.procs, secrets)


def _is_attended(run: Run) -> bool:
    try:
        with ledger.lock_of(run).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
