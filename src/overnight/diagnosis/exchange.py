"""Check that the devices can train together. As a program, this file is one of the ranks."""

import os
import subprocess
import sys

import psutil
import torch

from overnight.diagnosis.results import Check
from overnight.diagnosis.synthetic import build_trainer, plan_config, random_batch
from overnight.models.device import Device
from overnight.planning.layout import Layout
from overnight.training.dataloader import Batch
from overnight.training.ranks import Ranks

_SECONDS = 180
_STEPS = 3
_SETTINGS = {"model": {"layers": 2, "width": 128, "context": 64}, "training.batch_tokens": 4096}


def check_exchange(device: Device, count: int) -> Check:
    """A broken NCCL hangs more often than it fails, so the ranks are processes that can be killed."""
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={count}",
    ]
    command = [sys.executable, "-P", *torchrun, "-m", __name__, device.kind, device.precision]
    environment = os.environ | {"PYTHONSAFEPATH": "1"}
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=environment,
    ) as job:
        try:
            said = job.communicate(timeout=_SECONDS)[1]
        except subprocess.TimeoutExpired:
            for process in *psutil.Process(job.pid).children(recursive=True), job:
                process.kill()
            said = f"Error: the ranks had not finished after {_SECONDS} s"
    detail = f"{count} ranks took {_STEPS} steps on different text, and kept equal weights"
    if job.returncode:
        detail = next((line.strip() for line in said.splitlines() if "Error: " in line), "a rank failed")
    remedy = "Try NCCL_P2P_DISABLE=1, in a container a larger --shm-size, or train with --procs 1."
    return Check("exchange", not job.returncode, detail, remedy)


def _train_together(kind: str, precision: str) -> None:
    ranks = Ranks.current()
    device = Device.find(kind, precision, ranks.local_rank, alone=False)
    config = plan_config(_SETTINGS, 512, compiled=False)
    trainer = build_trainer(config, Layout(config.batch_rows, False, False), device, ranks)
    whole = random_batch(config, device.where)
    own = slice(ranks.rank, None, ranks.world_size)
    batch = Batch(whole.inputs[own], whole.targets[own])
    for _ in range(_STEPS):
        trainer.train_step(batch, 1.0, 0.5)
    weights = torch.cat([weight.detach().flatten() for weight in trainer.parameters])
    if not (ranks.all_gather_shares(weights[None], ranks.world_size) == weights).all():
        raise ArithmeticError("the ranks' weights differ")


if __name__ == "__main__":
    _train_together(*sys.argv[1:])
