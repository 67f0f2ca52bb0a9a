import json
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
from support import (
    Recorder,
    metrics,
    overnight_json,
    posix_only,
    running,
    stories,
    tiny_flags,
    tiny_settings,
    wait_for,
    write_jsonl,
)

import overnight
from overnight.errors import Stopped
from overnight.run import Run
from overnight.training.checkpoints import saved_checkpoints

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


def weights(run):
    return Path(run, "model.safetensors").read_bytes()


def last_step(run):
    return max((row["step"] for row in Run(run).metrics()), default=0)


@posix_only
@pytest.mark.slow
def test_kills_at_random_moments_change_no_bit(corpus, tmp_path):
    settings = {"training__checkpoint_every": 3, "training__dropout": 0.1, "training__precision": None}
    settings["training__bpe_dropout"] = 0.2
    overnight.train(corpus, steps=200, out=tmp_path / "alone", settings=tiny_settings(**settings))
    run, moments = tmp_path / "killed", random.Random(0)
    arguments = ["train", corpus, "--steps", 200, "--out", run, *tiny_flags(**settings)]
    for target in (20, 60, 110):
        with running(*arguments) as process:
            wait_for(lambda: last_step(run) >= target, process)  # noqa: B023
            time.sleep(moments.uniform(0, 0.03))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert overnight.load(run).generate("The", max_tokens=3, temperature=0)
        arguments = ["resume", run]
    assert overnight_json(*arguments)["steps"] == 200
    assert weights(run) == weights(tmp_path / "alone")
    assert [(row["step"], row["loss"]) for row in metrics(run)] == [
        (row["step"], row["loss"]) for row in metrics(tmp_path / "alone")
    ]
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["step-198", "step-200"]


@posix_only
@pytest.mark.slow
def test_ctrl_c_saves_and_a_second_process_is_kept_out(corpus, tmp_path):
    run = tmp_path / "run"
    with running("train", corpus, "--steps", 10**5, "--out", run, *tiny_flags()) as process:
        wait_for(lambda: last_step(run) >= 10, process)
        with pytest.raises(overnight.OvernightError, match="Another process"):
            overnight.resume(run)
        process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "overnight resume" in said and "Traceback" not in said
    assert (run / f"checkpoints/step-{last_step(run)}").is_dir()
    assert overnight.load(run).score("The cook sold the map.").loss < 5


@posix_only
@pytest.mark.slow
def test_time_asleep_or_dead_is_not_charged(corpus, tmp_path):
    run = tmp_path / "run"
    with running("train", corpus, "--time", "1h", "--out", run, *tiny_flags()) as process:
        wait_for(lambda: last_step(run) >= 10, process)
        process.send_signal(signal.SIGSTOP)
        time.sleep(5)
        asleep_at = last_step(run)
        process.send_signal(signal.SIGCONT)
        wait_for(lambda: last_step(run) >= asleep_at + 20, process)
        process.terminate()
        process.wait(60)
    assert process.returncode == 143
    before = metrics(run)
    assert before[-1]["seconds"] - before[asleep_at - 1]["seconds"] < 5
    result = overnight.resume(run, time=before[-1]["seconds"] + 6)
    after = metrics(run)[len(before)]
    assert after["resumed"] and after["seconds"] > before[-1]["seconds"] and result.steps > len(before)


@pytest.mark.parametrize("recipe", ["portable", "classic"])
def test_a_moved_run_rebuilds_its_missing_cache(stop_after, tmp_path, recipe):
    corpus = write_jsonl(tmp_path / "text.jsonl", stories(100, seed=3))
    settings = tiny_settings(recipe=recipe)
    overnight.train(corpus, steps=30, out=tmp_path / "alone", settings=settings)
    stop_after(12, corpus, steps=30, out=tmp_path / "here", settings=settings)
    shutil.rmtree(Run(tmp_path / "here").plan.text.cache)
    result = overnight.resume((tmp_path / "here").rename(tmp_path / "there"))
    assert result.run == str(tmp_path / "there")
    assert weights(result.run) == weights(tmp_path / "alone")


