"""Kill a run again and again, then check that it ends with the bits of one that was left alone.

A checkpoint is written at every second step, so many of the kills land in a save. Importing torch would take
most of the time, so the processes that get killed are forked from one that has, with torchrun's variables.
The last part, and the run that is left alone, are the plain command.
"""

import argparse
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from multiprocessing.context import ForkServerProcess
from pathlib import Path

from command import COMMAND, public_data, set_flags

import overnight
from overnight import cli
from overnight.run import Run

SETTINGS = {
    "model.layers": 2,
    "model.width": 32,
    "model.context": 32,
    "training.batch_tokens": 256,
    "training.dropout": 0.1,
    "training.device": "cpu",
    "training.compile": False,
    "training.checkpoint_every": 2,
    "training.valid_bytes": 2000,
}
STEPS_PER_KILL = 12


def last_step(run: Path) -> int:
    return max((row["step"] for row in Run(run).metrics()), default=0)


def be_a_rank(arguments: list[str], variables: dict[str, object], log: Path) -> None:
    os.environ.update({name: str(value) for name, value in variables.items()})
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv[1:] = arguments
    cli.main()


def start(arguments: list[str], ranks: int, log: Path) -> list[ForkServerProcess]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1], "WORLD_SIZE": ranks}
    log.write_text("")
    job = []
    for rank in range(ranks):
        variables = shared | {"RANK": rank, "LOCAL_RANK": rank} if ranks > 1 else {}
        job.append(ForkServerProcess(target=be_a_rank, args=(arguments, variables, log)))
        job[-1].start()
    return job


def kill_at_random(arguments: list[str], ranks: int, run: Path, moments: random.Random) -> bool:
    """Kill every process of a job, mostly in training and sometimes as it starts. Was it saving?"""
    reached, unfinished, log = last_step(run), set(run.rglob("*.partial")), run.with_suffix(".log")
    job = start(arguments, ranks, log)

    def wait(step: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while last_step(run) < step and time.monotonic() < deadline and all(p.is_alive() for p in job):
            time.sleep(0.02)

    try:
        if reached and moments.random() < 0.15:
            wait(reached + 1, moments.uniform(0, 1))
        else:
            wait(reached + moments.randint(1, 4), 120)
            if last_step(run) <= reached:
                sys.exit(f"The run did not go on:\n{log.read_text()}")
            wait(last_step(run) + 2, moments.uniform(0, 0.08))
        if not all(process.is_alive() for process in job) or "damaged" in log.read_text():
            sys.exit(f"The run ended before its kill, or found a damaged checkpoint:\n{log.read_text()}")
    finally:
        for process in job:
            process.kill()
        for process in job:
            process.join()
    return bool(set(run.rglob("*.partial")) - unfinished)


def soak(ranks: int, kills: int, seed: int) -> None:
    moments = random.Random(seed)
    train = ["train", str(public_data("shakespeare.txt")), "--tokenizer", "char"]
    train += ["--steps", str(STEPS_PER_KILL * (kills + 4)), *set_flags(SETTINGS)]
    with tempfile.TemporaryDirectory() as folder:
        calm, killed = Path(folder, "calm"), Path(folder, "killed")
        resume, in_a_save = ["resume", str(killed)], 0
        for number in range(kills):
            arguments = resume if number else [*train, "--out", str(killed)]
            in_a_save += kill_at_random(arguments, ranks, killed, moments)
            if Run.open(killed).model_path.exists():
                overnight.load(killed)
        for arguments in (resume, [*train, "--out", str(calm)]):
            done = subprocess.run([*COMMAND, *arguments, f"--procs={ranks}"], capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
        same_bits = Run(killed).model_path.read_bytes() == Run(calm).model_path.read_bytes()
        losses = [[(row["step"], row["loss"]) for row in Run(run).metrics()] for run in (killed, calm)]
    print(
        f"{ranks} ranks, {kills} kills, {in_a_save} of which left a save unfinished:"
        f" same bits {same_bits}, same metrics {losses[0] == losses[1]}",
        flush=True,
    )
    if not same_bits or losses[0] != losses[1]:
        sys.exit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # The bits depend on the threads, so every process has the same.
    multiprocessing.set_forkserver_preload(
        ["overnight.cli", "overnight.api.training", "overnight.pipeline", "torch._dynamo"]
    )
    for ranks in options.ranks:
        soak(ranks, options.kills, options.seed)
