"""What `--dedup` finds, and its speed and memory, as ratios of CPU time within one run.

    python benchmarks/duplicates.py PARQUET [quality] [speed] [scaling]

PARQUET has a `text` column of distinct articles. `speed` needs datasketch, which is no dependency of ours.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from overnight.config import DataSettings
from overnight.data.cache.dedup import UniqueReading
from overnight.data.sources.corpus import resolve_corpus
from overnight.reporter import Reporter

TIMED_ARTICLES, TURNS = 1000, 2
SMALL, LARGE, WORDS = 100_000, 1_000_000, 20


def write(path, texts):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    return path


def kept_by_us(path):
    """Return whether each document of a JSON Lines file is kept."""
    corpus = resolve_corpus(DataSettings(sources=[str(path)], workers=1, dedup=True), Reporter())
    with UniqueReading(corpus.sources, corpus.absolute, Reporter(), None, [], path.parent) as reading:
        for _ in reading.everything():
            pass
        return list(reading._kept_flags)


def kept_by_datasketch(path):
    """The same job, by its fastest documented way: shared permutations, and one update for each document."""
    from datasketch import MinHash, MinHashLSH

    def shingles(line):
        words = re.findall(r"\w+", json.loads(line)["text"].lower())
        return {" ".join(gram).encode() for gram in zip(*(words[at:] for at in range(5)), strict=False)}

    index, kept = MinHashLSH(num_perm=112, params=(14, 8)), []
    with path.open("rb") as lines:
        for number, signature in enumerate(MinHash.generator(map(shingles, lines), num_perm=112)):
            kept.append(not index.query(signature))
            index.insert(number, signature, check_duplication=False)
    return kept


def changed(text, draw):
    """Replace 1% of the words, and at least one."""
    words = text.split(" ")
    for at in draw.sample(range(len(words)), max(1, round(len(words) / 100))):
        words[at] = f"changed{draw.randrange(10**6)}"
    return " ".join(words)


def quality(articles, work):
    draw, count = random.Random(0), len(articles)
    kept = kept_by_us(write(work / "copies.jsonl", articles + [changed(text, draw) for text in articles]))
    lost, found = kept[:count].count(0), kept[count:].count(0)
    print(
        f"Copies with 1% of their words changed: {found:,} of {count:,} found, {found / count:.2%}. Target: 95%."
    )
    print(f"Distinct articles: {lost} of {count:,} dropped, {lost / count:.2%}. Target: under 0.1%.")


def speed(articles, work):
    path, seconds = write(work / "timed.jsonl", articles[:TIMED_ARTICLES]), {}
    for function in (kept_by_us, kept_by_datasketch) * TURNS:
        started = time.process_time()
        function(path)
        seconds.setdefault(function, []).append(time.process_time() - started)
    ours, theirs = map(min, seconds.values())
    size = path.stat().st_size / 1e6
    print(
        f"Speed on {size:.0f} MB: {theirs / ours:.1f} times datasketch ({ours:.2f} s, {theirs:.2f} s). Target: 5."
    )


def scaling(articles, work):
    """Measure all of `prepare --dedup`, on documents so short that what is kept for each one shows."""
    words, draw, used = " ".join(articles[:200]).split(), random.Random(0), []
    for count in (SMALL, LARGE):
        path = write(work / "short.jsonl", (" ".join(draw.choices(words, k=WORDS)) for _ in range(count)))
        command = [sys.executable, "-m", "overnight", "prepare", path, "--dedup", "--tokenizer", "char"]
        # A child's peak memory would start at this process's, if a small one did not stand between.
        done = subprocess.run(
            [sys.executable, "-c", MEASURE, *command, "--out", work / f"cache-{count}"],
            capture_output=True,
            check=True,
            env=os.environ | {"OVERNIGHT_HOME": str(work)},
        )
        used.append(json.loads(done.stdout.splitlines()[-1]))
    (small_seconds, small_bytes), (large_seconds, large_bytes) = used
    print(
        f"{LARGE // SMALL} times the documents take {large_seconds / small_seconds:.1f} times as long"
        f" ({small_seconds:.1f} s, {large_seconds:.1f} s), and {(large_bytes - small_bytes) / (LARGE - SMALL):.0f}"
        f" bytes more for each ({small_bytes / 1e6:.0f} MB, {large_bytes / 1e6:.0f} MB). Target: linear, and 300."
    )


MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)])
"""

if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, speed, scaling)}
    if len(sys.argv) < 2 or not parts.keys() >= set(sys.argv[2:]):
        sys.exit(__doc__)
    texts = pq.read_table(sys.argv[1], columns=["text"]).column(0).to_pylist()
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[2:] or parts:
            parts[name](texts, Path(folder))
