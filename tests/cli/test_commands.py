import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import COMMAND, overnight, overnight_json, posix_only, public_data, tiny_flags

from overnight import OvernightError, inspect, prepare
from overnight.run import Run

pytestmark = pytest.mark.slow

TRAIN_KEYS = {"run", "ranks", "steps", "tokens", "parameters", "seconds", "train_seconds"}
TRAIN_KEYS |= {"valid_loss", "valid_bits_per_byte", "valid_bytes"}


def test_text_to_sample_with_no_other_flag(corpus, tmp_path):
    done = overnight("train", corpus, "--steps", 30, "--json", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert set(result) >= TRAIN_KEYS
    assert "parameters" in done.stderr and "bits per byte" in done.stderr and "\x1b" not in done.stderr
    run = tmp_path / result["run"]
    expected = {"config.yaml", "tokenizer.json", "model.safetensors", "metrics.jsonl", "checkpoints"}
    assert expected <= {path.name for path in run.iterdir()}
    greedy = ["sample", run, "The cook", "--temperature", 0, "--max-tokens", 12]
    sample = overnight_json(*greedy)
    assert len(sample["ids"]) == 12
    assert overnight(*greedy).stdout == f"The cook{sample['text']}\n"


def test_shakespeare_by_characters(tmp_path):
    cache = tmp_path / "cache"
    result = overnight_json("prepare", public_data("shakespeare.txt"), "--tokenizer", "char", "--out", cache)
    assert (result["vocab_size"], result["train_tokens"], result["valid_tokens"]) == (65, 1_003_854, 111_540)
    assert overnight_json("inspect", cache, "--encode", "hi there")["ids"] == [46, 47, 1, 58, 46, 43, 56, 43]
    assert "'é'" in overnight("inspect", cache, "--encode", "café", status=2).stderr


def test_inspect_shows_a_batch_and_compares_tokenizers(trained_run, corpus, tmp_path):
    facts = overnight_json("inspect", trained_run)
    row = facts["batch"][0]
    assert row["inputs"][1:] == row["targets"][:-1]
    assert facts["examples"][-1]["context"] == row["input_text"]
    assert "context -> next token" in overnight("inspect", trained_run).stdout
    characters = overnight_json("prepare", corpus, "--tokenizer", "char")["cache"]
    ours, theirs = overnight_json("inspect", trained_run, "--compare", characters)["comparison"]
    assert ours["characters_per_token"] > theirs["characters_per_token"] == 1


def test_inspect_takes_one_tokenizer_to_compare_as_a_list_of_one(trained_run):
    other = trained_run / "tokenizer.json"
    assert inspect(trained_run, compare=other) == inspect(trained_run, compare=[str(other)])


def test_inspect_does_not_look_for_a_kind_of_tokenizer_on_the_hub(trained_run):
    with pytest.raises(OvernightError, match="prepare --tokenizer char"):
        inspect(trained_run, compare="char")


def test_inspect_does_not_take_another_cache_for_the_runs_own(trained_run, corpus, tmp_path):
    run = Run(shutil.copytree(trained_run, tmp_path / "run"))
    text = dataclasses.replace(run.plan.text, cache=prepare(corpus, tokenizer="char").cache)
    run.write_plan(dataclasses.replace(run.plan, text=text))
    facts = inspect(run.path)
    assert facts["vocab_size"] == run.plan.vocab_size and "batch" not in facts


@pytest.mark.parametrize("settings", [{"Data.Text-Field": "a"}, {"data": {"text_field": "a"}}])
def test_an_option_does_not_hide_a_setting_that_is_spelled_in_another_way(corpus, settings):
    with pytest.raises(OvernightError, match="both as an option and as a setting"):
        prepare(corpus, text_field="text", settings=settings)


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert overnight("--version").stdout == f"overnight {project['version']}\n"


def test_the_catalogue_is_listed():
    assert "ODC-By" in overnight("prepare", "--list").stdout


@posix_only
def test_a_terminal_gets_a_live_bar_with_time_left(corpus, tmp_path):
    ours, theirs = os.openpty()
    arguments = ["train", corpus, "--steps", "600", "--out", tmp_path / "run", *tiny_flags()]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*COMMAND, *arguments], stderr=theirs, stdout=subprocess.DEVNULL, env=environment
    ) as process:
        os.close(theirs)
        screen = b""
        while b" left" not in screen:
            screen += os.read(ours, 4096)
        process.kill()
    assert b"\x1b[" in screen


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["prepare", "CORPUS"]])
def test_torch_is_not_loaded_until_it_is_needed(arguments, corpus):
    arguments = [str(corpus) if each == "CORPUS" else each for each in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "overnight", *arguments]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "typer" in imported and "torch" not in imported


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.txt", "--steps", "5"], "absent.txt does not exist"),
        (["empty.txt", "--steps", "5"], "empty.txt"),
        (["short.txt", "--steps", "5"], "too little text"),
        (["CORPUS"], "--time 30m"),
        (["CORPUS", "--steps", "5", "--time", "1m"], "one budget"),
        (["CORPUS", "--time", "1s"], "too small to start"),
        (["CORPUS", "--tokens", "10"], "too small to start"),
        (["CORPUS", "--steps", "5", "--set", "model.width=100", "--set", "model.heads=3"], "does not divide"),
        (["CORPUS", "--steps", "5", "--set", "model.layer=3"], "Did you mean model.layers?"),
        (
            ["CORPUS", "--steps", "5", "--tokenizer", "char", "--set", "data.vocab_size=500"],
            "data.vocab_size",
        ),
        (["CORPUS", "--steps", "5", "--set", "training.parallel=fsdp"], "training.optimizer=adamw"),
        (["CORPUS", "--steps", "5", "--out", "mine"], "mine already holds something else"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(corpus, tmp_path, arguments, message):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "short.txt").write_text("Only a few words stand in this file.")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    done = overnight(
        "train", *(corpus if each == "CORPUS" else each for each in arguments), status=2, cwd=tmp_path
    )
    assert message in done.stderr and not done.stdout
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
