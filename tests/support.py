"""Helpers that tests in several folders share."""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from overnight.reporter import Reporter, Task

COMMAND = [sys.executable, "-m", "overnight"]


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
