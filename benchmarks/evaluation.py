"""GPT-2 small in fp32, against figures that others got and against lm-eval.

    python benchmarks/evaluation.py DATA hellaswag-1000
    python benchmarks/evaluation.py DATA all-lambada
    python benchmarks/evaluation.py DATA replies GSM8K_FILE
    python benchmarks/evaluation.py DATA lm-eval PYTHON [--rows 32] [--batch 16] [--task NAME]... [--served]

DATA is the folder of the files named in FILES. PYTHON belongs to an environment of its own, made with
`pip install "lm-eval[api,hf]==0.4.13" torch==2.13.0`. Both sides are timed from text to log-likelihoods, with
the model loaded. With --served, lm-eval's `local-completions` asks `overnight serve` in place of its own model.
The exit status is 1 if a figure or a pick disagrees.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "openai-community/gpt2"
# Each task's file, and its definition in lm-eval.
FILES = {
    "hellaswag": ("hellaswag-1000.jsonl", "hellaswag/hellaswag.yaml"),
    "arc-easy": ("arc-easy-validation.arrow", "arc/arc_easy.yaml"),
    "piqa": ("piqa-validation.arrow", "piqa/piqa.yaml"),
    "lambada": ("lambada.jsonl", "lambada/lambada_openai.yaml"),
}
TIE = 1e-3


def load(data, name, rows=None):
    from overnight.evaluation.tasks import load_benchmark
    from overnight.reporter import Reporter

    return load_benchmark(f"{name}={data / FILES[name][0]}", rows, "utf-8", Reporter())


def gpt2():
    from overnight.models.device import Device
    from overnight.models.loading import load_model

    return load_model(MODEL, Device.find("cpu", "fp32"))


def timed_answers(model, task):
    from overnight.evaluation.choices import score_task
    from overnight.reporter import Task

    started = time.perf_counter()
    return score_task(model, task, Task()), time.perf_counter() - started


def hellaswag_1000(options):
    correct = timed_answers(gpt2(), load(options.data, "hellaswag").tasks[0])[0].correct()
    total, mean = int(correct["acc"].sum()), int(correct["acc_token_norm"].sum())
    print(
        f"Right of 1,000: {total} by total loss and {mean} by its mean. A separate scorer gets 316 and 313."
    )
    return abs(total - 316) <= 2 and abs(mean - 313) <= 2


def all_lambada(options):
    from overnight.evaluation.results import GPT2_SMALL

    answers, _ = timed_answers(gpt2(), load(options.data, "lambada").tasks[0])
    results = list(answers.results(MODEL, "lambada"))
    for row in results:
        print(f"{row.metric}: {row.value:.4f} on {row.n:,} rows. Quoted: {GPT2_SMALL['lambada', row.metric]}")
    return all(abs(row.value / GPT2_SMALL["lambada", row.metric] - 1) < 0.002 for row in results)


def batched_replies(options):
    """GSM8K's middle batch by length, as `eval` forms it, against the same questions one at a time."""
    from overnight.evaluation.tasks import load_benchmark
    from overnight.models.engine import Engine
    from overnight.models.generation import Continuation, Sampling, generate_together
    from overnight.reporter import Reporter

    model, (task,) = gpt2(), load_benchmark(f"gsm8k={options.file}", None, "utf-8", Reporter()).tasks
    prompts = (f"Question: {question.messages[0]['content']}\nAnswer:" for question in task.examples)
    engine = Engine(model)
    rows = [Continuation(engine, prompt, Sampling(32, temperature=0)) for prompt in prompts]
    rows = sorted(rows, key=lambda row: len(row.prompt_ids))[len(rows) // 2 :][:16]
    started = time.process_time()
    together, between = generate_together(rows), time.process_time()
    alone, ended = ["".join(row) for row in rows], time.process_time()
    print(
        f"{sum(map(str.__eq__, together, alone))} of {len(rows)} replies are the same. {between - started:.1f} CPU"
        f" seconds against {ended - between:.1f}: {(ended - between) / (between - started):.1f} times as fast."
    )
    return together == alone


def against_lm_eval(options):
    from overnight.models.folders import find_folder

    model, agreed, url = gpt2(), True, None
    if options.served:
        import overnight

        url = overnight.serve(MODEL, port=0, wait=False).url
    for name in options.task or FILES:
        job = [str(find_folder(MODEL)), str(options.data.absolute()), name, options.rows, options.batch, url]
        with tempfile.TemporaryDirectory() as scratch:
            offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": scratch}
            command = [options.python, "-P", __file__, "--peer", scratch, json.dumps(job)]
            done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            peer = json.loads(Path(scratch, "peer.json").read_text())
        runs = [timed_answers(model, task) for task in load(options.data, name, options.rows).tasks]
        answers, seconds = runs[-1]
        differing, ties, gap = compare(answers, peer["responses"])
        agreed &= not differing
        print(
            f"{name}, {len(peer['responses'])} rows: {differing} picks differ, and {ties} ties;"
            f" losses are within {gap:.1e}. {seconds:.1f} s against {peer['seconds']:.1f} s:"
            f" {peer['seconds'] / seconds:.1f} times as fast."
        )
        if len(runs) > 1:
            print(
                f"  With llm.c's way too: {peer['seconds'] / sum(each for _, each in runs):.1f} times as fast."
            )
    return agreed


def compare(answers, responses):
    """The picks that differ, those that differ in a tie, and the largest gap between two losses."""
    import numpy as np

    nats, greedy = np.array([pair for row in responses for pair in row]).T
    gap = float(np.abs(answers.nats + nats).max())
    if "greedy" in answers.task.metrics.values():
        return int((answers.greedy != greedy).sum()), 0, gap
    differing = ties = 0
    for rule in ("total", "characters"):
        for pick, row, example in zip(answers.picks(rule), responses, answers.task.examples, strict=True):
            lengths = [len(ending) if rule == "characters" else 1 for ending in example.endings]
            theirs = np.array(row)[:, 0] / lengths
            if pick != theirs.argmax():
                is_tie = (theirs.max() - theirs[pick]) * lengths[pick] < TIE
                ties, differing = ties + is_tie, differing + (not is_tie)
    return differing, ties, gap


def run_peer(scratch, folder, data, name, rows, batch, url):
    """In lm-eval's environment: its own definition of the task, pointed at the local file."""
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.models.openai_completions import LocalCompletionsAPI
    from lm_eval.tasks import TaskManager

    file, definition = FILES[name]
    task = {
        "include": str(Path(lm_eval.__file__).parent / "tasks" / definition),
        "task": "local",
        "tag": [],
        "dataset_path": "arrow" if file.endswith(".arrow") else "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"test": str(Path(data, file))}},
        "training_split": None,
        "validation_split": None,
        "test_split": "test",
    }
    Path(scratch, "local.yaml").write_text(json.dumps(task))

    class Timed(LocalCompletionsAPI if url else HFLM):
        def loglikelihood(self, *arguments, **keywords):
            started = time.perf_counter()
            responses = super().loglikelihood(*arguments, **keywords)
            self.seconds = time.perf_counter() - started
            return responses

    if url:
        model = Timed(f"{url}/v1/completions", "huggingface", model=MODEL, tokenizer=folder, batch_size=batch)
    else:
        model = Timed(folder, device="cpu", dtype="float32", batch_size=batch)
    tasks = TaskManager(include_path=scratch, include_defaults=False)
    output = lm_eval.simple_evaluate(
        model, tasks=["local"], limit=rows, task_manager=tasks, bootstrap_iters=0
    )
    samples = sorted(output["samples"]["local"], key=lambda sample: sample["doc_id"])
    responses = [sample["filtered_resps"] for sample in samples]
    Path(scratch, "peer.json").write_text(json.dumps({"seconds": model.seconds, "responses": responses}))


def main():
    if sys.argv[1:2] == ["--peer"]:
        return run_peer(sys.argv[2], *json.loads(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    proofs = parser.add_subparsers(required=True)
    proofs.add_parser("hellaswag-1000").set_defaults(proof=hellaswag_1000)
    proofs.add_parser("all-lambada").set_defaults(proof=all_lambada)
    replies = proofs.add_parser("replies")
    replies.set_defaults(proof=batched_replies)
    replies.add_argument("file")
    peer = proofs.add_parser("lm-eval")
    peer.set_defaults(proof=against_lm_eval)
    peer.add_argument("python")
    peer.add_argument("--rows", type=int, default=32)
    peer.add_argument("--batch", type=int, default=16, help="lm-eval's batch size")
    peer.add_argument("--served", action="store_true")
    peer.add_argument("--task", action="append", choices=FILES)
    options = parser.parse_args()
    return 0 if options.proof(options) else 1


if __name__ == "__main__":
    sys.exit(main())
