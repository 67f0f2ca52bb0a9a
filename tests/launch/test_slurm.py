import os
import re
import shutil
import subprocess
import time
from functools import partial
from unittest.mock import Mock

import pytest
import support
from gpu_support import V100, driver_lists
from slurm_cluster import cluster, slurm
from support import Recorder, metrics, overnight_json, posix_only, wait_for
from support import overnight as command

import overnight
from overnight import OvernightError
from overnight.launch import STARTED_VARIABLE
from overnight.run import Run

pytestmark = pytest.mark.slow

AWKWARD = """a "run's" $(touch hacked) `touch hacked` %j \\ #1"""
# The cluster has no GPUs.
tiny_settings = partial(support.tiny_settings, training__device="cpu")
tiny_flags = partial(support.tiny_flags, training__device="cpu")


@pytest.fixture(scope="module")
def _cluster():
    with cluster():
        yield


@pytest.fixture
def queue(_cluster):
    yield
    slurm("scancel", "--user=root")


def job_of(status):
    return status.place.split()[-1]


def log(run):
    return (run / "job.log").read_text()


def wait_for_state(run, state):
    deadline = time.monotonic() + 120
    while (now := overnight.status(run)).state != state:
        assert now.active and time.monotonic() < deadline, now
        time.sleep(0.2)
    return now


def wait_for_steps(run):
    deadline = time.monotonic() + 120
    while not (now := overnight.status(run)).steps:
        assert now.active and time.monotonic() < deadline, now
        time.sleep(0.1)


def skip_requeue_delay(job):
    wait_for(lambda: slurm("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "PENDING")
    time.sleep(1.1)  # slurmd refuses a credential from the second in which it revoked the last.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")


def preview(corpus, out, procs=None, **changes):
    settings = support.tiny_settings(**changes)
    return overnight.train(
        corpus, steps=10, out=out, settings=settings, procs=procs, on="slurm", dry_run=True
    )


def test_a_job_requeues_itself_and_ends_with_the_bits_of_a_run_left_alone(
    queue, corpus, trained_run, tmp_path
):
    # Saving so often keeps the run going for long enough to be interrupted.
    run, settings = tmp_path / AWKWARD, tiny_settings(slurm__time="10m", training__checkpoint_every=3)
    job = job_of(overnight.train(corpus, steps=150, out=run, settings=settings, on="slurm"))
    assert "TimeLimit=00:10:00" in slurm("scontrol", "show", "job", job)
    wait_for_steps(run)
    slurm("scancel", "--batch", "--signal=USR1", job)  # What Slurm sends ahead of the time limit.
    skip_requeue_delay(job)
    reporter = Recorder()
    end = overnight.status(run, follow=True, reporter=reporter)

    assert (end.state, end.steps, job_of(end)) == ("finished", 150, job)
    assert any(line.startswith("Running") for line in reporter.infos)
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert f"Resuming from step-{re.search(r'Saved at step (.+?)[.]', log(run))[1]}." in log(run)
    assert [row["step"] for row in metrics(run)] == list(range(1, 151))
    assert Run(run).model_path.read_bytes() == Run(trained_run).model_path.read_bytes()
    assert not list(tmp_path.rglob("hacked"))
    assert overnight.resume(run).steps == 150
    assert slurm("squeue", "--noheader") == ""


def test_preemption_saves_and_the_queue_is_not_charged(queue, corpus, tmp_path):
    run = tmp_path / "run"
    flags = ["--time", "1h", "--out", run, "--on", "slurm", *tiny_flags()]
    long_ago = {STARTED_VARIABLE: str(time.time() - 1800)}
    job = overnight_json("train", corpus, *flags, env=long_ago)["place"].split()[-1]
    wait_for_steps(run)
    assert metrics(run)[0]["seconds"] < 300
    with pytest.raises(OvernightError, match="already running"):
        overnight.resume(run)
    copy = shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "checkpoints"))
    assert overnight.stop(copy).state == "stopped"
    assert overnight.status(run).state == "running"

    slurm("scontrol", "requeue", job)  # As preemption does.
    wait_for_state(run, "queued")
    assert log(run).count("Saved at step") == 1
    stopped = overnight.stop(run)
    assert stopped.state == "stopped"
    assert (run / "checkpoints" / f"step-{stopped.steps}").is_dir()
    assert slurm("squeue", "--noheader") == ""


def test_two_nodes_train_as_one_job_and_save_together(queue, corpus, tmp_path):
    run = tmp_path / "run"
    overnight.train(corpus, steps=100_000, out=run, settings=tiny_settings(slurm__nodes=2), on="slurm")
    wait_for_steps(run)
    stopped = overnight.stop(run)
    assert "Device    2 x " in log(run)
    assert stopped.state == "stopped"
    assert (run / "checkpoints" / f"step-{stopped.steps}").is_dir()