def test_changed_text_is_refused_and_moved_text_can_be_named(stop_after, tmp_path):
    corpus, run = write_jsonl(tmp_path / "text.jsonl", stories(100, seed=4)), tmp_path / "run"
    stop_after(5, corpus, steps=10, out=run, settings=tiny_settings())
    shutil.rmtree(Run(run).plan.text.cache)
    moved = corpus.rename(tmp_path / "moved.jsonl")
    with pytest.raises(overnight.OvernightError, match=r"--set data\.sources"):
        overnight.resume(run)
    write_jsonl(corpus, stories(100, seed=5))
    with pytest.raises(overnight.OvernightError, match="no longer what this run was trained on"):
        overnight.resume(run)
    assert overnight.resume(run, settings={"data.sources": str(moved)}).steps == 10


@pytest.mark.parametrize("victim", ["model.safetensors", "optimizer.safetensors", "state.json"])
def test_a_damaged_checkpoint_falls_back_aloud(stop_after, corpus, tmp_path, victim):
    settings, run, told = tiny_settings(training__checkpoint_every=10), tmp_path / "run", Recorder()
    overnight.train(corpus, steps=30, out=tmp_path / "alone", settings=settings)
    stop_after(15, corpus, steps=30, out=run, settings=settings)
    path = run / "checkpoints/step-15" / victim
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    overnight.resume(run, reporter=told)
    assert any("step-15 is damaged: going back to step-10" in warning for warning in told.warnings)
    assert weights(run) == weights(tmp_path / "alone")


@pytest.mark.slow
def test_a_signal_does_not_cost_an_evaluation_or_the_best_weights(stop_after, tmp_path):
    text = write_jsonl(tmp_path / "little.jsonl", stories(10))
    overnight.train(text, steps=120, out=tmp_path / "alone", settings=tiny_settings())
    stop_after(60, text, steps=120, out=tmp_path / "run", settings=tiny_settings())
    overnight.resume(tmp_path / "run")
    scores = [[row.get("valid_loss") for row in metrics(tmp_path / run)] for run in ("run", "alone")]
    assert scores[0] == scores[1] and scores[0][59] is not None
    assert weights(tmp_path / "run") == weights(tmp_path / "alone")


def test_extending_by_epochs_takes_all_of_the_text(tmp_path):
    corpus, run = write_jsonl(tmp_path / "text.jsonl", stories(150, seed=7)), tmp_path / "run"
    settings = tiny_settings(data__shard_tokens=2048, analysis__tokens=0)
    overnight.train(corpus, steps=10, out=run, settings=settings)
    whole = overnight.prepare(corpus, settings={"data.vocab_size": 300}).train_tokens
    assert Run(run).plan.text.tokens < whole / 4
    assert overnight.resume(run, epochs=0.5).steps == whole // 2 // 256


def test_paths_may_be_named_from_the_home_folder(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    (tmp_path / "seed.yaml").write_text("training: {seed: 7}")
    overnight.prepare(corpus, out="~/cache", settings={"data.vocab_size": 300})
    settings = {key: value for key, value in tiny_settings().items() if key != "data.vocab_size"}
    overnight.train("~/cache", steps=2, out="~/run", config="~/seed.yaml", settings=settings)
    assert overnight.resume("~/run").run == str(tmp_path / "run")
    assert Run(tmp_path / "run").settings.training.seed == 7


def test_a_finished_run_says_so(trained_run):
    told, before = Recorder(), weights(trained_run)
    assert overnight.resume(trained_run, reporter=told).steps == 150
    assert overnight.resume(trained_run, steps=150).steps == 150
    assert "already finished" in told.infos[0] and weights(trained_run) == before


def test_extending_warms_again_grows_the_cache_and_keeps_the_finished_model(tmp_path, around_steps):
    corpus, run = write_jsonl(tmp_path / "text.jsonl", stories(900, seed=6)), tmp_path / "run"
    settings = tiny_settings(data__shard_tokens=4096, analysis__tokens=0, training__checkpoint_every=10)
    first = overnight.train(corpus, steps=20, out=run, settings=settings)
    finished, small, seen = weights(run), Run(run).plan.text.tokens, set()
    with around_steps(lambda step, *_: seen.add(weights(run)) or step()):
        second = overnight.resume(run, tokens=120 * 256, settings={"data.workers": 1})
    assert Run(run).settings.data.workers == 1
    assert seen == {finished} and weights(run) != finished
    assert second.steps == 120 and second.valid_loss < first.valid_loss
    assert small < 120 * 256 <= Run(run).plan.text.tokens
    rates = [row["learning_rate"] / metrics(run)[0]["learning_rate"] for row in metrics(run)]
    assert [rates[19], rates[20], rates[24], rates[-1]] == pytest.approx([0.05, 0.2, 1, 0.05])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 100}, "total"),
        ({"settings": {"model.layers": 3}}, "model.layers is fixed"),
        ({"settings": {"data.sources": "absent.txt"}}, "absent.txt does not exist"),
    ],
)
def test_what_cannot_change_is_refused(trained_run, change, message):
    before = (trained_run / "config.yaml").read_text()
    with pytest.raises(overnight.OvernightError, match=message):
        overnight.resume(trained_run, **change)
    assert (trained_run / "config.yaml").read_text() == before


