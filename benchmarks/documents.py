"""Extraction of 1,000 PDFs against pypdfium2 alone on the same cores, and its memory at a tenth of that.

    python benchmarks/documents.py [PDF...]

The files are copied in turn. Without any, they are the two public PDFs that have text. Each measurement is a
whole process with its children, imports included. Ours rejoins the paragraphs, writes the extraction cache
and reads it back. pypdfium2 only returns each page's raw text.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FILES = 1000
ROUNDS = 3


def raw_text(path):
    import pypdfium2

    document = pypdfium2.PdfDocument(path)
    text = "\n".join(page.get_textpage().get_text_range() for page in document)
    document.close()
    return text


def read_with_pypdfium2(folder):
    import multiprocessing

    import pypdfium2  # noqa: F401 (forked processes need not import it again)

    from overnight.data.parallel import allowed_cores

    with multiprocessing.Pool(allowed_cores()) as pool:
        assert all(pool.imap(raw_text, sorted(Path(folder).iterdir()), chunksize=8))
        pool.close()
        pool.join()


def read_ours(folder):
    from overnight.config import DataSettings
    from overnight.data.sources.corpus import read_documents, resolve_corpus
    from overnight.reporter import Reporter

    documents = read_documents(resolve_corpus(DataSettings(sources=[folder]), Reporter()), Reporter())
    assert sum(1 for _ in documents) == len(list(Path(folder).iterdir()))


def measure(function, folder, home):
    """Return the seconds, the CPU seconds, and the peak memory in MB of the largest process."""
    started = time.perf_counter()
    command = [sys.executable, "-P", __file__, "--call", function.__name__, str(folder)]
    process = subprocess.Popen(command, env=os.environ | {"OVERNIGHT_HOME": str(home)})
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{function.__name__} failed"
    memory = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, memory


def copies(originals, count, folder):
    folder.mkdir()
    for number in range(count):
        shutil.copy(originals[number % len(originals)], folder / f"{number:04}.pdf")
    return folder


def main(originals, work):
    many, few = copies(originals, FILES, work / "many"), copies(originals, FILES // 10, work / "few")
    # Side by side, both meet the same drift in the machine's speed.
    with ThreadPoolExecutor() as threads:
        ours, theirs = threads.map(measure, (read_ours, read_with_pypdfium2), [many] * 2, [work / "home"] * 2)
    print(f"CPU time: {ours[1] / theirs[1]:.2f} times pypdfium2 alone ({ours[1]:.1f} s, {theirs[1]:.1f} s).")
    rounds = [
        (measure(read_ours, many, work / f"home-{number}"), measure(read_with_pypdfium2, many, work))
        for number in range(ROUNDS)
    ]
    ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in rounds)
    pairs = ", ".join(f"{ours[0]:.1f} s against {theirs[0]:.1f}" for ours, theirs in rounds)
    print(f"Time: {ratio:.2f} times pypdfium2 alone ({pairs}). Target: 1.3.")
    seconds, cpu_seconds, memory = rounds[0][0]
    print(f"Cores kept busy: {cpu_seconds / seconds:.2f}.")
    print(
        f"Again, from the extraction cache: {measure(read_ours, many, work / 'home-0')[1]:.1f} CPU seconds."
    )
    print(f"Memory: {memory:.0f} MB, and {measure(read_ours, few, work / 'home')[2]:.0f} MB for a tenth.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        from command import public_data

        usual = ("documents/word-processors.pdf", "documents/paper-page.pdf")
        with tempfile.TemporaryDirectory() as folder:
            main(sys.argv[1:] or list(map(public_data, usual)), Path(folder))
