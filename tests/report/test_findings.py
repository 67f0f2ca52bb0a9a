import dataclasses

import numpy as np
import pytest
from report_support import copy_of, healthy_rows, write_rows

import overnight
from overnight.config import Budget, Settings
from overnight.planning.choices import resolve
from overnight.planning.facts import CorpusStats
from overnight.planning.speed import Machine
from overnight.run import Run


@pytest.fixture
def found(trained_run, tmp_path):
    run = copy_of(trained_run, tmp_path / "run")

    def findings_for(rows, epochs=0.5):
        text = dataclasses.replace(run.plan.text, tokens=int(rows[-1]["tokens"] / epochs))
        run.write_plan(dataclasses.replace(run.plan, text=text))
        write_rows(run, rows)
        return {each.kind: each for each in overnight.write_report(run.path).findings}

    return findings_for


def changed(rows, key, change):
    return [row | {key: change(row)} if key in row else row for row in rows]


def test_a_healthy_run_that_has_levelled_off_has_no_findings(found):
    assert found(healthy_rows(2000)) == {}
    assert found(healthy_rows(2000), epochs=5) == {}


def test_still_improving_names_the_command_that_doubles_the_budget(found, tmp_path):
    findings = found(changed(healthy_rows(2000), "valid_loss", lambda row: 4 - row["progress"]))
    assert list(findings) == ["still improving"]
    assert "from 3.300 to 3.000 over the last 30%" in findings["still improving"].text
    assert findings["still improving"].advice.endswith(f"overnight resume {tmp_path / 'run'} --steps 300")
    repeated = found(changed(healthy_rows(2000), "valid_loss", lambda row: 4 - row["progress"]), epochs=6)
    assert repeated["still improving"].advice.startswith("Add text")


def test_a_doubled_time_is_spelled_as_it_would_be_typed(found, tmp_path):
    run = Run(tmp_path / "run")
    run.write_settings(run.settings.replace(budget=Budget(time=30)))
    run.write_result(run.result)
    findings = found(changed(healthy_rows(2000), "valid_loss", lambda row: 4 - row["progress"]))
    assert findings["still improving"].advice.endswith("--time 1m")


def test_overfitting_is_a_validation_loss_that_rises_on_repeated_text(found):
    rows = changed(
        healthy_rows(2000), "valid_loss", lambda row: row["valid_loss"] + max(0, row["progress"] - 0.6)
    )
    assert "lowest at step 1,200 (3.000), and has risen to 3.400" in found(rows, epochs=6)["memorising"].text
    assert found(rows, epochs=0.9) == {}


def test_overfitting_is_also_a_gap_that_grows_but_not_harder_validation_text(found):
    recalled = changed(healthy_rows(2000), "loss", lambda row: row["loss"] - row["progress"])
    assert list(found(recalled, epochs=4)) == ["memorising"]
    harder = changed(healthy_rows(2000), "valid_loss", lambda row: row["valid_loss"] + 1)
    assert found(harder, epochs=4) == {}


def test_too_few_tokens_for_the_size(found):
    assert "5.12k tokens" in found(healthy_rows(20))["too few tokens"].text


@pytest.mark.parametrize("tokens", [500_000, 5_000_000, 2_000_000_000])
def test_the_size_that_a_budget_chooses_has_tokens_enough(tokens, trained_run, tmp_path):
    run = copy_of(trained_run, tmp_path / "run")
    choice = resolve(Settings(budget=Budget(tokens=tokens)), CorpusStats(1e11), Machine("cpu"))
    sizes = {name: getattr(choice.config.model, name) for name in ("vocab_size", "parameters")}
    plan = dataclasses.replace(run.plan, expected_tokens=tokens, **sizes)
    (run.path / "run.json").write_text('{"format": 1}')  # It is planned afresh.
    run.write_settings(choice.config)
    run.write_plan(plan)
    assert "too few tokens" not in [each.kind for each in overnight.write_report(run.path).findings]


def test_waiting_for_data_leaves_out_the_first_window(found):
    slow = changed(healthy_rows(2000), "data_wait", lambda row: 0.35)
    assert found(slow)["waiting for data"].text.startswith("35% of")
    assert found(changed(healthy_rows(2000), "data_wait", lambda row: float(row["step"] == 1))) == {}


@pytest.mark.parametrize(
    ("steps", "words"),
    [(1, "for that step only"), (30, "came back 30 steps later"), (2000, "has not come back")],
)
def test_a_spike_is_placed_and_followed(found, steps, words):
    rows = healthy_rows(2000)
    for row in rows[1203 : 1203 + steps]:
        row["loss"] += 3 if row["step"] == 1204 else 2
    text = found(rows)["spike"].text
    assert "at step 1,204" in text and words in text


def test_noisy_batches_are_no_spike(found):
    noise = np.random.default_rng(1).normal(0, 0.3, 20_001)
    assert found(changed(healthy_rows(20_000), "loss", lambda row: row["loss"] + noise[row["step"]])) == {}


def test_a_divergence_is_told_although_its_steps_are_gone(found):
    rows = healthy_rows(2000)
    rows[500] |= {"resumed": True, "skipped_batches": 40}
    assert "after step 500" in found(rows)["spike"].text


def test_a_growing_gap_is_no_overfitting_while_validation_loss_falls(found):
    recalled = changed(healthy_rows(2000), "loss", lambda row: row["loss"] - 2 * row["progress"])
    falling = changed(recalled, "valid_loss", lambda row: 4 - row["progress"] / 2)
    assert list(found(falling, epochs=4)) == ["still improving"]
