"""The parts of `benchmarks/gpu.py` run here at a tiny size, so that none fails for a slip while a card is paid for."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import public_data

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu.py"
ROWS = {"doctor": 1, "speed": 1, "automatic": 1, "recipe": 5, "tuning": 5, "ranks": 2}


def rows_of(out):
    return [json.loads(line) for line in out.read_text().splitlines()]


@pytest.mark.parametrize("part", ROWS)
def test_a_part_runs_and_appends_its_figures(part, tmp_path, monkeypatch):
    public_data("wiki-valid.parquet")
    (out := tmp_path / "gpu.jsonl").write_text('{"part": "earlier"}\n')
    monkeypatch.syspath_prepend(SCRIPT.parent)
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--small", "--here", "--out", str(out), "--part", part])
    importlib.import_module("gpu").main()
    earlier, *figures = rows_of(out)
    assert earlier["part"] == "earlier" and len(figures) == ROWS[part]
    assert all(row.get("tokens_per_second", 1) > 0 and row["device"] for row in figures)


def test_a_failure_stops_no_other_part(tmp_path):
    out, parts = tmp_path / "gpu.jsonl", ["--part", "speed", "--part", "profile"]
    done = subprocess.run([sys.executable, SCRIPT, "--small", "--out", out, *parts, tmp_path / "missing.txt"])
    failure, first, profile, second = rows_of(out)
    assert done.returncode == 1 and "missing.txt" in failure["error"] and profile["calls_and_milliseconds"]
    assert (first["outcome"], second["outcome"]) == ("exit status 1", "passed")
