"""A finished sweep of format 1, as a release wrote it. Its third run was refused."""

import csv
import dataclasses
import shutil
from pathlib import Path

import pytest
from report_support import drawn

import overnight
from overnight.comparison.folder import SweepFolder
from overnight.run import Run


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


def test_a_run_that_had_not_begun_takes_the_cache_of_the_others(stored):
    folder = SweepFolder(stored / "sweep")
    first, _, last = folder.read().trials
    begun, new = folder.run_of(last), folder.run_of(first)
    text = dataclasses.replace(begun.plan.text, cache=str(stored / "cache"))
    begun.write_plan(dataclasses.replace(begun.plan, text=text))
    shutil.rmtree(new.path)
    Run.create(new.path, folder.settings)
    folder.update(dataclasses.replace(first, state="pending"))
    assert overnight.sweep(out=folder.path, procs=1).results[1].mean == pytest.approx(4.8772255, rel=1e-4)
