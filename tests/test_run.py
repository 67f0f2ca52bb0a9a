"""Run folders that were damaged, edited or left half made, and the commands that their messages print."""

import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from support import Recorder, stories, tiny_settings, write_jsonl
from typer.testing import CliRunner

import overnight
from overnight import OvernightError
from overnight.cli import app
from overnight.data.tokenizer import Tokenizer
from overnight.run import Run

COMMANDS = {
    "resume": lambda run, _: overnight.resume(run),
    "extend": lambda run, _: overnight.resume(run, steps=1000),
    "sample": lambda run, _: overnight.load(run).samples("A", 1, max_tokens=1),
    "eval": lambda run, _: overnight.evaluate(run),
    "export": lambda run, _: overnight.export_model(run, hf=run.parent / "exported"),
    "from": lambda run, text: overnight.train(text, base=run, steps=1, out=run.parent / "tuned"),
}
READERS = ("sample", "eval", "export", "from")


@pytest.fixture
def run(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "my run")


@pytest.fixture(params=["new", "first of its format"])
def any_run(run, request):
    if request.param != "new":
        manifest = json.loads((run / "run.json").read_text())
        del manifest["frozen"], manifest["stages"]
        (run / "run.json").write_text(json.dumps(manifest | {"format": 1}))
    return run


def follow(advice, **placeholders):
    """Run the command that ends a message."""
    words = shlex.split(str(advice).rpartition("overnight ")[2])
    for name, value in placeholders.items():
        words = [word.replace(name, str(value)) for word in words]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def refusal(name, run, text, match):
    with pytest.raises(OvernightError, match=re.escape(str(match))) as refused:
        COMMANDS[name](run, text)
    return refused.value


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def cut(path):
    path.write_bytes(path.read_bytes()[:1000])


def overwrite_end(path):
    path.write_bytes(path.read_bytes()[:-64] + bytes(range(64)))


@pytest.mark.parametrize("spoil", [Path.unlink, cut, overwrite_end])
@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_lost_file_is_written_again_by_following_the_advice(any_run, corpus, name, spoil):
    before = (any_run / name).read_bytes()
    spoil(any_run / name)
    (advice,) = {refusal(command, any_run, corpus, any_run / name).remedy for command in READERS}
    follow(advice)
    assert (any_run / name).read_bytes() == before
    COMMANDS["sample"](any_run, corpus)


def test_the_best_weights_and_the_tokenizer_come_back_without_a_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    text, run = write_jsonl(tmp_path / "few.jsonl", stories(4)), tmp_path / "run"
    settings = tiny_settings(training__dropout=0, training__eval_every=10, training__prompt="A")
    overnight.train(text, steps=30, out=run, settings=settings | {"training.bpe_dropout": 0})
    overnight.resume(run, steps=100, settings={"training.eval_every": 100})
    model, tokenizer = run / "model.safetensors", run / "tokenizer.json"
    before = model.read_bytes(), tokenizer.read_bytes()
    assert before[0] != (run / "checkpoints/step-100/model.safetensors").read_bytes(), "it should overfit"
    model.unlink(), cut(tokenizer), shutil.rmtree(tmp_path / "home")
    moved = text.rename(tmp_path / "moved.jsonl")
    follow(refusal("resume", run, None, tokenizer), PATH=moved)
    assert (model.read_bytes(), tokenizer.read_bytes()) == before


