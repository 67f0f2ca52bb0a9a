"""Kill a run again and again, then check that it ends with the bits of one that was left alone.

A checkpoint is written at every second step, so many of the kills land in a save.
"""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from command import COMMAND, public_data, set_flags

import overnight
from overnight.run import Run

SETTINGS = {
    "model.layers": 2,
    "model.width": 64,
    "model.context": 32,
    "training.batch_tokens": 256,
    "training.dropout": 0.1,
    "training.checkpoint_every": 2,
    "training.valid_bytes": 8000,
}
STEPS_A_KILL = 25


def last_step(run: Path) -> int:
    return max((row["step"] for row in Run(run).metrics()), default=0)


def kill_at_random(command: list[str], run: Path, moments: random.Random) -> bool:
    """Kill every process of the job, mostly in training and sometimes as it starts. Was it saving?"""
    reached = last_step(run)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        if reached and moments.random() < 0.15:
            time.sleep(moments.uniform(0, 3))
        else:
            while last_step(run) <= reached and process.poll() is None:
                time.sleep(0.02)
            time.sleep(moments.uniform(0, 0.15))
        if process.poll() is not None:
            raise SystemExit(f"The run ended before its kill:\n{process.stderr.read()}")
        job = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for member in job:
            member.kill()
    return any(run.rglob("*.partial"))


def soak(ranks: int, kills: int, seed: int) -> None:
    moments, procs = random.Random(seed), ["--procs", str(ranks)]
    train = [*COMMAND, "train", str(public_data("shakespeare.txt")), "--tokenizer", "char", *procs]
    train += ["--steps", str(STEPS_A_KILL * (kills + 4)), *set_flags(SETTINGS)]
    with tempfile.TemporaryDirectory() as folder:
        calm, killed = Path(folder, "calm"), Path(folder, "killed")
        resume = [*COMMAND, "resume", str(killed), *procs]
        in_a_save = 0
        for number in range(kills):
            in_a_save += kill_at_random(resume if number else [*train, "--out", str(killed)], killed, moments)
            if Run.open(killed).model_path.exists():
                overnight.load(killed)
        subprocess.run(resume, check=True, capture_output=True)
        subprocess.run([*train, "--out", str(calm)], check=True, capture_output=True)
        same_bits = Run(killed).model_path.read_bytes() == Run(calm).model_path.read_bytes()
        losses = [[(row["step"], row["loss"]) for row in Run(run).metrics()] for run in (killed, calm)]
    print(
        f"{ranks} ranks, {kills} kills, {in_a_save} of which left a save unfinished:"
        f" same bits {same_bits}, same metrics {losses[0] == losses[1]}"
    )
    if not same_bits or losses[0] != losses[1]:
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for ranks in arguments.ranks:
        soak(ranks, arguments.kills, arguments.seed)
