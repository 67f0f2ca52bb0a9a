"""The inputs of commands.py, and the processes that it times. Each job imports only what a user's script would."""

import csv
import functools
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

NOTES = """# The ferry

The first ferry leaves Holm at 6:40, and the crossing takes 25 minutes.

# Tickets

A return ticket costs 14 crowns. Children under seven travel free.
"""
PROMPT = "Tell me a long story about a lighthouse."


@functools.cache
def mark_first() -> None:
    print(flush=True)


def make_inputs(data: str) -> None:
    """Speed does not depend on what the weights have learned, so the small models train for a few steps."""
    import compileall
    import re

    import sympy
    from chat import INSTRUCT, exchange, write
    from preferences import write as write_pairs

    import overnight
    from overnight.models.folders import find_folder
    from overnight.teaching.passages import cut
    from overnight.teaching.prompts import question_prompt, uncovered_prompt

    if any(Path().iterdir()):
        sys.exit(f"{Path.cwd()} holds other files. Give a new folder.")
    compileall.compile_dir(Path(overnight.__file__).parent, quiet=1)
    os.environ["OVERNIGHT_HOME"] = str(Path("caches").resolve())
    stories = Path(data, "tinystories.txt").read_text("utf-8", "ignore").replace("<|endoftext|>", "")
    source = "".join(path.read_text("utf-8") for path in sorted(Path(sympy.__file__).parent.rglob("*.py")))
    texts = {"small.txt": stories[:100_000], "large.txt": source[:10_000_000], "stories.txt": stories}
    for name, text in (texts | {"page.txt": stories[-2500:], "notes.md": NOTES}).items():
        Path(name).write_text(text, "utf-8")
    said = re.findall(r"[A-Z][^.!?\n]{20,}\.", stories)
    rows = [
        (f"{n}. What follows: {said[n % len(said)]}", " ".join(said[n % 9973 + 1 : n % 9973 + 3]))
        for n in range(50_000)
    ]
    for size, count, copies in [("small", 50, 1), ("large", 50_000, 100)]:
        with Path(f"{size}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("question", "answer"), *rows[:count]])
        Path(f"{size}-pdfs").mkdir()
        pdf = Path(data, "documents/word-processors.pdf").read_bytes()
        for number in range(copies):  # A comment at the end keeps the extraction cache from knowing a copy.
            Path(f"{size}-pdfs/{number}.pdf").write_bytes(pdf + f"\n%{number}\n".encode())
    write(Path("conversations.jsonl"), [exchange(*row) for row in rows[:8]])
    write(Path("many.jsonl"), [exchange(*row) for row in rows[:900]])
    write_pairs(Path("preferences.jsonl"), [(*row, said[-n]) for n, row in enumerate(rows[:4], 1)])
    shutil.copy(Path(data, "benchmarks/piqa-validation.arrow"), ".")
    passages = list(cut(NOTES, "notes.md", is_markdown=True))
    prompts = [*(question_prompt(each, 0) for each in passages), uncovered_prompt([PROMPT], "en", 0)]
    Path("prompts.json").write_text(json.dumps([each.messages for each in prompts]))

    def train(source: str, out: str, layers: int, width: int, context: int, steps: int) -> None:
        shape = {"model.layers": layers, "model.width": width, "model.context": context}
        brief = {"data.vocab_size": 2048, "training.batch_tokens": context, "training.sample_tokens": 8}
        scored = {"training.valid_bytes": 2000} if source.endswith(".txt") else {}
        overnight.train(source, steps=steps, out=out, settings=shape | brief | scored)

    train("stories.txt", "small-run", 2, 128, 256, 2)
    train("stories.txt", "large-run", 8, 512, 256, 1)
    train("many.jsonl", "small-model", 2, 256, 1024, 2)
    overnight.export_model("small-model", hf="small-hf")
    for name in ("large-model", "large-hf"):
        Path(name).symlink_to(find_folder(INSTRUCT))
    for size in ("small", "large"):
        overnight.export_model(f"{size}-model", gguf=f"{size}.gguf")
    Path("ready").touch()


def copy(run: str, count: str) -> None:
    """Copy a run to `out`, or so many runs into it. Only those of the second kind share their files."""
    for number in range(int(count)):
        shutil.copytree(run, f"out/{number}", copy_function=os.link)
    if not int(count):
        shutil.copytree(run, "out")


# Ours


def command(*arguments: str) -> None:
    from overnight.cli import main

    sys.argv[1:] = arguments
    main()


def stepping(*arguments: str) -> None:
    """Run the real command, and mark the start of its first step."""
    from overnight.launch import skip_needless_collections

    skip_needless_collections()  # The command does so before it imports torch.
    from overnight.training.trainer import Trainer

    real = Trainer.train_step
    Trainer.train_step = lambda *given, **named: mark_first() or real(*given, **named)
    command(*arguments)


def report() -> None:
    command("report", *map(str, Path("out").iterdir()), "--out", "home/report.html")


def look_inside(name: str) -> None:
    import overnight

    model, text = overnight.load(name), Path("page.txt").read_text("utf-8")[:400]
    for _ in model.stream(PROMPT, max_tokens=8, temperature=0):
        mark_first()
    model.chat(PROMPT, max_tokens=8, temperature=0)
    model.next_tokens(PROMPT), model.token_losses(text), model.score(model.decode(model.encode(text)))
    list(model.module.parameters())


# Servers


@contextmanager
def llama_server(file: str) -> Iterator[tuple[str, str, int]]:
    import socket
    import time
    from contextlib import suppress

    import httpx
    from serving import CLIENTS, running

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with running("llama-server", "-m", file, "--port", port, "-np", str(CLIENTS), "-c", "8192") as process:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as http:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if http.get("/health").is_success:
                        break
                time.sleep(0.02)
        yield f"http://127.0.0.1:{port}", file, process.pid


def complete(http: Any, url: str, body: dict[str, Any]) -> None:
    """The small model may write bytes that are no UTF-8, which llama-server refuses once they are written."""
    answer = http.post(f"{url}/v1/chat/completions", json=body)
    if "Failed to parse input" not in answer.text:
        answer.raise_for_status()


def serve(side: str, model: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    import httpx
    from serving import CLIENTS, ours

    with (
        (ours if side == "ours" else llama_server)(model) as (url, name, _),
        httpx.Client(timeout=600) as http,
    ):

        def ask(number: int, tokens: int = 16) -> None:
            messages = [{"role": "user", "content": f"{PROMPT} Number {number}."}]
            body = {"model": name, "messages": messages, "max_tokens": tokens, "temperature": 0}
            complete(http, url, body)

        ask(CLIENTS, 1)
        mark_first()
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(ask, range(CLIENTS)))


def ask_llama_server(file: str) -> None:
    """Our own prompts, each read once for its 8 questions. Nothing is sifted."""
    import httpx

    with llama_server(file) as (url, _, _), httpx.Client(timeout=600) as http:
        for messages in json.loads(Path("prompts.json").read_text()):
            body = {"messages": messages, "n": 8, "max_tokens": 32, "temperature": 0.9, "stop": ["\n", "?"]}
            complete(http, url, body)


# Peers


def tokenize(file: str, vocabulary: str) -> Any:
    import numpy as np
    from tokenizers import ByteLevelBPETokenizer

    tokenizer, text = ByteLevelBPETokenizer(), Path(file).read_text("utf-8")
    parts = [text[at : at + 10_000] for at in range(0, len(text), 10_000)]
    tokenizer.train_from_iterator(parts, int(vocabulary), show_progress=False)
    ids = np.concatenate([row.ids for row in tokenizer._tokenizer.encode_batch_fast(parts)])
    ids.astype(np.uint16).tofile("home/tokens.bin")
    return ids


def apply_template(file: str) -> None:
    """No loss mask is made, since SmolLM2's template has no tags for one."""
    import numpy as np
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("large-hf")
    with Path(file).open(encoding="utf-8", newline="") as lines, Path("home/tokens.bin").open("wb") as out:
        rows = [
            [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]
            for row in csv.DictReader(lines)
        ]
        for at in range(0, len(rows), 1000):
            out.write(np.concatenate(tokenizer.apply_chat_template(rows[at : at + 1000])["input_ids"]))


def read_pdfs(folder: str) -> None:
    from documents import read_with_pypdfium2

    read_with_pypdfium2(folder)


def pretrain(file: str, _: str, steps: str) -> None:
    """A plain loop on the same shape and batch, which neither scores nor saves."""
    import torch
    from baselines import qwen3

    windows, step = torch.from_numpy(tokenize(file, "2048")).unfold(0, 257, 256), qwen3(bf16=False)
    for _ in range(int(steps)):
        mark_first()
        step(windows[torch.randint(len(windows), (8,))], 1.0)


def trl(kind: str, model: str) -> None:
    """One epoch in fp32 without gradient checkpointing, which is its quickest here. It saves only the weights."""
    import datasets
    import transformers
    import trl

    class Marking(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            mark_first()

    rows = [json.loads(line) for line in Path(f"{kind}.jsonl").read_text("utf-8").splitlines()]
    method = "DPO" if kind == "preferences" else "SFT"
    if method == "DPO":
        roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
        rows = [{key: [{"role": role, "content": row[key]}] for key, role in roles.items()} for row in rows]
    quickest = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "save_strategy": "no"}
    config = getattr(trl, f"{method}Config")("out", num_train_epochs=1, report_to="none", **quickest)
    dataset = datasets.Dataset.from_list(rows)
    trainer = getattr(trl, f"{method}Trainer")(
        model, args=config, train_dataset=dataset, callbacks=[Marking()]
    )
    trainer.train()
    trainer.save_model()


def lm_eval(model: str, rows: str) -> None:
    from evaluation import run_peer

    run_peer("home", model, ".", "piqa", int(rows), 16, None)


def opened(name: str, dtype: str = "float32") -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype), AutoTokenizer.from_pretrained(name)


def marking_tokens(*_: Any, **__: Any) -> bool:
    mark_first()
    return False


def generate(name: str, tokens: str) -> None:
    import torch

    model, tokenizer = opened(name)
    torch.manual_seed(1)
    prompt = tokenizer("\n", return_tensors="pt")
    model.generate(**prompt, max_new_tokens=int(tokens), do_sample=True, stopping_criteria=[marking_tokens])


def look_inside_transformers(name: str) -> None:
    import torch

    (model, tokenizer), text = opened(name), Path("page.txt").read_text("utf-8")[:400]
    prompt, ids = tokenizer(PROMPT, return_tensors="pt"), tokenizer(text, return_tensors="pt").input_ids
    messages = [{"role": "user", "content": PROMPT}]
    for given in (
        prompt,
        tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt"),
    ):
        model.generate(**given, max_new_tokens=8, do_sample=False, stopping_criteria=[marking_tokens])
    with torch.no_grad():
        model(**prompt).logits[0, -1].softmax(-1).topk(10)
        torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="none")
        model(ids, labels=ids)


def save(name: str) -> None:
    for each in opened(name, "auto"):
        each.save_pretrained("out")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
