from pathlib import Path

import pytest

from overnight.config import Budget, Settings, flatten, load_settings
from overnight.errors import OvernightError
from overnight.run import settings_yaml
from overnight.units import duration_as_typed, format_count, format_duration, parse_count, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("30m", 1800), ("1.5H", 5400), ("1h30m", 5400), ("2 hours 5 min", 7500)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "30", "1h30", "-5m", "5 weeks", "1,5h", "1:30", pytest.param("1" * 5000 + "!", id="long")]
)
def test_unclear_durations_are_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "count"),
    [("2B", 2 * 10**9), ("1.1m", 1_100_000), ("32,768", 32768), ("1e6", 10**6), ("5_000", 5000)],
)
def test_counts(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["1,5M", "1.5", "many", "nan", "32.000"])
def test_unclear_counts_are_refused(text):
    with pytest.raises(ValueError, match="not a whole number"):
        parse_count(text)


@pytest.mark.parametrize("text", ["1e18", "1000000000000000000", "1,000,000,000,000,000,000", "1e6T"])
def test_a_count_of_nineteen_digits_is_a_whole_number(text):
    assert parse_count(text) == 10**18


@pytest.mark.parametrize("text", ["1e19", "1e999", "9" * 40, "1e9T"])
def test_a_count_beyond_64_bits_is_called_too_large(text):
    with pytest.raises(ValueError, match="too large"):
        parse_count(text)


def test_formatting():
    assert [format_count(n) for n in (999, 999_600, 3.64e9)] == ["999", "1M", "3.64B"]
    assert [format_duration(s) for s in (1.25, 59.6, 28200)] == ["1.2s", "1m00s", "7h50m"]


def test_a_file_overrides_its_preset_and_overrides_override_both(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("preset: 20M\nmodel:\n  layers: 3\n  context: 64\nbudget: {time: 1h}\n")
    settings = load_settings(path, {"model.context": "128", "budget.steps": "5"})
    assert (settings.model.width, settings.model.layers, settings.model.context) == (320, 3, 128)
    assert (settings.budget.time, settings.budget.steps) == (None, 5)


def test_auto_reopens_a_choice():
    assert load_settings("110m", {"training.batch_tokens": "auto"}).training.batch_tokens is None


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "mine.yaml"
    text = "Training:\r\n  Learning_Rate: 1e-3\r\n  prompt: no\r\n  seed: 010\r\n\r\nrecipe: Classic\r\nmodel:\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    settings = load_settings(path)
    assert (settings.training.learning_rate, settings.training.prompt) == (0.001, "no")
    assert (settings.training.seed, settings.recipe) == (10, "classic")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {layer: 2}", "Did you mean model.layers?"),
        ("layers: 2", "Did you mean model.layers?"),
        ("model: {layers: 0}", "model.layers cannot be '0'"),
        ("model: {layers: 2, layers: 3}", "layers is given twice"),
        ("model: {layers: 2}\nmodel.layers: 3", "layers is given twice"),
        ("budget: {time: 30}", "not a duration"),
        ("budget: {time: 1h, steps: 5}", "not --time and --steps"),
        ("training: {learning_rate: .inf}", "training.learning_rate cannot be"),
        ("- 1", "holds no settings"),
        ("a: [", "is not YAML"),
        ("preset: 110", "Did you mean 110m?"),
    ],
)
def test_mistakes_in_a_file_are_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(OvernightError) as error:
        load_settings(tmp_path / "mine.yaml")
    assert message in str(error.value)


@pytest.mark.parametrize("typed", ["8s", "1m", "1m30s", "2h", "1h5m", "1h30m30s", "48h", "2m0.25s"])
def test_a_duration_is_spelled_as_it_would_be_typed(typed):
    assert duration_as_typed(parse_duration(typed)) == typed


def test_every_setting_is_documented():
    manual = "".join(page.read_text("utf-8") for page in Path(__file__).parents[1].glob("docs/*.md"))
    assert [key for key, _ in flatten(Settings().model_dump()) if f"`{key}`" not in manual] == []


def test_another_optimizer_or_schedule_leaves_behind_what_suited_the_files_own(tmp_path):
    chosen = {"training.schedule": "constant", "training.learning_rate": 0.03, "training.seed": 7}
    frozen, path = load_settings(None, chosen).with_recipe(), tmp_path / "config.yaml"
    path.write_text(settings_yaml(frozen))
    assert load_settings(path, {"training.optimizer": "Muon", "training.schedule": "constant"}) == frozen
    other = load_settings(path, {"training.optimizer": "adamw", "training.schedule": "cosine"})
    training = other.with_recipe().training
    assert (training.learning_rate, training.betas, training.grad_clip) == (None, (0.9, 0.95), 1.0)
    assert (training.min_lr_ratio, training.seed) == (0.05, 7)


def test_another_recipe_replaces_the_parts_that_a_frozen_config_spells_out(tmp_path):
    frozen = load_settings(
        None, {"recipe": "classic", "model.rope_base": 50, "training.learning_rate": 0.003}
    ).with_recipe()
    (tmp_path / "config.yaml").write_text(settings_yaml(frozen))
    assert load_settings(tmp_path / "config.yaml") == frozen
    changed = load_settings(tmp_path / "config.yaml", {"recipe": "portable"})
    assert changed.training.learning_rate is None, "AdamW's rate does not suit Muon"
    recipe = changed.resolve_recipe()
    assert (recipe.description, recipe.schedule, recipe.rope_base) == ("Qwen3 block, Muon", "wsd", 50)


@pytest.mark.parametrize("key", ["price", *(f"budget.{name}" for name in Budget.model_fields)])
@pytest.mark.parametrize("value", [0, "0", "0s", -1, "nan", float("inf"), "much", True, [1], 0.5j])
def test_a_budget_that_cannot_be_gets_our_own_words(key, value):
    with pytest.raises(OvernightError, match=r"such as|above zero") as refused:
        load_settings(None, {key: value})
    assert "Input" not in str(refused.value)
    assert ("--time" in str(refused.value)) == (key in ("price", "budget.cost"))
