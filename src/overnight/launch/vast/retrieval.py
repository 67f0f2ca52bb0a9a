"""Watch a run to its end, fetch it, and only then destroy its instance."""

from contextlib import suppress

from overnight.errors import OvernightError
from overnight.launch.place import Unreachable
from overnight.launch.ssh.workspace import Workspace
from overnight.launch.vast import clock, ledger
from overnight.launch.vast.client import Instance
from overnight.launch.vast.instance import POLL_SECONDS, InstanceManager
from overnight.planning.rental import STOPPING_SECONDS
from overnight.units import format_dollars

_LONGEST_PAUSE_SECONDS = 30
_RESTARTING_SECONDS = 600
_CONNECTING_SECONDS = 120
_COPIES_TRIED = 2


class FetchFailed(OvernightError):
    """The run cannot be fetched just now, so its instance was kept."""


def watch(manager: InstanceManager, workspace: Workspace) -> None:
    """Wait until training is over. Being cut off from the machine, or from the service, is no reason to leave."""
    pause, label, warned = 1.0, manager.rental.label, False
    with manager.reporter.task("Training", unit="fraction") as task:
        while True:
            clock.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE_SECONDS))
            manager.reload()
            if manager.bill.rental is None or manager.rental.label != label:
                return
            try:
                if not (now := workspace.status(manager.run)).active:
                    return
                task.update(
                    now.progress, f"{now.summary}, {format_dollars(manager.bill.spent(clock.now()))} so far"
                )
                warned = False
            except OvernightError as error:
                with suppress(OvernightError):
                    if (instance := manager.look()) is None or instance.stopped:
                        return
                    workspace = manager.connect(instance)[0]
                if not warned:
                    manager.reporter.warn(f"{error.cause} Still trying.")
                warned = True
            if clock.now() > manager.rental.running_until - STOPPING_SECONDS / 2:
                # The watchdog should have done this.
                with manager.locked():
                    if manager.bill.rental:
                        manager.park()
                return


def collect(manager: InstanceManager, halt: bool) -> None:
    """Leave nothing rented. A run that still trains is only copied, unless it is to `halt` or has no watchdog."""
    if manager.bill.rental is None:
        return
    instance, rental = manager.find(), manager.rental
    if instance is None:
        manager.close()
        if rental.only_copy:
            raise OvernightError(
                f"Instance {rental.instance} no longer exists, and what it had trained was not fetched.",
                "`overnight resume` continues from what is here.",
            )
        return
    lease_is_over = clock.now() >= rental.running_until - STOPPING_SECONDS
    unguarded = instance.frozen or (instance.running and lease_is_over)
    if not rental.only_copy or _Retrieval(manager, halt or unguarded).fetch(instance):
        manager.destroy()


class _Retrieval:
    def __init__(self, manager: InstanceManager, halt: bool) -> None:
        self._manager, self._run, self._halt = manager, manager.run, halt
        # Until it is known to be over, training must not be cut short by a fetch that fails.
        self._may_park = halt

    def fetch(self, instance: Instance) -> bool:
        """Fetch the run. Return whether the instance now holds nothing that is needed."""
        manager = self._manager
        for tries_left in reversed(range(_COPIES_TRIED)):
            try:
                return self._fetch(self._reach(instance))
            except OvernightError as error:
                failure = error
            if not (tries_left and isinstance(failure, Unreachable)):
                break
            with suppress(Unreachable):  # A lease that ended in the middle of the copy calls for a restart.
                instance = manager.look() or instance
        if self._may_park:
            manager.park()
        terms = manager.rental.terms
        remedy = "" if isinstance(failure, Unreachable) or not failure.remedy else f"{failure.remedy}\n"
        raise FetchFailed(
            failure.cause,
            f"{remedy}Instance {instance.id} was kept, since it holds the only copy. Stopped, it costs"
            f" {format_dollars(24 * terms.disk_hourly)}/day. `overnight fetch` tries again;"
            " `overnight stop` does too, and then offers to destroy it.",
        )

    def _fetch(self, workspace: Workspace) -> bool:
        manager, terms = self._manager, self._manager.rental.terms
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
            self._copy_checkpoints_within_cap(workspace)
        manager.save(rental=manager.rental.replace(only_copy=False))
        return True

    def _copy_checkpoints_within_cap(self, workspace: Workspace) -> None:
        """The model is fetched, so the reserves are free, and the watchdog may destroy the instance."""
        terms = self._manager.rental.terms
        try:
            uncovered = max(0.0, self._outbound(terms.run_bytes) - terms.outbound)
            self._manager.lease(workspace, uncovered, keep=False)
            self._copy(workspace, checkpoints=True)
        except OvernightError as error:
            self._manager.reporter.warn(
                f"The model was fetched, but not its checkpoints, so the run cannot be extended: {error.cause}"
            )

    def _outbound(self, more_bytes: int) -> float:
        rental = self._manager.rental
        return (rental.copied_bytes + more_bytes) * rental.terms.outbound_a_byte

    def _copy(self, workspace: Workspace, checkpoints: bool, reserve: float = 0.0) -> None:
        rental, terms = self._manager.rental, self._manager.rental.terms
        size = terms.run_bytes - terms.model_bytes if checkpoints else terms.model_bytes
        self._manager.commit(rental.replace(copied_bytes=rental.copied_bytes + size), "Another copy", reserve)
        workspace.fetch(self._run, self._manager.reporter, checkpoints)

    def _reach(self, instance: Instance) -> Workspace:
        manager = self._manager
        manager.record_state(instance)
        if restarted := instance.stopped:
            self._may_park = True
            instance = self._restart(instance)
        if not instance.running:
            raise OvernightError(f"Instance {instance.id} is {instance.actual_status}.")
        for _ in clock.polling(_CONNECTING_SECONDS, POLL_SECONDS):
            try:
                workspace, ran = manager.connect(instance)
                break
            except Unreachable as error:
                failure, instance = error, manager.look() or instance
                if instance.stopped:
                    raise
        else:
            raise failure
        if restarted:
            self._correct_running_time(ran)
            manager.lease(workspace, 0, keep=True)
        return workspace

    def _restart(self, instance: Instance) -> Instance:
        manager, stopped = self._manager, self._manager.rental
        seconds = stopped.terms.restart_seconds
        manager.commit(
            stopped.leased(clock.now(), seconds), f"Restarting instance {instance.id} to fetch the run"
        )
        (ledger.folder_of(stopped.label) / "known_hosts").unlink(missing_ok=True)  # It may make new keys.
        try:
            manager.client.set_state(instance.id, "running")
            with manager.reporter.task("Restarting"):
                for _ in clock.polling(_RESTARTING_SECONDS, POLL_SECONDS):
                    instance = manager.look() or instance
                    if instance.running:
                        return instance
                    manager.save(rental=stopped.leased(clock.now(), seconds))  # The wait is free.
        except KeyboardInterrupt:
            manager.park()  # Or it would start once its GPU is free, and use up the restart with no one there.
            raise
        raise OvernightError(f"Instance {instance.id} cannot restart while someone else has its GPU.")

    def _correct_running_time(self, ran: float | None) -> None:
        """Not knowing when it stopped, we have assumed that it ran to the end of its lease."""
        rental = self._manager.rental.stopped(clock.now())
        if ran is not None:
            counted = rental.boot_seconds + ran + STOPPING_SECONDS
            self._manager.save(rental=rental.replace(earlier_seconds=min(rental.earlier_seconds, counted)))