def test_a_model_lost_with_its_checkpoint_is_trained_again(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = Path("run")
    overnight.train(corpus, steps=4, out=run, settings=tiny_settings(training__checkpoint_every=2))
    before = (run / "model.safetensors").read_bytes()
    cut(run / "model.safetensors"), cut(run / "checkpoints/step-4/model.safetensors")
    overnight.resume(run)
    assert (run / "model.safetensors").read_bytes() == before
    cut(run / "model.safetensors"), shutil.rmtree(run / "checkpoints")
    follow(refusal("resume", run, None, "no checkpoint left"))
    assert next(tmp_path.glob("runs/*/model.safetensors")).read_bytes() == before


def test_a_config_cut_short_anywhere_is_refused(run, corpus):
    path = run / "config.yaml"
    whole = path.read_text()
    ends = [match.end() for match in re.finditer("\n", whole[:-1])]
    for length in [0, *ends, *range(5, len(whole) - 20, 37), *range(len(whole) - 20, len(whole) - 1)]:
        path.write_text(whole[:length])
        for command in COMMANDS if length in (0, ends[3], ends[-1]) else ["resume"]:
            refusal(command, run, corpus, path)


def edit(run, section, **changes):
    values = yaml.safe_load((run / "config.yaml").read_text())
    values[section] |= changes
    (run / "config.yaml").write_text(yaml.safe_dump(values))


@pytest.mark.parametrize("change", [{"heads": 4}, {"heads": 3}, {"layers": 1}, {"width": "wide"}])
def test_an_edited_size_is_refused(any_run, corpus, change):
    edit(any_run, "model", **change)
    before = contents(any_run.parent)
    for command in COMMANDS:
        refusal(command, any_run, corpus, any_run / "config.yaml")
    assert contents(any_run.parent) == before


@pytest.mark.parametrize(
    "change", [{"heads": 4, "kv_heads": 4}, {"rope_base": 500}, {"qk_norm": False}, {"context": 64}]
)
def test_an_edit_that_the_weights_would_not_show_is_refused(run, corpus, change):
    edit(run, "model", **change)
    for command in ("resume", "sample"):
        assert f"began with model.{next(iter(change))}=" in refusal(command, run, corpus, "config.yaml").cause


def test_editing_what_resume_may_change_is_harmless(any_run):
    edit(any_run, "training", micro_batch=2, weight_decay=0.5, checkpoint_every="1m", precision=None)
    edit(any_run, "budget", steps=152)
    tokenizer = any_run / "tokenizer.json"
    tokenizer.write_text(json.dumps(json.loads(tokenizer.read_text()), indent=1), newline="\r\n")
    assert overnight.resume(any_run).steps == 152


def test_another_tokenizer_of_the_same_size_is_refused(any_run, corpus):
    path = any_run / "tokenizer.json"
    own, layout = path.read_bytes(), json.loads(path.read_text())
    vocabulary = layout["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    path.write_text(json.dumps(layout))
    assert Tokenizer.load(path).vocab_size == 300
    (advice,) = {refusal(command, any_run, corpus, f"{path} is not the").remedy for command in COMMANDS}
    path.unlink()
    follow(advice)
    assert path.read_bytes() == own


@pytest.mark.parametrize("renames", range(3))
def test_a_train_killed_while_it_makes_its_folder_works_again(
    trained_run, corpus, tmp_path, monkeypatch, renames
):
    out, killed, real, count = tmp_path / "run", tmp_path / "killed", os.replace, iter(range(99))

    def replace(*paths):
        if next(count) == renames:
            shutil.copytree(out, killed)  # It is what a kill at this moment leaves.
            raise KeyboardInterrupt
        real(*paths)

    def train(out):
        return overnight.train(
            corpus, base=trained_run, steps=1, out=out, settings={"training.valid_bytes": 200}
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace)
        train(out)
    assert not out.exists()
    refusal("resume", killed, None, "same `train` command again")
    (killed / "notes.txt").write_text("mine")
    before = contents(killed)
    with pytest.raises(OvernightError, match="something else"):
        train(killed)
    assert contents(killed) == before
    (killed / "notes.txt").unlink()
    assert train(killed).steps == 1
    assert {path.name for path in killed.glob(".*")} <= {".lock"}


@pytest.mark.parametrize(("name", "text"), [("config.yaml", "budget: {steps: 3}"), ("base.json", "{}")])
def test_a_users_file_with_one_of_our_names_is_left_alone(trained_run, tmp_path, name, text):
    settings = Run(trained_run).settings
    (tmp_path / name).write_text(text)
    with pytest.raises(OvernightError, match="something else"):
        Run.create(tmp_path, settings)
    assert contents(tmp_path) == {tmp_path / name: text.encode()}
    (tmp_path / name).unlink()
    (tmp_path / "config.yaml").touch()  # An earlier version left this when it was killed.
    assert Run.create(tmp_path, settings).settings == settings


@pytest.mark.parametrize("stage", ["Fitting bigrams", "Trying a step", "Scoring the base model"])
def test_ctrl_c_before_the_first_step_leaves_a_run_that_resumes(trained_run, corpus, tmp_path, stage):
    class Interrupted(Recorder):
        def task(self, description, *given, **named):
            if description == stage:
                signal.raise_signal(signal.SIGINT)
            return super().task(description, *given, **named)

    start = (
        {"base": trained_run} if "base" in stage else {"settings": tiny_settings(training__bigram_tokens=999)}
    )
    run, said = tmp_path / "my run", Interrupted()
    with pytest.raises(KeyboardInterrupt):
        overnight.train(corpus, steps=2, out=run, reporter=said, **start)
    assert not said.warnings
    with pytest.raises(OvernightError, match="already holds a run") as again:
        overnight.train(corpus, steps=2, out=run, **start)
    for advice in (again.value, refusal("sample", run, None, "no model yet"), said.infos[-1]):
        assert str(advice).endswith(Run(run).command("resume"))
    follow(said.infos[-1])
    assert Run(run).result.steps == 2


def test_out_of_memory_during_an_exchange_gives_a_command_that_works(corpus, tmp_path, monkeypatch):
    from overnight.training.trainer import Trainer

    def fail(trainer, *_):
        trainer._exchanging = True
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(OvernightError, match="exchanging") as stopped:
        patch.setattr(Trainer, "forward_backward", fail)
        overnight.train(
            corpus, steps=2, out=tmp_path / "run", settings=tiny_settings(training__micro_batch=8)
        )
    follow(stopped.value)
    assert Run(tmp_path / "run").finished and Run(tmp_path / "run").settings.training.micro_batch == 4
