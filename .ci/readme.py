"""Run the README's first `overnight` commands in an environment: `python .ci/readme.py FOLDER`.

Only the time budget is shortened. The text is Python's own source. With no folder, this runs the assistant's commands
in its own environment, on one fact.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

README = Path(__file__).resolve().parents[1] / "README.md"
BUDGET_SECONDS = 30


def quick_start(source="./my-writing"):
    """Return the commands of the first block that trains on that source, by their names."""
    blocks = re.findall(r"```sh\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    block = next(block for block in blocks if block.startswith(f"overnight train {source}"))
    return {line.split()[1]: line.partition(" #")[0].strip() for line in block.splitlines()}


def run(command, status=0, typed=""):
    print(f"$ {command}", flush=True)
    done = subprocess.run(command, shell=True, input=typed, capture_output=True, text=True)
    print(done.stderr + done.stdout, flush=True)
    assert done.returncode == status and "Traceback" not in done.stderr, f"it exited with {done.returncode}"
    return done


def main(folder):
    commands = quick_start()
    work = folder / "work"
    (work / "my-writing").mkdir(parents=True)
    for file in Path(sysconfig.get_path("stdlib")).glob("*.py"):
        shutil.copy(file, work / "my-writing")
    os.chdir(work)
    os.environ.pop("PYTHONPATH", None)
    os.environ["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ["OVERNIGHT_HOME"] = str(work / "home")

    # pip was told to byte-compile nothing. This compiles the modules that are used, before the clock starts.
    run('python -c "import overnight.cli, overnight.api.training, overnight.pipeline, torch._dynamo"')

    train, budgets = re.subn(r"--time \S+", f"--time {BUDGET_SECONDS}s", commands.pop("train"))
    assert budgets == 1 and "--set" not in train, "the README must train on a time budget, with no settings"
    # A shared machine can stall for longer than the budget's reserve. Twice in a row is our fault.
    for _ in range(2):
        shutil.rmtree(work / "runs", ignore_errors=True)
        shutil.rmtree(work / "home", ignore_errors=True)
        started = time.monotonic()
        run(train)
        seconds = time.monotonic() - started
        print(f"Training took {seconds:.1f} s of its {BUDGET_SECONDS} s.")
        if seconds <= BUDGET_SECONDS:
            break
    assert BUDGET_SECONDS / 2 < seconds <= BUDGET_SECONDS

    sample = commands.pop("sample")
    assert len(run(sample).stdout.strip()) > len(sample.split('"')[1]), "the prompt was not continued"
    (page,) = work.glob("runs/*/report.html")
    page.unlink()
    run(commands.pop("report"))
    assert page.exists()
    assert "bits" in run(commands.pop("eval")).stdout

    # GGUF needs an extra, and the advice on installing it must work as it is printed.
    export = commands.pop("export")
    run(run(export, status=2).stderr.partition("Install it: ")[2].strip())
    run(export)
    assert not commands, f"nothing checks {list(commands)}"


def assistant(work):
    commands = quick_start("./handbook")
    (work / "handbook").mkdir()
    (work / "handbook" / "office.md").write_text("The office opens at 6:45.", encoding="utf-8")
    os.chdir(work)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["OVERNIGHT_HOME"] = str(work / "home")
    tiny = "--epochs 4 --set teaching.rounds=1 --set training.sample_tokens=12 --json"
    result = json.loads(run(re.sub(r"--time \S+", tiny, commands["train"])).stdout)
    assert result["quiz"]["questions"] == 1 and result["quiz"]["right_before"] == 0
    assert "6:45" in run(commands["chat"], typed="When does the office open?\n").stdout
    os.chdir(README.parent)


if __name__ == "__main__":
    if sys.argv[1:]:
        main(Path(sys.argv[1]).resolve())
    else:
        with tempfile.TemporaryDirectory() as scratch:
            assistant(Path(scratch))