def test_two_nodes_preempted_with_a_grace_time_go_back_to_the_queue(queue, corpus, tmp_path, monkeypatch):
    run, torchrun = tmp_path / "run", tmp_path / "python"
    # The real one also exits with 1 once its workers have saved.
    torchrun.write_text("#!/bin/sh\ntrap 'exit 1' TERM; touch node-$SLURM_NODEID; sleep 600 & wait\n")
    torchrun.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(torchrun))
    overnight.train(corpus, steps=5, out=run, settings=tiny_settings(slurm__nodes=2), on="slurm")
    wait_for(lambda: len(list(run.glob("node-*"))) == 2)
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "-o/dev/null", "--wrap=sleep 600")
    wait_for_state(run, "queued")
    assert overnight.stop(run).state == "stopped"


def test_a_queued_run_is_stopped_submitted_again_and_brought_here(queue, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "absent")  # As a user's shell profile may.
    run, settings = tmp_path / "run", tiny_settings(slurm__partition="closed")
    first = overnight.train(corpus, steps=5, out=run, settings=settings, on="slurm")
    assert first.state == "queued" and "PENDING" in first.note
    assert overnight.stop(run).state == "stopped"
    before = Run(run).settings
    with pytest.raises(OvernightError, match="invalid partition"):
        overnight.resume(run, steps=8, settings={"slurm.partition": "absent"})
    assert Run(run).settings == before
    second = overnight.resume(run, steps=8, settings={"slurm.time": "1:30:00"})
    assert second.state == "queued" and job_of(second) != job_of(first)
    assert "TimeLimit=01:30:00" in slurm("scontrol", "show", "job", job_of(second))
    with pytest.raises(OvernightError, match="already queued"):
        overnight.resume(run, on="here")
    overnight.stop(run)
    assert overnight.resume(run, on="here").steps == 8
    assert overnight.status(run).place == "here"


def test_a_failed_job_is_not_requeued_and_shows_its_error(queue, corpus, tmp_path):
    run = tmp_path / "run"
    text = shutil.copy(corpus, tmp_path / "text.jsonl")
    overnight.train(text, steps=5, out=run, settings=tiny_settings(), on="slurm")
    text.unlink()
    wait_for_state(run, "failed")
    assert "text.jsonl does not exist" in command("status", run, "--follow", status=1).stdout
    assert slurm("squeue", "--noheader") == ""


def test_a_gpu_that_torch_cannot_use_is_shown_past_torchruns_report(queue, corpus, tmp_path, monkeypatch):
    driver_lists(monkeypatch, tmp_path, V100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")  # As Slurm would set it.
    run = tmp_path / "run"
    settings = support.tiny_settings(slurm__nodes=2, slurm__gpus=0)
    overnight.train(corpus, steps=5, out=run, settings=settings, on="slurm")
    shown = wait_for_state(run, "failed").log
    assert "cannot use this machine's Tesla V100" in shown and "pip install" in shown
    assert shown.endswith("training.device=cpu."), log(run)


@pytest.mark.parametrize("heading", ["", "CLUSTER: far\\n"])
def test_a_job_on_another_cluster_is_found_and_stopped(queue, corpus, tmp_path, monkeypatch, heading):
    """Two clusters need a database, so wrappers make the real one answer only to --clusters=far."""
    scripts = {"sbatch": f'echo "$({shutil.which("sbatch")} $(echo "$@" | sed s/--clusters=far//));far"'}
    for name, printed in (("squeue", heading), ("scancel", "")):
        scripts[name] = (
            'case "$*" in *--clusters=far*) ;; *) echo Invalid job id specified >&2; exit 1;; esac\n'
            f'printf "{printed}"; exec {shutil.which(name)} $(echo "$@" | sed s/--clusters=far//)'
        )
    scripts["sbatch"] = f"sed -i /--clusters/d job.sbatch; {scripts['sbatch']}"
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        settings = tiny_settings(slurm__partition="closed", slurm__options="--clusters=far")
        queued = overnight.train(corpus, steps=5, out=tmp_path / "run", settings=settings, on="slurm")
        assert queued.state == "queued" and queued.place.endswith("on far")
        assert overnight.stop(tmp_path / "run").state == "stopped"
    assert slurm("squeue", "--noheader") == ""


def test_a_job_that_never_gets_to_save_gives_up(queue, corpus, tmp_path):
    run = tmp_path / "run"
    job = job_of(overnight.train(corpus, steps=5, out=run, settings=tiny_settings(), on="slurm"))
    (run / "typer.py").write_text("raise SystemExit(1)")  # A stranger's run may hold anything.
    (run / ".idle-jobs").write_text("\n\n")
    wait_for((run / ".lock").exists)
    slurm("scancel", "--batch", "--signal=USR1", job)
    assert "longer slurm.time" in wait_for_state(run, "failed").log


def test_a_refused_job_leaves_no_folder(queue, corpus, tmp_path):
    settings = tiny_settings(slurm__partition="absent")
    with pytest.raises(OvernightError, match="invalid partition"):
        overnight.train(corpus, steps=5, out=tmp_path / "run", settings=settings, on="slurm")
    assert not (tmp_path / "run").exists()


@posix_only
def test_a_dry_run_prints_the_script_and_makes_nothing(corpus, tmp_path):
    wanted = {"nodes": 2, "gpus": 4, "partition": "gpu", "account": "lab", "time": "1-01:30:00"}
    flags = support.tiny_flags(
        **{f"slurm__{key}": value for key, value in wanted.items()}, slurm__options="--qos=low"
    )
    script = command("train", corpus, "--time=30h", "--on=Slurm", "--dry-run", *flags, cwd=tmp_path).stdout
    assert set(re.findall(r"^#SBATCH (.+)", script, re.MULTILINE)) >= {
        "--nodes=2",
        "--gpus-per-node=4",
        "--cpus-per-task=16",
        "--partition=gpu",
        "--account=lab",
        "--time=25:30:00",
        "--signal=B:USR1@180",
        "--qos=low",
    }
    assert "--nnodes=2 --nproc-per-node=4" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"slurm__partition": "a\nrm -rf x"}, "slurm.partition cannot be"),
        ({"slurm__account": "a b"}, "slurm.account cannot be"),
        ({"slurm__time": "90"}, "not a duration"),
        ({"slurm__time": "1:30"}, "not a duration"),
        ({"slurm__time": "5m", "slurm__save_ahead": "5m"}, "leaves none"),
        ({"slurm__options": "--mem 4G"}, "--name=value"),
        ({"slurm__options": "--output=x"}, "settles that itself"),
        ({"slurm__gpus": 2, "training__device": "cpu"}, "slurm.gpus=0"),
        ({"procs": 0}, "--procs cannot be 0"),
    ],
)
def test_bad_settings_are_refused(corpus, tmp_path, changes, cause):
    with pytest.raises(OvernightError, match=cause):
        preview(corpus, tmp_path / "run", **changes)