def test_more_checkpoints_are_kept_on_request(corpus, tmp_path):
    settings = tiny_settings(training__keep_checkpoints=4, training__checkpoint_every=3)
    overnight.train(corpus, steps=40, out=tmp_path / "run", settings=settings)
    kept = sorted(int(path.name[5:]) for path in (tmp_path / "run/checkpoints").iterdir())
    assert kept == [10, 20, 30, 39, 40]
    overnight.resume(tmp_path / "run", steps=80, settings={"training.checkpoint_every": 1000})
    assert list(saved_checkpoints(Run(tmp_path / "run"))) == [10, 20, 30, 40, 50, 60, 70, 80]


@pytest.mark.parametrize("damage", ["", "{}", "[1]", '{"step": 5, "tok', "\0\0\0"])
def test_a_damaged_line_of_the_log_alone_is_skipped_aloud(trained_run, tmp_path, damage):
    run, told = Run(shutil.copytree(trained_run, tmp_path / "run")), Recorder()
    lines = run.metrics_path.read_text().splitlines()
    run.metrics_path.write_text("\n".join([*lines[:4], damage, *lines[5:], '{"step": 151, "tok']))
    file = run.metrics_path.stat().st_ino
    overnight.resume(run.path, steps=152, reporter=told)
    assert [row["step"] for row in run.metrics()] == [1, 2, 3, 4, *range(6, 153)]
    assert sum("1 damaged line" in warning and "line 5" in warning for warning in told.warnings) == 1
    assert run.metrics_path.stat().st_ino == file, "a long log is not written again"


@posix_only
def test_a_signal_is_answered_while_the_step_still_runs(corpus, tmp_path, around_steps):
    told = Recorder()

    def slow(step, *_):
        signal.raise_signal(signal.SIGINT)
        wait_for(lambda: any(line.startswith("Stopping and saving") for line in told.infos), seconds=30)
        return step()

    with around_steps(slow), pytest.raises(Stopped):
        overnight.train(corpus, steps=5, out=tmp_path / "run", settings=tiny_settings(), reporter=told)
    assert last_step(tmp_path / "run") == 1


@posix_only
def test_a_full_disk_keeps_the_last_good_checkpoint(stop_after, corpus, tmp_path):
    import resource

    settings, run, told = tiny_settings(training__checkpoint_every=10), tmp_path / "run", Recorder()
    overnight.train(corpus, steps=40, out=tmp_path / "alone", settings=settings)
    stop_after(15, corpus, steps=40, out=run, settings=settings)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(overnight.OvernightError, match="disk space"):
            overnight.resume(run, reporter=told)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert any("last good one is kept" in warning for warning in told.warnings)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["step-15"]
    assert weights(overnight.resume(run).run) == weights(tmp_path / "alone")


def test_a_run_and_a_cache_of_format_1_open_and_resume(tmp_path):
    stored = shutil.copytree(FORMAT_1, tmp_path / "stored")
    expected = json.loads((stored / "expected.json").read_text())
    assert overnight.prepare(stored / "cache").train_tokens == expected["train_tokens"]
    assert overnight.load(stored / "run").score(expected["text"]).loss == pytest.approx(
        expected["loss"], abs=1e-4
    )
    result = overnight.resume(stored / "run", settings={"data.sources": str(stored / "cache")})
    assert (result.steps, result.valid_loss) == (20, pytest.approx(expected["valid_loss"], abs=1e-3))


def test_a_newer_format_is_refused(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "run.json").write_text('{"format": 3, "plan": "another thing"}')
    with pytest.raises(overnight.OvernightError, match="format 3"):
        overnight.resume(run)
