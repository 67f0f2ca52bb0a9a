"""Real processes, over gloo on loopback."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from support import metrics, overnight_json, posix_only, running, tiny_flags, tiny_settings, wait_for
from support import overnight as command

import overnight
from overnight.run import Run

pytestmark = posix_only

ON_CPU = {"training__device": "cpu", "training__dropout": 0.1}


@contextmanager
def start(corpus, run, steps, *arguments, **changes):
    flags = ["--steps", steps, "--out", run, *arguments, *tiny_flags(**ON_CPU | changes)]
    with running("train", corpus, *flags) as process:
        wait_for(lambda: any(row["step"] > 10 for row in Run(run).metrics()), process)
        yield process


def alone(corpus, out, steps, **changes):
    return overnight.train(corpus, steps=steps, out=out, settings=tiny_settings(**ON_CPU | changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"training__micro_batch": 2},
        {"recipe": "classic", "training__parallel": "fsdp", "training__micro_batch": 1},
    ],
    ids=["ddp", "fsdp"],
)
def test_three_ranks_with_an_uneven_batch_match_one(corpus, tmp_path, changes):
    one = alone(corpus, tmp_path / "one", 20, **changes)
    flags = tiny_flags(**ON_CPU | changes)
    three = overnight_json("train", corpus, "--steps", 20, "--out", tmp_path / "three", "--procs", 3, *flags)
    assert (three["ranks"], three["tokens"], three["valid_bytes"]) == (3, one.tokens, one.valid_bytes)
    assert three["valid_loss"] == pytest.approx(one.valid_loss, abs=1e-3)
    for ours, theirs in zip(metrics(one.run), metrics(three["run"]), strict=True):
        assert theirs["loss"] == pytest.approx(ours["loss"], abs=1e-3)
        assert theirs.get("grad_norm", 0) == pytest.approx(ours.get("grad_norm", 0), rel=1e-2)


def test_a_signal_saves_all_ranks_and_the_run_goes_on_under_fsdp_and_alone(corpus, tmp_path):
    expected, run = alone(corpus, tmp_path / "one", 120, recipe="classic"), tmp_path / "run"
    with start(corpus, run, 120, "--procs", 2, recipe="classic") as process:
        process.send_signal(signal.SIGHUP)
        _, said = process.communicate(timeout=120)
    assert process.returncode == 129 and said.count("Saved at step") == 1 and "Traceback" not in said
    result = overnight_json("resume", run, "--procs", 2, "--set", "training.parallel=fsdp")
    assert result["valid_loss"] == pytest.approx(expected.valid_loss, abs=0.01)
    assert [row["step"] for row in metrics(run)] == list(range(1, 121))
    extended = [overnight.resume(each, steps=130).valid_loss for each in (run, expected.run)]
    assert extended[0] == pytest.approx(extended[1], abs=0.01)


def test_a_rank_that_dies_ends_the_job_and_resuming_changes_no_bit(corpus, tmp_path):
    flags = tiny_flags(**ON_CPU, training__checkpoint_every=4)
    overnight_json("train", corpus, "--steps", 100, "--out", tmp_path / "calm", "--procs", 2, *flags)
    with start(corpus, tmp_path / "run", 100, "--procs", 2, training__checkpoint_every=4) as process:
        workers = psutil.Process(process.pid).children()
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
        _, said = process.communicate(timeout=120)
    assert process.returncode == 2 and "Rank 1 was killed by SIGKILL" in said
    overnight_json("resume", tmp_path / "run", "--procs", 2)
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
