"""The parts of `benchmarks/gpu.py` run here at a tiny size, so that none fails for a slip while a card is paid for."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import public_data

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu.py"
ROWS = {"doctor": 1, "speed": 1, "automatic": 1, "recipe": 5, "tuning": 5, "profile": 1, "ranks": 2}


def run(out, *arguments):
    public_data("wiki-valid.parquet")
    done = subprocess.run(
        [sys.executable, SCRIPT, "--small", "--out", out, *arguments], capture_output=True, text=True
    )
    return done, [json.loads(line) for line in out.read_text().splitlines()]


@pytest.mark.parametrize("part", ROWS)
def test_a_part_runs_and_appends_its_figures(part, tmp_path):
    (out := tmp_path / "gpu.jsonl").write_text('{"part": "earlier"}\n')
    done, (earlier, *figures, last) = run(out, "--part", part)
    assert done.returncode == 0, done.stderr
    assert earlier["part"] == "earlier" and last["outcome"] == "passed" and len(figures) == ROWS[part]
    assert all(row.get("tokens_per_second", 1) > 0 and row["device"] for row in figures)


def test_a_failure_stops_no_other_part(tmp_path):
    done, rows = run(tmp_path / "gpu.jsonl", "--part", "speed", "--part", "profile", tmp_path / "missing.txt")
    assert done.returncode == 1 and "missing.txt" in rows[0]["error"]
    assert [row["outcome"] for row in rows if "outcome" in row] == ["exit status 1", "passed"]