@pytest.mark.parametrize(
    ("changes", "asked"),
    [
        ({}, "--gpus-per-node=1 --mem=16G"),
        ({"procs": 2}, "--gpus-per-node=2 --mem=32G"),
        ({"slurm__options": "--qos=low --gres=tmp:9G"}, "--gpus-per-node=1 --mem=16G --gres=tmp:9G"),
        ({"slurm__options": "--gres=gpu:a100:1"}, "--mem=16G --gres=gpu:a100:1"),
        ({"slurm__options": "--gpus=1 --mem-per-cpu=3G"}, "--gpus=1 --mem-per-cpu=3G"),
        ({"slurm__options": "--mem=64G"}, "--gpus-per-node=1 --mem=64G"),
        ({"training__device": "cpu"}, "--mem=8G"),
        ({"slurm__gpus": 0}, "--mem=8G"),
        ({"model__layers": 24, "model__width": 2048}, "--gpus-per-node=1 --mem=38G"),
    ],
)
def test_a_job_asks_for_a_gpu_and_for_memory_unless_the_user_has(corpus, tmp_path, changes, asked):
    script = preview(corpus, tmp_path / "run", **changes)
    assert re.findall(r"(?m)^#SBATCH (--(?:gpus|gres|mem)\S+)", script) == asked.split()


def test_memory_is_reserved_and_small_nodes_give_all_that_they_have(queue, corpus, tmp_path):
    for width, memory in [(32, "8G"), (8192, "0")]:
        run, settings = tmp_path / memory, tiny_settings(slurm__partition="closed", model__width=width)
        job = job_of(overnight.train(corpus, steps=5, out=run, settings=settings, on="slurm"))
        assert f"MinMemoryNode={memory} " in slurm("scontrol", "show", "job", job)
        assert f"--mem={memory}\n" in (run / "job.sbatch").read_text()


@pytest.mark.parametrize(("torch", "cause"), [("2.13.0+cpu", "without CUDA"), ("2.13.0", "has GPUs")])
def test_a_job_that_cannot_have_its_gpu_is_refused(queue, corpus, tmp_path, monkeypatch, torch, cause):
    monkeypatch.setattr("overnight.launch.slurm.metadata", Mock(version=lambda _: torch))
    with pytest.raises(OvernightError, match=f"(?s){cause}.*training.device=cpu"):
        overnight.train(corpus, steps=5, out=tmp_path / "run", settings=support.tiny_settings(), on="slurm")
    assert not (tmp_path / "run").exists()


def test_without_slurm_the_remedy_is_named(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OvernightError, match="login node"):
        overnight.train(corpus, steps=5, out=tmp_path / "run", settings=tiny_settings(), on="slurm")
    assert not (tmp_path / "run").exists()


def test_a_sweep_is_one_job(queue, corpus, tmp_path):
    queued = overnight.sweep(
        corpus, vary={"steps": [2, 3]}, out=tmp_path, settings=tiny_settings(), procs=1, on="slurm"
    )
    assert queued.active
    assert wait_for_state(tmp_path, "finished").steps == 5
    assert [len(row.scores) for row in overnight.sweep(out=tmp_path).results] == [1, 1]
