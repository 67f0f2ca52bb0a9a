"""A run that repeats its text returns annealed weights, and stops spending once they cannot improve."""

import pytest
from support import Recorder, metrics, stories, tiny_settings, write_jsonl

import overnight
from overnight.run import Run

UNREGULARISED = tiny_settings(
    training__dropout=0,
    training__weight_decay=0,
    training__head_weight_decay=0,
    training__embedding_weight_decay=0,
    training__eval_every=5,
)


@pytest.fixture
def little(tmp_path):
    return {
        "sources": write_jsonl(tmp_path / "train.jsonl", stories(2)),
        "valid": write_jsonl(tmp_path / "valid.jsonl", stories(2, 1)),
    }


def weights(run):
    return Run(run).model_path.read_bytes()


def test_overfitting_goes_back_anneals_and_ends(little, stop_after, tmp_path):
    told, options = Recorder(), little | {"steps": 400, "settings": UNREGULARISED}
    result = overnight.train(**options, out=tmp_path / "alone", reporter=told)
    rows = metrics(result.run)
    *during, last = (row for row in rows if "valid_loss" in row)
    best = min(during, key=lambda row: row["valid_loss"])
    worst = next(row for row in during[during.index(best) :] if row["valid_loss"] > 1.03 * best["valid_loss"])
    assert worst["step"] < result.steps == last["step"] < 100
    assert rows[-1]["learning_rate"] == pytest.approx(0.05 * max(row["learning_rate"] for row in rows))
    assert result.valid_loss == pytest.approx(last["valid_loss"]) and result.valid_loss < worst["valid_loss"]
    assert sum("the rest of the budget is not spent" in each for each in told.warnings) == 1

    for step in worst["step"], worst["step"] + 1:
        stop_after(step, **options, out=tmp_path / f"{step}")
        overnight.resume(tmp_path / f"{step}")
        assert weights(tmp_path / f"{step}") == weights(result.run)


def test_an_extension_that_overfits_keeps_the_earlier_result(little, tmp_path):
    first = overnight.train(**little, steps=400, out=tmp_path / "run", settings=UNREGULARISED)
    before = weights(first.run)
    more = overnight.resume(first.run, steps=120)
    assert (more.steps, more.valid_loss, weights(first.run)) == (120, first.valid_loss, before)


@pytest.mark.slow
def test_a_time_budget_ends_annealed_after_max_epochs(tmp_path):
    told, text = Recorder(), write_jsonl(tmp_path / "text.jsonl", stories(20))
    settings = tiny_settings(training__max_epochs=2)
    result = overnight.train(text, time="1h", out=tmp_path / "run", settings=settings, reporter=told)
    epoch, rows = Run(result.run).plan.epoch_tokens, metrics(result.run)
    assert result.steps == 2 * epoch // 256
    assert rows[-1]["learning_rate"] == pytest.approx(0.05 * max(row["learning_rate"] for row in rows))
    assert any("read 2 times, so the rest of the budget is not spent" in each for each in told.warnings)
    with pytest.raises(overnight.OvernightError, match="More time would not be spent"):
        overnight.resume(result.run, time="2h")
    more = overnight.resume(result.run, time="2h", settings={"training.max_epochs": 3})
    assert more.steps == 3 * epoch // 256
