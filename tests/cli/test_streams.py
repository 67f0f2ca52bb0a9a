import json
import os
import subprocess
import sys

import pytest
from support import COMMAND, linux_only, posix_only, tiny_flags, wait_for

from overnight.run import Run

pytestmark = posix_only


@pytest.fixture
def broken_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def in_shell(redirections, *arguments, **options):
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", *COMMAND, *map(str, arguments)]
    return subprocess.run(command, timeout=300, **options)


@pytest.mark.parametrize("redirections", ["", "<&- >&- 2>&-"])
@pytest.mark.parametrize(
    ("arguments", "status"), [("--help", 0), ("prepare --list", 0), ("--absent", 2), ("status absent", 2)]
)
def test_the_exit_status_is_the_commands_own(arguments, status, redirections, broken_pipe):
    done = in_shell(redirections, *arguments.split(), stdout=broken_pipe, stderr=broken_pipe)
    assert done.returncode == status


@linux_only
def test_a_full_disk_is_a_failure_for_the_result_but_not_for_progress(corpus):
    done = in_shell(">/dev/full", "--version", stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "No space left" in done.stderr and "Exception" not in done.stderr
    done = in_shell("2>/dev/full", "prepare", corpus, "--json", stdout=subprocess.PIPE)
    assert done.returncode == 0 and json.loads(done.stdout)["train_tokens"]


@pytest.mark.slow
def test_ranks_train_to_the_end_with_no_stdout_and_a_broken_stderr(corpus, tmp_path, broken_pipe):
    flags = ["--steps", 5, "--procs", 2, "--out", tmp_path / "run", *tiny_flags(training__device="cpu")]
    assert in_shell(">&-", "train", corpus, *flags, stderr=broken_pipe).returncode == 0
    assert Run(tmp_path / "run").result.ranks == 2


def test_training_outlives_its_terminal(corpus, tmp_path):
    run, (ours, theirs) = Run(tmp_path / "run"), os.openpty()
    # As a session's controlling terminal, it sends SIGHUP when it closes. The tests may be under nohup.
    login = (
        "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        "os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
    )
    arguments = [*COMMAND, "train", corpus, "--steps", "150", "--out", run.path, *tiny_flags()]
    with subprocess.Popen(
        [sys.executable, "-c", login, *arguments], stdin=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        while b"Training" not in os.read(ours, 65536):
            pass
        os.close(ours)
        assert not run.finished
        wait_for(lambda: process.poll() is not None)
    assert process.returncode == 0 and run.result.steps == 150
