"""A finished sweep of format 1, as a release wrote it. Its third run was refused."""

import csv
import shutil
from pathlib import Path

import pytest
from report_support import drawn

import overnight


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "formats/1-sweep", tmp_path / "stored")


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_it_opens_and_resumes_to_the_table_that_it_had(stored):
    before = table(stored / "sweep/results.csv")
    assert overnight.status(stored / "sweep").state == "finished"
    result = overnight.sweep(out=stored / "sweep")
    assert [row.settings["model.width"] for row in result.results] == [12, 8, 9]
    assert table(result.csv) == before


def test_it_is_reported(stored):
    page = Path(overnight.write_report(stored / "sweep").report)
    assert [run["name"] for run in drawn(page)["runs"]] == ["width-12_seed-0", "width-8_seed-0"]
    assert [point["y"] for point in drawn(page)["settings"][0]["points"]] == pytest.approx(
        [4.8071045, 4.8772255]
    )


def test_a_run_of_it_is_extended(stored):
    run = stored / "sweep/width-8_seed-0"
    assert overnight.resume(run, steps=4, settings={"data.sources": str(stored / "cache")}).steps == 4
    assert "extended" in overnight.sweep(out=stored / "sweep").results[1].problems[0]
