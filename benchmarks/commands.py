"""This times every command and function beside its peer: `python benchmarks/commands.py FOLDER [ROW...]`.

FOLDER keeps the inputs, and each figure as soon as it is measured. Without a ROW, all that it lacks are measured.
A ROW is the start of a name, such as `train` or `chat: large`. llama.cpp must be on the PATH, and TRL and lm-eval
must be installed, perhaps with `pip install --target PEERS`. The table goes to stdout.
"""

# Only the standard library is imported here, since a child's peak memory starts from this process's.
import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from command import COMMAND, public_data

JOB = [sys.executable, str(Path(__file__).resolve().with_name("command_jobs.py"))]
SIZES = ("small", "large")


class Row(NamedTuple):
    """A command begins with `overnight`, a program, or `job` and a function of command_jobs.py.

    `{size}` is `small` or `large`, and `{amount}` the row's own for that size. `out` does not exist yet.
    """

    name: str
    inputs: tuple[str, ...]
    ours: str
    peer_name: str = ""
    peer: str = ""
    amounts: tuple[object, object] = ("", "")
    has_first: bool = False
    """Whether the first byte of stdout marks the first step or token."""
    before: str = ""
    """This job is not timed."""


def tuning(name: str, kind: str, unit: str, rows: int) -> Row:
    inputs = f"Small model, {rows} {unit}", f"135M, {rows} {unit}"
    ours = f"job stepping train {kind}.jsonl --from {{size}}-model --epochs 1 --out out"
    return Row(name, inputs, ours, "TRL", f"job trl {kind} {{size}}-hf", has_first=True)


MODELS, RUNS, FOLDERS = ("Small model", "135M"), ("0.8M parameters", "28M"), ("1 run", "100 runs")
SHAPE = "--set model.layers=2 --set model.width=128 --set model.context=256 --set data.vocab_size=2048"
SHAPE += " --set training.batch_tokens=2048"
QUESTION = "'Tell me a long story about a lighthouse.'"
ROWS = [
    Row("overnight --help", ("",), "overnight --help"),
    Row("plan", ("100 kB, 1 hour", "FineWeb-Edu, $100"), "overnight plan {amount}",
        amounts=("small.txt --time 1h", "fineweb-edu --cost 100")),
    Row("doctor", ("`--quick`",), "overnight doctor --quick"),
    Row("prepare, text", ("100 kB", "10 MB"), "overnight prepare {size}.txt --set data.vocab_size={amount}",
        "tokenizers", "job tokenize {size}.txt {amount}", (2048, 8192)),
    Row("prepare, FAQ", ("50 rows", "50,000 rows"), "overnight prepare {size}.csv --tokenizer large-hf",
        "transformers", "job apply_template {size}.csv"),
    Row("prepare, PDF", ("5 pages", "500 pages"), "overnight prepare {size}-pdfs --tokenizer small-run",
        "pypdfium2, raw text", "job read_pdfs {size}-pdfs"),
    Row("inspect", RUNS, "overnight inspect {size}-run --encode Hello"),
    Row("train", ("100 kB, 2 steps", "2 MB, 40 steps"), f"job stepping train {{amount}} {SHAPE} --out out",
        "transformers", "job pretrain {amount}", ("small.txt --steps 2", "stories.txt --steps 40"), True),
    tuning("train, conversations", "conversations", "rows", 8),
    tuning("train, DPO", "preferences", "pairs", 4),
    Row("train, an assistant", ("Small model, 3 passages", "135M, 3 passages"),
        "job stepping train notes.md --from {size}-model --epochs 1 --set teaching.rounds=1 --out out", has_first=True),
    Row("questions", ("Small model, 3 passages", "135M, 3 passages"),
        "overnight questions notes.md --teacher {size}-model --rounds 1 --out out/questions.jsonl",
        "llama-server", "job ask_llama_server {size}.gguf"),
    Row("resume", RUNS, "job stepping resume out --steps 3", has_first=True, before="job copy {size}-run 0"),
    Row("sweep", ("2 runs", "4 runs"),
        f"overnight sweep small.txt --steps 2 {SHAPE} --vary training.learning_rate={{amount}} --out out",
        amounts=("0.01,0.02", "0.01,0.02,0.03,0.04")),
    Row("sample", MODELS, "overnight sample {size}-model '' --max-tokens 32 --seed 1",
        "transformers", "job generate {size}-hf 32", has_first=True),
    Row("chat", MODELS, f"overnight chat {{size}}-model {QUESTION} --max-tokens 32 --temperature 0", "llama.cpp",
        f"llama-completion -m {{size}}.gguf -p {QUESTION} -n 32 -c 1024 --temp 0 --jinja -st --no-display-prompt",
        has_first=True),
    Row("serve, 8 clients", MODELS, "job serve ours {size}-model", "llama-server", "job serve peer {size}.gguf",
        has_first=True),
    Row("eval --task", ("Small model, 16 rows", "135M, 16 rows"),
        "overnight eval {size}-hf --task piqa=piqa-validation.arrow --limit 16", "lm-eval", "job lm_eval {size}-hf 16"),
    Row("eval --text", ("Small model, 2.5 kB", "135M, 2.5 kB"), "overnight eval {size}-model --text page.txt",
        "llama-perplexity", "llama-perplexity -m {size}.gguf -f page.txt -c 256 -b 256"),
    Row("load, and each method", MODELS, "job look_inside {size}-model", "transformers",
        "job look_inside_transformers {size}-hf", has_first=True),
    Row("export --hf", MODELS, "overnight export {size}-model --hf out", "transformers", "job save {size}-hf"),
    Row("export --gguf", MODELS[:1], "overnight export {size}-model --gguf out/model.gguf"),
    Row("export --dtype q4_0", MODELS, "overnight export {size}-model --gguf out/model.gguf --dtype q4_0",
        "llama-quantize, from f16", "llama-quantize {size}.gguf home/model.gguf q4_0"),
    Row("report", ("1 run", "20 runs"), "job report", amounts=(1, 20), before="job copy small-run {amount}"),
    Row("analyze", ("4,096 tokens", "16,384 tokens"), "overnight analyze out --directions 4 --tokens {amount}",
        amounts=(4096, 16384), before="job copy small-run 0"),
    Row("status", RUNS[:1], "overnight status {size}-run"),
    Row("stop", RUNS[:1], "overnight stop {size}-run"),
    Row("fetch", RUNS[:1], "overnight fetch {size}-run"),
    Row("list", FOLDERS, "overnight list out", "du", "du -h -d 1 out", (1, 100), before="job copy small-run {amount}"),
    Row("clean", FOLDERS, "overnight clean out --yes", "find", "find out -name optimizer.safetensors -delete",
        (1, 100), before="job copy small-run {amount}"),
]  # fmt: skip


