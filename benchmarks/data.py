"""Speed and memory of `prepare`, as ratios within one run.

    python benchmarks/data.py PARQUET [learning] [encoding] [scaling]

PARQUET has a `text` column of about 100 MB. Each measurement is a whole process, imports included.
`scaling` needs 3 GB of free disk.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VOCABULARY = 32_768
COPIES = 10


def read_texts(path):
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text"]):
        yield batch.column(0).to_pylist()


def learn_ours(parquet, out):
    from overnight.data.tokenizer.bpe import learn_bpe

    learn_bpe((text.encode() for texts in read_texts(parquet) for text in texts), VOCABULARY).save(out)


def learn_with_tokenizers(parquet, out):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    from overnight.data.tokenizer import END_OF_TEXT, PADDING
    from overnight.data.tokenizer.chat import TURN_END, TURN_START
    from overnight.data.tokenizer.splits import LLAMA3_SPLIT

    tokenizer = Tokenizer(models.BPE())
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated"), byte_level]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        initial_alphabet=byte_level.alphabet(),
        special_tokens=[TURN_START, TURN_END, PADDING, END_OF_TEXT],
        show_progress=False,
    )
    tokenizer.train_from_iterator(read_texts(parquet), trainer)
    tokenizer.save(out)


def prepare_ours(source, tokenizer, out):
    from overnight.config import DataSettings
    from overnight.data.cache.prepare import prepare_cache
    from overnight.data.sources.corpus import resolve_corpus
    from overnight.reporter import Reporter

    settings, reporter = DataSettings(sources=[source], tokenizer=tokenizer), Reporter()
    corpus = resolve_corpus(settings, reporter)
    prepare_cache(corpus, settings, tokens=None, out=Path(out), verify=False, reporter=reporter).verify(
        reporter
    )


def prepare_with_tiktoken(folder, tokenizer, out):
    """Only the core of the job: no validation text, no count of duplicates, no shuffle and no sync."""
    import json

    import numpy as np
    import tiktoken

    from overnight.data.cache import SHARD_TOKENS
    from overnight.data.parallel import default_workers
    from overnight.data.tokenizer.splits import LLAMA3_SPLIT, SPELLED_BYTES

    vocabulary = json.loads(Path(tokenizer).read_bytes())["model"]["vocab"]
    ranks = {token.translate(SPELLED_BYTES).encode("latin-1"): rank for token, rank in vocabulary.items()}
    encoding = tiktoken.Encoding("same", pat_str=LLAMA3_SPLIT, mergeable_ranks=ranks, special_tokens={})
    Path(out).mkdir()
    pending, checksums = [], {}

    def write_shard():
        path, content = Path(out, f"{len(checksums)}.bin"), np.concatenate(pending).tobytes()
        path.write_bytes(content)
        checksums[path] = hashlib.sha256(content).digest()
        pending.clear()

    for parquet in sorted(Path(folder).iterdir()):
        for texts in read_texts(parquet):
            rows = encoding.encode_ordinary_batch(texts, num_threads=default_workers())
            pending += [np.array([*row, VOCABULARY - 1], np.uint16) for row in rows]
            if sum(map(len, pending)) >= SHARD_TOKENS:
                write_shard()
    if pending:
        write_shard()
    assert all(hashlib.sha256(path.read_bytes()).digest() == checksum for path, checksum in checksums.items())


def write_text(parquet, size, out):
    with Path(out).open("wb") as file:
        while file.tell() < int(size):
            for texts in read_texts(parquet):
                if file.tell() < int(size):
                    file.write("\n\n".join(texts).encode())


def measure(function, *arguments):
    """Seconds, and peak memory in MB, of a process that calls `function`."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, "--call", function.__name__, *map(str, arguments)]
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{function.__name__} failed"
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(parquet, parts, work):
    tokenizer = work / "tokenizer.json"

    def prepared(function, source):
        result = measure(function, source, tokenizer, work / "out")
        shutil.rmtree(work / "out")
        return result

    def copies(count):
        folder = work / f"{count}-copies"
        if not folder.exists():
            folder.mkdir()
            for number in range(count):
                shutil.copy(parquet, folder / f"{number}.parquet")
        return folder

    def show_growth(name, small, large, factor):
        print(
            f"{name}: {factor:.1f} times the text takes {large[0] / small[0]:.1f} times as long"
            f" ({small[0]:.1f} s, {large[0]:.1f} s) and {large[1] / small[1]:.2f} times the memory"
            f" ({small[1]:.0f} MB, {large[1]:.0f} MB). Target: linear, and 1.3."
        )

    ours, _ = measure(learn_ours, parquet, tokenizer)
    if "learning" in parts:
        theirs, _ = measure(learn_with_tokenizers, parquet, work / "theirs.json")
        print(f"Learning: {theirs / ours:.1f} times tokenizers ({ours:.1f} s, {theirs:.1f} s). Target: 2.")
    if "encoding" in parts:
        for count in (1, COPIES):
            ours, theirs = (
                prepared(each, copies(count))[0] for each in (prepare_ours, prepare_with_tiktoken)
            )
            print(
                f"Encoding x{count}: {theirs / ours:.1f} times tiktoken ({ours:.1f} s, {theirs:.1f} s). Target: 4."
            )
    if "scaling" in parts:
        show_growth("Parquet", *(prepared(prepare_ours, copies(count)) for count in (1, COPIES)), COPIES)
        small, large = work / "small.txt", work / "large.txt"
        measure(write_text, parquet, 10**8, small)
        measure(write_text, parquet, 10**9, large)
        factor = large.stat().st_size / small.stat().st_size
        show_growth("One text file", prepared(prepare_ours, small), prepared(prepare_ours, large), factor)


if __name__ == "__main__":
    everything = {"learning", "encoding", "scaling"}
    if sys.argv[1:2] == ["--call"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    elif len(sys.argv) < 2 or not everything.issuperset(sys.argv[2:]):
        sys.exit(__doc__)
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(sys.argv[1], sys.argv[2:] or everything, Path(folder))
