"""TensorBoard's own reader and W&B's own client, which is offline and knows no server but a closed local port."""

import json
import os
import re
import shlex
import shutil
import struct
import sys
import threading
import time

import pytest
from support import Recorder, metrics, tiny_flags, tiny_settings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import overnight
from overnight import OvernightError, files
from overnight.cli import app
from overnight.config import load_settings
from overnight.launch.place import run_files
from overnight.launch.vast.secrets import wandb_environment
from overnight.run import Run
from overnight.training import loggers
from overnight.training.loggers.tensorboard import TensorBoard

KEY = "5ec2e7" * 6 + "5ec2"


@pytest.fixture(autouse=True)
def _private_wandb(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_MODE", "offline")


@pytest.fixture
def run(trained_run, tmp_path):
    return Run(shutil.copytree(trained_run, tmp_path / "my run"))


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == 0, done.output


def events(run):
    # Without purging, a step that was written twice would be read twice.
    return EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()


def wandb_records(path):
    """Read W&B's log, which is LevelDB's: blocks of 32 KiB, and records in pieces with headers of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        size, kind = struct.unpack_from("<HB", data, at + 4)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""
        if -at % 32768 < 7:
            at += -at % 32768


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_both_loggers_go_on_with_their_curves_from_an_earlier_checkpoint(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setattr(sys, "argv", ["overnight", "train", f"https://me:{KEY}@127.0.0.1:9/text.txt"])
    out, flags = tmp_path / "run", tiny_flags(training__checkpoint_every=8)
    command("train", corpus, "--steps", 12, "--out", out, "--log", "TensorBoard", "--log", "wandb", *flags)
    first = metrics(out)
    files.remove(out / "checkpoints" / "step-12")  # As if killed after the checkpoint of step 8.
    result = overnight.resume(out, steps=20, reporter=(said := Recorder()))
    rows, read = metrics(out), events(out)
    assert not [warning for warning in said.warnings if "logger" in warning]
    for tag, key in [("train/loss", "loss"), ("val/loss", "valid_loss"), ("perf/mfu", "mfu")]:
        having = [row for row in rows if key in row]
        assert [event.step for event in read.Scalars(tag)] == [row["step"] for row in having]
        assert [event.value for event in read.Scalars(tag)] == pytest.approx([row[key] for row in having])
    sample = read.Tensors("val/sample")[-1].tensor_proto.string_val[0].decode()
    assert sample.split() == rows[-1]["sample"].split()

    logs = sorted(out.glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in logs for record in wandb_records(path)]
    runs = {(each.run.run_id, each.run.project, each.run.resume) for each in records if each.HasField("run")}
    assert [run[1:] for run in runs] == [("overnight", True)]
    history = [each.history for each in records if each.HasField("history")]
    assert [each.step.num for each in history] == list(range(1, 21))
    assert [values(each.item)["train/loss"] for each in history] == [row["loss"] for row in first + rows[12:]]
    summary = values(item for each in records for item in each.summary.update)
    assert summary["final/val_loss"] == result.valid_loss
    assert {path.relative_to(out).as_posix() for path in logs} < set(run_files(Run(out)))
    assert not [path for path in out.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_finished_run_is_logged_and_an_extension_only_appends(run, monkeypatch):
    assert not (run.path / "tensorboard").exists()
    overnight.resume(run.path, log="tensorboard")
    tags = events(run.path).Tags()["scalars"]
    assert len(tags) == len(metrics(run.path)[-1].keys() - {"step", "sample"})
    assert {tag.partition("/")[0] for tag in tags} == {"train", "val", "perf"}
    (path,) = run.path.glob("tensorboard/events.*")
    before = path.read_bytes()
    path.write_bytes(before + b"half a record")
    with run.metrics_path.open("a") as file:
        file.write('[]\n{"step": "x"}\n{"step": 151, "seconds": 99, "loss": 1.5}\n{"step": 152, "sec')
    encoded, encode = [], TensorBoard._event_of
    monkeypatch.setattr(TensorBoard, "_event_of", lambda *given: encoded.append(given[1]) or encode(*given))
    logger = TensorBoard(run, time.time(), Recorder())
    assert [logger.advance(), logger.advance()] == [True, False]
    assert len(encoded) == 1 and path.read_bytes().startswith(before)
    assert [event.step for event in events(run.path).Scalars("train/loss")] == list(range(1, 152))


@pytest.mark.parametrize(("hangs", "words"), [(False, "RuntimeError: broken"), (True, "caught up")])
def test_a_logger_that_fails_or_hangs_costs_one_warning(run, monkeypatch, hangs, words):
    released = threading.Event()

    def advance(_):
        released.wait(600 if hangs else 0)
        raise RuntimeError("broken")

    with monkeypatch.context() as patch:
        patch.setattr(TensorBoard, "advance", advance)
        patch.setattr(loggers, "_SECONDS_TO_FINISH", 0.1 if hangs else 60)
        result = overnight.resume(run.path, steps=153, log="tensorboard", reporter=(said := Recorder()))
    released.set()
    (warning,) = [warning for warning in said.warnings if "logger" in warning]
    assert result.steps == 153 and words in warning
    command(*shlex.split(re.search(": overnight (.*)", warning)[1]))
    assert len(events(run.path).Scalars("train/loss")) == 153


@pytest.mark.parametrize(
    ("name", "module", "words"),
    [
        ("tensorboard", "tensorboard.compat.proto.event_pb2", r'pip install .*"tensorboard[<>]'),
        ("wandb", "wandb", r'pip install .*"wandb'),
        ("wandb", "no module", "wandb login"),
        ("mlflow", "no module", "'tensorboard' or 'wandb'"),
    ],
)
def test_what_is_missing_is_said_before_any_work(run, corpus, tmp_path, monkeypatch, name, module, words):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delenv("WANDB_MODE")
    with pytest.raises(OvernightError, match=words):
        overnight.train(corpus, steps=5, out=tmp_path / "new", settings=tiny_settings(), log=name)
    assert not (tmp_path / "new").exists()
    with pytest.raises(OvernightError, match=words):
        overnight.resume(run.path, steps=160, log=name)
    assert run.finished and not run.settings.training.loggers


def test_a_rented_machine_gets_the_key_only_with_consent(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    (tmp_path / "NETRC").write_text(f"machine 127.0.0.1:9\n  login user\n  password {KEY}\n")
    settings, user = load_settings(None, {"training.log": "wandb"}), Recorder()
    refused = wandb_environment(settings, user)
    assert KEY not in refused.values() and (refused["WANDB_MODE"], refused["WANDB_PROJECT"]) == (
        "offline",
        "mine",
    )
    user.confirm = lambda question: True
    assert wandb_environment(settings, user)["WANDB_API_KEY"] == KEY
    assert wandb_environment(load_settings(None, {"training.log": "none"}), user) == {}
