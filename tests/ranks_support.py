"""Importing takes longer than training, so one set of ranks runs several commands."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from daemons import free_ports
from support import wait_for

_RUN_EACH = """
import json, sys
from overnight.cli import app
from overnight.launch import skip_needless_collections
skip_needless_collections()
for arguments in json.loads(sys.argv[1]):
    app(arguments, standalone_mode=False)
"""


def on_ranks(count, *commands):
    return python_on_ranks(
        count, "-c", _RUN_EACH, json.dumps([list(map(str, command)) for command in commands])
    )


def python_on_ranks(count, *arguments):
    """Start the ranks as torchrun would, and return all that they print."""
    job = {"WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_ports(1)[0]}
    job["PYTHONPATH"] = os.pathsep.join(
        [str(Path(__file__).parent), *filter(None, [os.getenv("PYTHONPATH")])]
    )
    with tempfile.TemporaryFile() as output:
        ranks = [
            subprocess.Popen(
                [sys.executable, *arguments],
                env=os.environ | {k: str(v) for k, v in (job | {"RANK": rank, "LOCAL_RANK": rank}).items()},
                stdout=output,
                stderr=output,
            )
            for rank in range(count)
        ]
        try:
            wait_for(
                lambda: any(statuses := [rank.poll() for rank in ranks]) or None not in statuses, seconds=400
            )
        finally:
            for rank in ranks:
                rank.kill()
        output.seek(0)
        said = output.read().decode()
    assert [rank.wait() for rank in ranks] == [0] * count, said
    return said
