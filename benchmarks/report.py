"""What refreshing the report costs a run, against reading all of `metrics.jsonl` once.

    python benchmarks/report.py RUN

RUN is any finished run. A copy of it is given more and more rows, in the 40 intervals of a long run.
"""

import importlib
import itertools
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from overnight.reporter import Reporter
from overnight.run import Run

INTERVALS = 40


def milliseconds(work):
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def refreshes(run, rows, steps):
    from overnight.report import RunPage

    page, times, numbered = RunPage(run, Reporter()), [], enumerate(itertools.cycle(rows), 1)
    run.metrics_path.unlink()
    for _ in range(INTERVALS):
        interval = [
            {key: value for key, value in row.items() if not key.startswith(("valid", "sample"))}
            | {"step": step, "tokens": step * rows[0]["tokens"], "seconds": step / 4}
            for step, row in itertools.islice(numbered, steps // INTERVALS)
        ]
        interval[-1] = rows[-1] | interval[-1]
        with run.metrics_path.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in interval)
        times.append(milliseconds(page.refresh))
    return times


def main(original):
    print(f"import: {milliseconds(lambda: importlib.import_module('overnight.report')):.0f} ms")
    rows = list(Run.open(original).metrics())
    with tempfile.TemporaryDirectory() as folder:
        run = Run(
            shutil.copytree(original, Path(folder, "run"), ignore=shutil.ignore_patterns("checkpoints"))
        )
        for steps in (1000, 100_000):
            times = refreshes(run, rows, steps)
            late, reading = statistics.median(times[-5:]), milliseconds(lambda: list(run.metrics()))
            print(
                f"{steps:,} rows: first refresh {times[0]:.0f} ms, last ones {late:.0f} ms,"
                f" which is {late / reading:.2f} times one reading ({reading:.0f} ms)"
            )


if __name__ == "__main__":
    main(sys.argv[1])
