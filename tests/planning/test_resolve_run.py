"""What a run's folder holds after its request has been resolved, extended or refused."""

import random
import shutil
import string

import pytest
import yaml
from support import tiny_settings

import overnight
from overnight import OvernightError
from overnight.config import Settings, load_settings
from overnight.models.device import Device
from overnight.planning.hardware import Hardware
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.overrides import apply_overrides
from overnight.setup.resolve import resolve_run
from overnight.training.budget import Stopwatch


@pytest.fixture(scope="module")
def original(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("resolved") / "run"
    return Run(overnight.train(corpus, steps=4, out=out, settings=tiny_settings(model__rope_base=500)).run)


@pytest.fixture
def run(original, tmp_path):
    return Run(shutil.copytree(original.path, tmp_path / "run"))


def contents(run):
    return {
        path: path.read_bytes() for path in run.path.rglob("*") if path.is_file() and path.name != ".lock"
    }


def test_the_recipe_is_spelled_out_and_a_fine_tuning_inherits_the_architecture(original, corpus, tmp_path):
    stored = yaml.safe_load(original.config_path.read_text())
    assert vars(Settings().resolve_recipe()).keys() <= stored["model"].keys() | stored["training"].keys()
    (text := tmp_path / "short.txt").write_text("The cat sat on the mat. " * 6)
    tuned = Run(overnight.train(text, base=str(original.path), epochs=3, out=tmp_path / "tuned").run)
    config = tuned.read_config()
    assert (config.model.rope_base, config.training.optimizer) == (500, "adamw")
    with pytest.raises(OvernightError, match="qk_norm would change"):
        overnight.train(corpus, base=str(original.path), steps=2, settings={"model.qk_norm": False})


@pytest.mark.parametrize(
    ("settings", "memory", "message"),
    [
        ({"training.device": "mps"}, None, "mps"),
        ({"training.parallel": "fsdp"}, None, "Muon needs whole"),
        ({"training.weight_decay": "auto"}, None, "only for a new run"),
        ({"training.micro_batch": 1}, 1000, "Weights and optimizer need"),
    ],
)
def test_a_refused_resume_changes_nothing(run, settings, memory, message, monkeypatch):
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    if memory:
        monkeypatch.setattr(Device, "memory", memory)
    before = contents(run)
    with pytest.raises(OvernightError, match=message):
        overnight.resume(run.path, steps=6, settings=settings)
    assert contents(run) == before


def test_a_job_that_starts_later_takes_back_the_overrides_that_it_refuses(run):
    before = contents(run)
    apply_overrides(run, {"budget.steps": 6, "training.parallel": "fsdp"})
    with pytest.raises(OvernightError, match="Muon needs whole"):
        overnight.resume(run.path)
    assert contents(run) == before


def test_a_vocabulary_that_was_chosen_without_bigrams_does_not_get_them(tmp_path):
    draw = random.Random(0).choices
    words = ["".join(draw(string.ascii_lowercase, k=3)) for _ in range(3000)]
    (text := tmp_path / "words.txt").write_text(
        "\n".join(" ".join(draw(words, k=20)) for _ in range(125_000))
    )

    def chosen(seconds):
        settings = load_settings(None, {"data.sources": [str(text)], "budget.time": f"{seconds}s"})
        run = Run.create(tmp_path / f"run-{seconds}", settings)
        hardware, stopwatch = Hardware("CPU", "cpu", "fp32", 10**10, 1), Stopwatch(started=float("inf"))
        config = resolve_run(run, Machine("cpu", 8e10), hardware, stopwatch, Reporter())
        return bool(config.training.bigram_tokens), config.model.vocab_size > 4096

    assert [chosen(seconds) for seconds in (200, 650)] == [(True, True), (False, False)]


def test_an_extension_is_planned_from_what_it_adds(run):
    def extended(total, spent):
        apply_overrides(run, {"budget.time": total})
        stopwatch = Stopwatch(started=float("inf"))
        stopwatch.add(spent)
        config = resolve_run(run, Machine(), Hardware("CPU", "cpu", "fp32", 10**10, 1), stopwatch, Reporter())
        return config.training.compile, run.plan.expected_tokens

    run.write_settings(run.settings.replace(training=run.settings.training.replace(compile=None)))
    long, short = extended("10h", spent=0), extended("11h", spent=11 * 3600 - 360)
    assert (long[0], short[0]) == (True, False)
    assert short[1] == pytest.approx(long[1] / 100, rel=0.05)
