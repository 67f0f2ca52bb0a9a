"""This races `serve` against Ollama in f16, on an idle machine: `python benchmarks/serving.py FOLDER [MODEL...]`.

FOLDER keeps the models and their exports for the next time. `ollama` must be on the PATH. A MODEL is one of the names
below, or any that `serve` takes. Each figure is the best of `--rounds`, with the same requests to both servers.
"""

import argparse
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from chat import dolly_rows, write
from command import COMMAND, public_data

import overnight
from overnight.data.parallel import allowed_cores
from overnight.data.tokenizer import Tokenizer

HUB = {"135M": "HuggingFaceTB/SmolLM2-135M-Instruct", "360M": "HuggingFaceTB/SmolLM2-360M-Instruct"}
# Speed does not depend on what the weights have learned.
BRIEFLY = {"training.batch_tokens": 1024, "training.valid_bytes": 300, "model.context": 1024}
TINY = {"model.layers": 4, "model.width": 256, "data.vocab_size": 4096}
CLIENTS, TOKENS, PROMPT_TOKENS = 8, 64, 870
STORY = "Write a long story about a lighthouse keeper."
SAMPLING = {"temperature": 0.8, "top_p": 0.95, "seed": 1}


def model_named(name: str, folder: Path) -> str:
    run = folder / name
    if name == "lora" and not run.exists():
        source = write(folder / "dolly.jsonl", dolly_rows(300)[:4])
        overnight.train(source, base=HUB["135M"], lora=16, steps=1, out=run)
    elif name in ("tiny", "20m", "110m") and not run.exists():
        size = {"settings": BRIEFLY | TINY} if name == "tiny" else {"settings": BRIEFLY, "config": name}
        overnight.train(public_data("wiki-train.parquet"), steps=1, out=run, **size)
    return HUB.get(name) or (str(run) if run.exists() else name)


@contextmanager
def running(*command: str, **options) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            for each in [*psutil.Process(process.pid).children(), process]:
                with suppress(psutil.NoSuchProcess):
                    each.terminate()


@contextmanager
def ours(model: str) -> Iterator[tuple[str, str, int]]:
    """Yield the server's address, the model's name there, and the server's process."""
    with running(*COMMAND, "serve", model, "--port", "0", "--json", stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())["url"], model, process.pid


@contextmanager
def ollama(model: str, folder: Path) -> Iterator[tuple[str, str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        url, name = f"http://127.0.0.1:{free.getsockname()[1]}", Path(model).name.lower()
    settings = {
        "OLLAMA_HOST": url,
        "OLLAMA_MODELS": str(folder / "ollama"),
        "OLLAMA_NUM_PARALLEL": str(CLIENTS),
    }
    environment = os.environ | settings | {"HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    with running("ollama", "serve", env=environment, stdout=subprocess.DEVNULL) as process:
        while subprocess.run(["ollama", "list"], env=environment, capture_output=True).returncode:
            assert process.poll() is None, "Ollama has ended."
        if not (exported := folder / f"{name}-gguf").exists():
            overnight.export_model(model, gguf=exported / "model.gguf", dtype="f16")
            (modelfile,) = exported.glob("*Modelfile*")
            with modelfile.open("a") as file:
                file.write(f"\nPARAMETER num_thread {allowed_cores()}\nPARAMETER num_ctx 1024\n")
            subprocess.run(
                ["ollama", "create", name, "-f", modelfile], env=environment, capture_output=True, check=True
            )
        yield url, name, process.pid


def measure(url: str, name: str, pid: int, tokenizer: Tokenizer, rounds: int) -> dict[str, float]:
    http, book = (
        httpx.Client(base_url=url, timeout=600),
        public_data("books/moby-dick.txt").read_text("utf-8"),
    )

    def ask(turns: list[str], tokens: int) -> tuple[str, int]:
        body = {"model": name, "max_tokens": tokens} | SAMPLING
        if tokenizer.chat:
            messages = [
                {"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(turns)
            ]
            answer = (
                http.post("/v1/chat/completions", json=body | {"messages": messages})
                .raise_for_status()
                .json()
            )
            return answer["choices"][0]["message"]["content"], answer["usage"]["completion_tokens"]
        answer = (
            http.post("/v1/completions", json=body | {"prompt": "\n".join(turns)}).raise_for_status().json()
        )
        return answer["choices"][0]["text"], answer["usage"]["completion_tokens"]

    def rate(clients: int) -> float:
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            answers = list(
                pool.map(lambda number: ask([f"{STORY} Number {number}."], TOKENS), range(clients))
            )
        return sum(tokens for _, tokens in answers) / (time.perf_counter() - started)

    def waits(number: int) -> tuple[float, float]:
        start = 50_000 + 10_000 * number
        passage = tokenizer.decode(tokenizer.encode(book[start : start + 9000])[:PROMPT_TOKENS])
        started = time.perf_counter()
        (text, _), between = ask([passage], 1), time.perf_counter()
        ask([passage, text, "Say that again in fewer words."], 1)
        return between - started, time.perf_counter() - between

    ask([STORY], 4)
    if not rounds:
        return {}
    server = psutil.Process(pid)
    memory = sum(each.memory_info().rss for each in [server, *server.children()])
    firsts, laters = zip(*map(waits, range(rounds)), strict=True)
    return {
        "tokens/s, 1 client": max(rate(1) for _ in range(rounds)),
        f"tokens/s, {CLIENTS} clients": max(rate(CLIENTS) for _ in range(rounds)),
        "s, long prompt": min(firsts),
        "s, next turn": min(laters),
        "MB when loaded": memory / 1e6,
    }


def without_a_server(model: str, is_chat: bool) -> str:
    """Under one seed, the command and Python write the same tokens."""
    opened, options = overnight.load(model), SAMPLING | {"max_tokens": TOKENS}
    row, started = (
        opened.stream_chat(STORY, **options) if is_chat else opened.stream(**options),
        time.perf_counter(),
    )
    "".join(row)
    python = len(row.ids) / (time.perf_counter() - started)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    arguments, started = ["chat", model, STORY] if is_chat else ["sample", model, ""], time.perf_counter()
    with subprocess.Popen([*COMMAND, *arguments, *flags], stdout=subprocess.PIPE) as process:
        arrivals = [time.perf_counter() for _ in iter(process.stdout.read1, b"")]
    command = (len(row.ids) - 1) / (arrivals[-1] - arrivals[0])
    return f"Python {python:.0f} tokens/s; the command {command:.0f}, from {arrivals[0] - started:.1f} s after starting"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=[*HUB, "lora", "110m", "20m", "tiny"], metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=2, help="0 only prepares the models")
    given = parser.parse_args()
    (folder := given.folder.resolve()).mkdir(exist_ok=True)
    for name in given.models:
        model, figures = model_named(name, folder), []
        tokenizer = Tokenizer.named(model)
        for server in (ours(model), ollama(model, folder)):
            with server as started:
                figures.append(measure(*started, tokenizer, given.rounds))
        for what, (mine, theirs) in {key: [each[key] for each in figures] for key in figures[0]}.items():
            print(
                f"{name}: {what}: {mine:.4g} against Ollama's {theirs:.4g}, {mine / theirs:.2f} times",
                flush=True,
            )
        if given.rounds:
            print(f"{name}: {without_a_server(model, bool(tokenizer.chat))}", flush=True)
