"""The processes of one job, as torchrun started them. A lone process is a job of one, and needs no torch."""

import atexit
import functools
import os
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from overnight.errors import JobFailed, OvernightError

if TYPE_CHECKING:
    from torch import Tensor

Value = TypeVar("Value")


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


class Ranks:
    def __init__(self, rank: int = 0, world_size: int = 1, local_rank: int = 0) -> None:
        self.rank, self.world_size, self.local_rank = rank, world_size, local_rank
        self.launcher = os.getppid() if under_torchrun() else None
        if world_size > 1:
            import torch
            import torch.distributed as dist

            nccl = torch.cuda.is_available() and dist.is_nccl_available()
            dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
            atexit.register(dist.destroy_process_group)
            # Preparing can take hours. A peer that dies is still noticed at once, by its closed socket.
            self._patient = dist.new_group(backend="gloo", timeout=timedelta(days=7))

    @staticmethod
    @functools.cache
    def current() -> "Ranks":
        if not under_torchrun():
            return Ranks()
        return Ranks(*(int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))

    @property
    def is_main(self) -> bool:
        """The main rank prepares, writes and speaks."""
        return self.rank == 0

    def broadcast_from_main(self, work: Callable[..., Value], *arguments: Any) -> Value:
        """Do the work on the main rank alone, and give every rank its result. If it fails, they all do."""
        if self.world_size == 1:
            return work(*arguments)
        import torch.distributed as dist

        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work(*arguments)]
            except (OvernightError, OSError) as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, src=0, group=self._patient)
        if isinstance(outcome[0], OvernightError | OSError):
            raise outcome[0] if self.is_main else JobFailed(2)
        return outcome[0]

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the highest of each value over the ranks. It travels by CPU, so it never waits for a GPU."""
        if self.world_size == 1:
            return list(values)
        import torch
        import torch.distributed as dist

        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self._patient)
        return tensor.tolist()

    def all_reduce_sum(self, tensor: "Tensor") -> "Tensor":
        if self.world_size > 1:
            import torch.distributed as dist

            dist.all_reduce(tensor)
        return tensor

    def all_gather(self, own: Value) -> list[Value]:
        """Return each rank's object, in the ranks' order."""
        gathered = [own] * self.world_size
        if self.world_size > 1:
            import torch.distributed as dist

            dist.all_gather_object(gathered, own, self._patient)
        return gathered

    def all_gather_shares(self, own: "Tensor", rows: int) -> "Tensor":
        """Return all the rows, of which each rank has computed its `share`."""
        if self.world_size == 1:
            return own
        import torch

        parts = self._all_gather_padded(own, rows)
        return torch.cat([part[: len(self.share(rows, rank))] for rank, part in enumerate(parts)])

    def full_tensor(self, tensor: "Tensor") -> "Tensor":
        """Return the whole of a tensor that FSDP has sharded, and any other tensor as it is."""
        import torch

        from overnight.models.weights import local_shard

        if (own := local_shard(tensor)) is tensor:
            return tensor
        # DTensor's own method takes a coalesced collective, at whose end gloo's threads race and can corrupt the heap.
        return torch.cat(self._all_gather_padded(own.detach(), len(tensor)))[: len(tensor)]

    def _all_gather_padded(self, own: "Tensor", rows: int) -> list["Tensor"]:
        import torch
        import torch.distributed as dist

        padded = own.new_zeros(-(-rows // self.world_size), *own.shape[1:])
        padded[: len(own)] = own
        parts = [torch.empty_like(padded) for _ in range(self.world_size)]
        dist.all_gather(parts, padded)
        return parts

    def share(self, rows: int, rank: int | None = None) -> range:
        """Return this or another rank's rows. Shares differ by one where the rows do not divide evenly."""
        rank = self.rank if rank is None else rank
        return range(rows * rank // self.world_size, rows * (rank + 1) // self.world_size)
