"""Real processes, over gloo on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest
from ranks_support import on_ranks, python_on_ranks
from support import metrics, posix_only, program, running, tiny_flags, tiny_settings, wait_for
from support import overnight as command

import overnight
from overnight.run import Run

pytestmark = [posix_only, pytest.mark.slow]

ON_CPU = {"training__device": "cpu", "training__dropout": 0.1}


@contextmanager
def start(corpus, run, steps, *arguments, **changes):
    flags = ["--steps", steps, "--out", run, *arguments, *tiny_flags(**ON_CPU | changes)]
    # The tests themselves may be running under nohup.
    hear_hang_ups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with running("train", corpus, *flags, preexec_fn=hear_hang_ups) as process:
        wait_for(lambda: any(row["step"] > 10 for row in Run(run).metrics()), process)
        yield process


def alone(corpus, out, steps, **changes):
    return overnight.train(corpus, steps=steps, out=out, settings=tiny_settings(**ON_CPU | changes))


def test_the_step_on_two_ranks():
    program("g++")
    assert python_on_ranks(2, Path(__file__).with_name("on_two_ranks.py")).count("all checks passed") == 2


def test_three_ranks_with_an_uneven_batch_match_one(corpus, tmp_path):
    engines = {
        "ddp": {"training__micro_batch": 2},
        "fsdp": {"recipe": "classic", "training__parallel": "fsdp", "training__micro_batch": 1},
        "ddp after bigrams": {"training__bigram_tokens": 5000, "training__softmax_samples": 64},
        "fsdp after bigrams": {
            "training__optimizer": "adamw",
            "training__parallel": "fsdp",
            "training__bigram_tokens": 5000,
            "training__softmax_samples": 64,
        },
    }
    commands = [
        ["train", corpus, "--steps", 12, "--out", tmp_path / name, *tiny_flags(**ON_CPU | changes)]
        for name, changes in engines.items()
    ]
    said = on_ranks(3, *commands)
    assert said.count("FSDP2") == 2 and "Warning" not in said
    for name, changes in engines.items():
        one, three = alone(corpus, tmp_path / f"{name} alone", 12, **changes), Run(tmp_path / name).result
        assert (three.ranks, three.tokens, three.valid_bytes) == (3, one.tokens, one.valid_bytes)
        assert three.valid_loss == pytest.approx(one.valid_loss, abs=1e-3), name
        for ours, theirs in zip(metrics(one.run), metrics(three.run), strict=True):
            assert theirs["loss"] == pytest.approx(ours["loss"], abs=1e-3), name
            assert theirs.get("grad_norm", 0) == pytest.approx(ours.get("grad_norm", 0), rel=1e-2), name


def test_a_signal_saves_all_ranks_and_the_run_goes_on_under_fsdp_and_alone(corpus, tmp_path):
    expected, run = alone(corpus, tmp_path / "one", 100, recipe="classic"), tmp_path / "run"
    with start(corpus, run, 100, "--procs", 2, recipe="classic") as process:
        process.send_signal(signal.SIGHUP)
        _, said = process.communicate(timeout=120)
    assert process.returncode == 129 and said.count("Saved at step") == 1 and "Traceback" not in said
    result = overnight.resume(run, procs=2, settings={"training.parallel": "fsdp"})
    assert result.ranks == 2 and result.valid_loss == pytest.approx(expected.valid_loss, abs=0.01)
    assert [row["step"] for row in metrics(run)] == list(range(1, 101))
    extended = [overnight.resume(each, steps=110).valid_loss for each in (run, expected.run)]
    assert extended[0] == pytest.approx(extended[1], abs=0.01)


def test_a_rank_that_dies_ends_the_job_and_resuming_changes_no_bit(corpus, tmp_path):
    with start(corpus, tmp_path / "run", 100, "--procs", 2, training__checkpoint_every=4) as process:
        workers = psutil.Process(process.pid).children()
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
        _, said = process.communicate(timeout=120)
    assert process.returncode == 2 and "Rank 1 was killed by SIGKILL" in said
    calm = ["train", corpus, "--steps", 100, "--out", tmp_path / "calm", *tiny_flags(**ON_CPU)]
    assert "Resuming from step-" in on_ranks(2, ["resume", tmp_path / "run"], calm)
    assert (tmp_path / "run/model.safetensors").read_bytes() == (
        tmp_path / "calm/model.safetensors"
    ).read_bytes()


def test_two_torchrun_nodes_share_a_time_budget_and_a_batch_of_one_row(corpus, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    train = ["train", corpus, "--time", "1h", "--out", tmp_path / "run", "--json"]
    train += tiny_flags(**ON_CPU, training__batch_tokens=32)
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--master-port={port}", f"--node-rank={node}", "-m", "overnight", *train]
        )
        for node in (0, 1)
    ]
    try:
        wait_for(lambda: any(row["step"] >= 60 for row in Run(tmp_path / "run").metrics()), nodes[0])
        nodes[1].send_signal(signal.SIGTERM)
        for node in nodes:
            node.wait(120)
    finally:
        for node in nodes:
            node.terminate()
    rows = metrics(tmp_path / "run")
    state = json.loads((tmp_path / f"run/checkpoints/step-{len(rows)}/state.json").read_text())
    assert 0 < state["position"]["progress"] < 0.1
    assert rows[-1]["loss"] < rows[0]["loss"] - 1


def test_bad_input_found_by_the_first_rank_is_said_once(tmp_path):
    (tmp_path / "short.txt").write_text("Only a few words stand in this file.")
    done = command("train", "short.txt", "--steps", 5, "--procs", 2, "--out", "run", status=2, cwd=tmp_path)
    assert done.stderr.count("too little text") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["short.txt"]


# The handler stands for closing NCCL, which would never return.
FAILING_RANK = """
import atexit, overnight
from overnight.cli import main
def fail(*_, **__):
    raise {}("its own error")
overnight.resume = fail
atexit.register(print, "waiting for the others", flush=True)
main()
"""


@pytest.mark.parametrize(("error", "status"), [("overnight.OvernightError", 2), ("RuntimeError", 1)])
def test_a_rank_that_fails_does_not_wait_to_close_its_connections(error, status):
    done = subprocess.run(
        [sys.executable, "-c", FAILING_RANK.format(error), "resume", "run"],
        env=os.environ | {"RANK": "0", "WORLD_SIZE": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (status, "") and "its own error" in done.stderr
