"""Run the real command, as a user would."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

COMMAND = [sys.executable, "-m", "overnight"]
COMMON_SETTINGS: dict[str, Any] = {}


def public_data(name: str) -> Path:
    if "OVERNIGHT_TEST_DATA" not in os.environ:
        sys.exit("Set OVERNIGHT_TEST_DATA to the folder of public data files.")
    return Path(os.environ["OVERNIGHT_TEST_DATA"], name)


def set_flags(settings: dict[str, Any]) -> list[str]:
    return [flag for key, value in settings.items() for flag in ("--set", f"{key}={value}")]


def train(*arguments: Any, settings: dict[str, Any] | None = None) -> dict[str, Any]:
    """The result, with `wall` seconds, `settings` and `metrics`. No cache is shared, so each run prepares."""
    from overnight.run import Run

    with tempfile.TemporaryDirectory() as folder:
        command = [
            *COMMAND,
            "train",
            *map(str, arguments),
            *set_flags(COMMON_SETTINGS | (settings or {})),
            "--json",
        ]
        environment = os.environ | {"OVERNIGHT_HOME": folder}
        started = time.perf_counter()
        done = subprocess.run(
            [*command, "--out", f"{folder}/run"], env=environment, capture_output=True, text=True
        )
        wall = time.perf_counter() - started
        if done.returncode:
            sys.exit(done.stderr)
        print(
            *(
                f"  {line}"
                for line in done.stderr.splitlines()
                if line.startswith(("Model", "Training ", "Text", "With"))
            ),
            sep="\n",
        )
        run = Run(f"{folder}/run")
        return json.loads(done.stdout) | {
            "wall": wall,
            "settings": run.settings,
            "metrics": list(run.metrics()),
        }
