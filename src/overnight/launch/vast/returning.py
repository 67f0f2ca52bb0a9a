"""Watching a run to its end, bringing it home, and only then destroying its instance."""

from contextlib import suppress

from overnight.errors import OvernightError
from overnight.launch.place import Unreachable
from overnight.launch.ssh.workspace import Workspace
from overnight.launch.vast import clock, ledger
from overnight.launch.vast.bill import STOPPING_SECONDS
from overnight.launch.vast.client import Instance
from overnight.launch.vast.tenancy import POLL_SECONDS, Tenancy
from overnight.units import format_dollars

_LONGEST_PAUSE_SECONDS = 30
_RESTARTING_SECONDS = 600
_CONNECTING_SECONDS = 120
_COPIES_TRIED = 2


class Stranded(OvernightError):
    """The run cannot be brought home just now, so its instance was kept."""


def watch(tenancy: Tenancy, workspace: Workspace) -> None:
    """Until training is over. Being cut off from the machine, or from the service, is no reason to leave."""
    pause, label, warned = 1.0, tenancy.rental.label, False
    with tenancy.reporter.task("Training", unit="fraction") as task:
        while True:
            clock.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE_SECONDS))
            tenancy.reload()
            if tenancy.bill.rental is None or tenancy.rental.label != label:
                return
            try:
                if not (now := workspace.status(tenancy.run)).active:
                    return
                task.update(
                    now.progress, f"{now.doing}, {format_dollars(tenancy.bill.spent(clock.now()))} so far"
                )
                warned = False
            except OvernightError as error:
                with suppress(OvernightError):
                    if (instance := tenancy.look()) is None or instance.stopped:
                        return
                    workspace = tenancy.connect(instance)[0]
                if not warned:
                    tenancy.reporter.warn(f"{error.cause} Still trying.")
                warned = True
            if clock.now() > tenancy.rental.running_until - STOPPING_SECONDS / 2:
                # The watchdog should have done this.
                with tenancy.held():
                    if tenancy.bill.rental:
                        tenancy.park()
                return


def collect(tenancy: Tenancy, halt: bool) -> None:
    """Leave nothing rented. A run that still trains is only copied, unless it is to `halt` or has no watchdog."""
    if tenancy.bill.rental is None:
        return
    instance, rental = tenancy.find(), tenancy.rental
    if instance is None:
        tenancy.close()
        if rental.only_copy:
            raise OvernightError(
                f"Instance {rental.instance} no longer exists, and what it had trained was not fetched.",
                "`overnight resume` carries on from what is here.",
            )
        return
    lease_is_over = clock.now() >= rental.running_until - STOPPING_SECONDS
    unguarded = instance.frozen or (instance.running and lease_is_over)
    if not rental.only_copy or _Homecoming(tenancy, halt or unguarded).bring(instance):
        tenancy.destroy()


