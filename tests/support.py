"""Helpers that tests in several folders share."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from overnight.reporter import Reporter, Task

COMMAND = [sys.executable, "-m", "overnight"]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, terminals or files")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def overnight(*arguments, status=0, env=None, **options):
    """Run the real command, and check its exit status."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=300,
        **options,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def running(*arguments, **options):
    """The real command in the background. Whatever is left of it is killed on the way out."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"} | options
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def overnight_json(*arguments, **options):
    return json.loads(overnight(*arguments, "--json", **options).stdout)


def public_data(name):
    if "OVERNIGHT_TEST_DATA" not in os.environ:
        pytest.skip("OVERNIGHT_TEST_DATA is not set")
    return Path(os.environ["OVERNIGHT_TEST_DATA"], name)


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def stories(count, seed=0):
    """Different short documents from a tiny grammar, which a tiny model learns in a few steps."""
    choose = random.Random(seed).choice
    who = ["The miller", "A fox", "The old queen", "Zoë", "Her brother", "A tired pilot", "The cook"]
    did = ["found", "painted", "carried", "sold", "forgot", "mended", "counted", "borrowed"]
    what = ["a lantern", "the red boat", "12 apples", "the map", "a café table", "seven keys"]
    where = ["by the river", "at noon", "in the tower", "before winter", "under the bridge"]
    return [
        " ".join(f"{choose(who)} {choose(did)} {choose(what)} {choose(where)}." for _ in range(8))
        for _ in range(count)
    ]


def write_jsonl(path, documents):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents), encoding="utf-8")
    return path


class Recorder(Reporter):
    """Keeps what the user would have been told."""

    def __init__(self):
        self.infos, self.warnings, self.tasks = [], [], []

    def info(self, message):
        self.infos.append(message)

    def warn(self, message):
        self.warnings.append(message)

    @contextmanager
    def task(self, description, total=None, unit="count"):
        self.tasks.append(description)
        yield Task()


TINY = {
    "data.vocab_size": 300,
    "model.layers": 2,
    "model.width": 32,
    "model.heads": 2,
    "model.context": 32,
    "training.batch_tokens": 256,
    "training.compile": False,
    "training.precision": "fp32",
    "training.sample_tokens": 12,  # Whole samples would take more than half of a tiny run.
    "training.valid_bytes": 2000,
}


def tiny_flags(**changes):
    """`--set` flags for a model whose step takes a few milliseconds. `a__b=1` sets `a.b`."""
    return [flag for key, value in tiny_settings(**changes).items() for flag in ("--set", f"{key}={value}")]


def tiny_settings(**changes):
    settings = TINY | {key.replace("__", "."): value for key, value in changes.items()}
    return {key: value for key, value in settings.items() if value is not None}


def metrics(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def wait_for(condition, process=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None or condition(), "the process ended first"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
