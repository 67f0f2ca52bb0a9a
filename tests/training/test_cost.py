import shutil

import pytest

import overnight
from overnight import OvernightError
from overnight.config import load_settings
from overnight.run import Run


def test_dollars_become_time_and_are_stored_as_dollars(tmp_path):
    settings = load_settings(overrides={"budget.cost": "$4", "price": "0.5"})
    assert settings.budget.time == 8 * 3600
    run = Run.create(tmp_path / "run", settings)
    assert "time" not in run.config_path.read_text()
    assert run.settings == settings
    assert load_settings(run.config_path, {"budget.cost": 6}).budget.time == 12 * 3600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": 4}, "Add --price"),
        ({"cost": "4,50", "price": 1}, "budget.cost cannot be '4,50'"),
        ({"cost": 4, "price": 0}, "price cannot be 0"),
        ({"cost": 0.0001, "price": 1}, "Give a --cost that buys"),
    ],
)
def test_mistakes_are_named(corpus, tmp_path, options, message):
    with pytest.raises(OvernightError, match=message):
        overnight.train(corpus, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_is_extended_in_dollars_at_one_price(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    before = Run(run).result
    with pytest.raises(OvernightError, match="Add --price"):
        overnight.resume(run, cost=1)
    dollars = round(before.seconds + 6) / 100
    assert overnight.resume(run, cost=dollars, price=36).steps > before.steps
    assert Run(run).finished and Run(run).plan.budget.time == pytest.approx(100 * dollars)
    with pytest.raises(OvernightError, match="price is fixed"):
        overnight.resume(run, cost=9, price=1)