class _Homecoming:
    def __init__(self, tenancy: Tenancy, halt: bool) -> None:
        self._tenancy, self._run, self._halt = tenancy, tenancy.run, halt
        # Until it is known to be over, training must not be cut short by a fetch that fails.
        self._may_park = halt

    def bring(self, instance: Instance) -> bool:
        """Whether the instance now holds nothing that is needed."""
        tenancy = self._tenancy
        for tries_left in reversed(range(_COPIES_TRIED)):
            try:
                return self._bring(self._reach(instance))
            except OvernightError as error:
                failure = error
            if not (tries_left and isinstance(failure, Unreachable)):
                break
            with suppress(Unreachable):  # A lease that ended in the middle of the copy calls for a restart.
                instance = tenancy.look() or instance
        if self._may_park:
            tenancy.park()
        terms = tenancy.rental.terms
        remedy = "" if isinstance(failure, Unreachable) or not failure.remedy else f"{failure.remedy}\n"
        raise Stranded(
            failure.cause,
            f"{remedy}Instance {instance.id} was kept, since it holds the only copy. Stopped, it costs"
            f" {format_dollars(24 * terms.disk_hourly)} a day. `overnight fetch` tries again;"
            " `overnight stop` does too, and then offers to destroy it.",
        )

    def _bring(self, workspace: Workspace) -> bool:
        tenancy, terms = self._tenancy, self._tenancy.rental.terms
        if self._halt:
            workspace.stop()
        elif workspace.status(self._run).active:
            last_copy = (terms.model_bytes + terms.run_bytes) * terms.outbound_a_byte
            uncovered = max(0.0, last_copy + self._outbound(terms.model_bytes) - terms.outbound)
            self._copy(workspace, checkpoints=False, reserve=terms.restart + uncovered)
            return False
        self._may_park = True
        self._copy(workspace, checkpoints=False)
        if not self._run.finished:
            self._copy(workspace, checkpoints=True)
        elif not self._run.model_path.is_file():
            raise OvernightError("The run says that it has finished, but its model did not come.")
        elif self._run.settings.vast.checkpoints:
            self._copy_checkpoints_with_what_is_left(workspace)
        tenancy.save(rental=tenancy.rental.replace(only_copy=False))
        return True

    def _copy_checkpoints_with_what_is_left(self, workspace: Workspace) -> None:
        """The model is home, so the reserves are free, and the watchdog may destroy the instance."""
        terms = self._tenancy.rental.terms
        try:
            uncovered = max(0.0, self._outbound(terms.run_bytes) - terms.outbound)
            self._tenancy.lease(workspace, uncovered, keep=False)
            self._copy(workspace, checkpoints=True)
        except OvernightError as error:
            self._tenancy.reporter.warn(
                f"The model is home, but not its checkpoints, so the run cannot be extended: {error.cause}"
            )

    def _outbound(self, more_bytes: int) -> float:
        rental = self._tenancy.rental
        return (rental.copied_bytes + more_bytes) * rental.terms.outbound_a_byte

    def _copy(self, workspace: Workspace, checkpoints: bool, reserve: float = 0.0) -> None:
        rental, terms = self._tenancy.rental, self._tenancy.rental.terms
        size = terms.run_bytes - terms.model_bytes if checkpoints else terms.model_bytes
        self._tenancy.commit(rental.replace(copied_bytes=rental.copied_bytes + size), "Another copy", reserve)
        workspace.fetch(self._run, self._tenancy.reporter, checkpoints)

    def _reach(self, instance: Instance) -> Workspace:
        tenancy = self._tenancy
        tenancy.take_note(instance)
        if restarted := instance.stopped:
            self._may_park = True
            instance = self._restart(instance)
        if not instance.running:
            raise OvernightError(f"Instance {instance.id} is {instance.actual_status}.")
        for _ in clock.polling(_CONNECTING_SECONDS, POLL_SECONDS):
            try:
                workspace, ran = tenancy.connect(instance)
                break
            except Unreachable as error:
                failure, instance = error, tenancy.look() or instance
                if instance.stopped:
                    raise
        else:
            raise failure
        if restarted:
            self._take_the_watchdogs_count(ran)
            tenancy.lease(workspace, 0, keep=True)
        return workspace

    def _restart(self, instance: Instance) -> Instance:
        tenancy, stopped = self._tenancy, self._tenancy.rental
        seconds = stopped.terms.restart_seconds
        tenancy.commit(
            stopped.leased(clock.now(), seconds), f"Restarting instance {instance.id} to fetch the run"
        )
        (ledger.folder_of(stopped.label) / "known_hosts").unlink(missing_ok=True)  # It may make new keys.
        try:
            tenancy.client.set_state(instance.id, "running")
            with tenancy.reporter.task("Restarting"):
                for _ in clock.polling(_RESTARTING_SECONDS, POLL_SECONDS):
                    instance = tenancy.look() or instance
                    if instance.running:
                        return instance
                    tenancy.save(rental=stopped.leased(clock.now(), seconds))  # The wait is free.
        except KeyboardInterrupt:
            tenancy.park()  # Or it would start once its GPU is free, and use up the restart with no one there.
            raise
        raise OvernightError(f"Instance {instance.id} cannot restart while someone else has its GPU.")

    def _take_the_watchdogs_count(self, ran: float | None) -> None:
        """Not knowing when it stopped, we have assumed that it ran to the end of its lease."""
        rental = self._tenancy.rental.stopped(clock.now())
        if ran is not None:
            counted = rental.boot_seconds + ran + STOPPING_SECONDS
            self._tenancy.save(rental=rental.replace(earlier_seconds=min(rental.earlier_seconds, counted)))