def words(command: str) -> list[str]:
    first, *rest = shlex.split(command)
    return [*{"overnight": COMMAND, "job": JOB}.get(first, [first]), *rest]


def measure(command: str, folder: Path, environment: dict[str, str]) -> dict[str, float]:
    """Time a whole process with its children. The memory is that of the largest of them."""
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors}
        process = subprocess.Popen(words(command), cwd=folder, env=environment, **pipes)
        process.stdout.read(1)
        first = time.perf_counter() - started
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        if status:
            errors.seek(0)
            raise RuntimeError(f"`{command}` failed:\n{errors.read()[-2000:]}")
    cpu = usage.ru_utime + usage.ru_stime
    return {"seconds": seconds, "cpu": cpu, "first": first, "megabytes": usage.ru_maxrss / 1024}


def run_side(row: Row, size: int, side: str, folder: Path, peers: Path | None) -> dict[str, float]:
    """Each side starts without a cache or a result of any other."""
    for scratch in ("out", "home"):
        shutil.rmtree(folder / scratch, ignore_errors=True)
    (home := folder / "home").mkdir()
    environment = os.environ | {"OVERNIGHT_HOME": str(home), "HF_HOME": str(home), "HF_HUB_OFFLINE": "1"}
    values = {"size": SIZES[size], "amount": row.amounts[size]}
    if row.before:
        measure(row.before.format(**values), folder, environment)
    if peers and side == "peer" and row.peer_name in ("TRL", "lm-eval"):
        environment["PYTHONPATH"] = os.pathsep.join([str(peers), *filter(None, [os.getenv("PYTHONPATH")])])
    return measure(getattr(row, side).format(**values), folder, environment)


def table(figures: dict[str, dict[str, dict[str, float]]]) -> str:
    lines = [
        "| Command | Input | Peer | Seconds | CPU seconds | First step or token, s | Peak MB |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in ROWS:
        for size, described in zip(SIZES, row.inputs, strict=False):
            if not (sides := figures.get(f"{row.name}: {size}")):
                continue

            def cell(key: str, digits: int, sides: dict[str, dict[str, float]] = sides) -> str:
                shown = [f"{each[key]:,.{digits}f}" for each in sides.values()]
                if "peer" in sides and sides["ours"][key] > sides["peer"][key] and shown[0] != shown[1]:
                    shown[0] = f"**{shown[0]}**"
                return " / ".join(shown)

            name, comma, detail = row.name.partition(", ")
            names = [f"`{name}`{comma}{detail}", row.peer_name] if size == "small" else ["", ""]
            first = cell("first", 1) if row.has_first else ""
            cells = [names[0], described, names[1], cell("seconds", 1), cell("cpu", 1), first]
            lines.append(f"| {' | '.join([*cells, cell('megabytes', 0)])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--peers", type=lambda name: Path(name).resolve(), help="where TRL and lm-eval are")
    parser.add_argument("--only-ours", action="store_true", help="keep the peers' figures as they are")
    given = parser.parse_intermixed_args()
    cases = {f"{row.name}: {SIZES[size]}": (row, size) for row in ROWS for size in range(len(row.inputs))}
    if unknown := [each for each in given.rows if not any(name.startswith(each) for name in cases)]:
        parser.error(f"there is no row {unknown[0]!r}")
    (folder := given.folder.resolve()).mkdir(exist_ok=True)
    if not (folder / "ready").exists():
        subprocess.run(
            [*JOB, "make_inputs", public_data("").resolve()], cwd=folder, check=True, stdout=sys.stderr
        )
    saved, failures = folder / "figures.json", 0
    figures = json.loads(saved.read_text()) if saved.exists() else {}
    for name, (row, size) in cases.items():
        if name.startswith(tuple(given.rows)) if given.rows else name not in figures:
            sides = ["ours", "peer"] if row.peer and not given.only_ours else ["ours"]
            try:
                found = {side: run_side(row, size, side, folder, given.peers) for side in sides}
            except RuntimeError as error:
                failures += 1
                print(f"{name}: {error}", file=sys.stderr)
                continue
            figures[name] = figures.get(name, {}) | found
            saved.write_text(json.dumps(figures, indent=1))
            cpu = " / ".join(f"{each['cpu']:.1f}" for each in found.values())
            print(f"{name}: {cpu} CPU seconds", file=sys.stderr)
    print(table(figures))
    sys.exit(failures and f"{failures} rows failed.")


if __name__ == "__main__":
    main()
