"""What the commands make of the user's files, and what they say of it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_support import parquet, read, refusal, token_stream, training_documents, write
from support import Recorder, linux_only, stories, tiny_settings, write_jsonl
from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.data.cache import TokenCache

SMALL = {"data.vocab_size": 300}
CAFE = os.fsdecode(b"caf\xe9")


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def folder(tmp_path):
    for number, story in enumerate(stories(12, seed=1)):
        write(tmp_path / "text" / f"{number}.{'md' if number % 3 else 'txt'}", story)
    write_jsonl(tmp_path / "text" / "a.jsonl", ["", *stories(30)])
    write(tmp_path / "text" / "a.png", "\0")
    return tmp_path / "text"


def test_the_counts_by_kind_are_those_of_the_cache(folder):
    result = overnight.prepare(folder, settings=SMALL)
    cache = TokenCache.open(result.cache)
    kinds = {path.read_text("utf-8"): path.suffix for path in folder.glob("[0-9]*")}
    lengths = np.diff(np.flatnonzero(token_stream(cache) == cache.tokenizer.eot_id), prepend=-1)
    tokens = dict.fromkeys([".jsonl", ".md", ".txt"], 0)
    for document, length in zip(training_documents(cache), lengths, strict=True):
        tokens[kinds.get(document, ".jsonl")] += length
    assert result.contents == [
        {"kind": kind, "documents": count, "tokens": tokens[kind], "share": tokens[kind] / cache.train_tokens}
        for kind, count in [(".jsonl", 30), (".md", 8), (".txt", 4)]
    ]


def test_prepare_and_inspect_show_it_when_the_cache_is_reused_too(folder):
    first, second = Recorder(), Recorder()
    result = overnight.prepare(folder, settings=SMALL, reporter=first)
    assert overnight.prepare(folder, settings=SMALL, reporter=second) == result
    assert first.warnings == second.warnings and len(first.warnings) == 2
    assert f"Reusing the cache {result.cache}" in second.infos
    row = [".md", "8", f"{result.contents[1]['share']:.1%}"]
    for shown in (
        command("prepare", folder, "--set", "data.vocab_size=300"),
        command("inspect", result.cache),
    ):
        assert row in map(str.split, shown.splitlines())
    assert "Skipped 1 null or empty record" in shown


def test_train_and_plan_warn_of_skipped_files_once(folder, tmp_path):
    training, planning = Recorder(), Recorder()
    overnight.train(folder, steps=1, out=tmp_path / "run", settings=tiny_settings(), reporter=training)
    overnight.plan(folder, tokens=10_000, reporter=planning)
    for reporter in (training, planning):
        assert sum(".png" in warning for warning in reporter.warnings) == 1
    assert sum("null or empty" in warning for warning in training.warnings) == 1
    assert "% (30 documents), .md " in "\n".join(training.infos)


def test_a_cache_without_the_record_opens():
    cache = Path(__file__).parents[1] / "formats" / "1" / "cache"
    assert overnight.inspect(cache)["contents"] == []
    assert "Read from" not in command("inspect", cache)


def test_a_changed_reader_makes_a_new_cache(folder, monkeypatch):
    before = overnight.prepare(folder, settings=SMALL).cache
    monkeypatch.setattr("overnight.data.cache.TEXT_VERSION", "later")
    assert overnight.prepare(folder, settings=SMALL).cache != before


def test_repeats_that_documents_leaves_out_are_counted(tmp_path):
    reporter = Recorder()
    assert read(write_jsonl(tmp_path / "a.jsonl", "aabacc"), documents=3, reporter=reporter) == list("abc")
    assert "Left out 2 exact duplicates" in reporter.infos[0]


def test_repeated_text_fields_are_joined_in_their_order_by_every_command(tmp_path):
    rows = {"output": stories(30), "input": [None] * 30, "instruction": stories(30, seed=1)}
    path = write(tmp_path / "a.parquet", parquet(rows))
    fields = ["instruction", "input", "output"]
    joined = [
        f"{first}\n\n{second}" for first, second in zip(rows["instruction"], rows["output"], strict=True)
    ]
    same = write_jsonl(tmp_path / "same.jsonl", joined)
    flags = [flag for name in fields for flag in ("--text-field", name)]

    cache = TokenCache.open(json.loads(command("prepare", path, *flags, "--json"))["cache"])
    assert sorted([*training_documents(cache), *cache.validation_documents()]) == sorted(joined)
    assert "data.text_field is" in refusal(overnight.prepare, cache.path, text_field=fields[::-1])
    assert "no column 'other'" in refusal(read, path, text_field=["output", "other"])
    assert command("inspect", cache.path, "--text", path, *flags) == command(
        "inspect", cache.path, "--text", same
    )
    plans = [overnight.plan(path, text_field=fields, epochs=1), overnight.plan(same, epochs=1)]
    assert plans[0].tokens == plans[1].tokens

    run = overnight.train(
        path, text_field=tuple(fields), steps=1, out=tmp_path / "run", settings=tiny_settings()
    ).run
    shutil.rmtree(overnight.inspect(run)["cache"])
    assert overnight.resume(run, steps=2).steps == 2
    scores = [
        overnight.evaluate(run, texts=text, text_field=names, limit=2).results[0].value
        for text, names in [(path, fields), (same, None)]
    ]
    assert scores[0] == scores[1]


def test_one_text_field_is_stored_as_a_string(tmp_path):
    path = write(tmp_path / "a.parquet", parquet({"a": stories(30), "b": stories(30)}))
    cache = json.loads(command("prepare", path, "--text-field", "b", "--json"))["cache"]
    assert json.loads(Path(cache, "manifest.json").read_bytes())["settings"]["text_field"] == "b"
    assert overnight.prepare(cache, text_field=["b"]).cache == cache


@linux_only
def test_text_under_a_name_that_is_not_utf8_is_read(tmp_path, caplog):
    text = write_jsonl(write(tmp_path / CAFE / f"{CAFE}.jsonl", ""), ["", *stories(30)])
    for _ in range(2):
        assert overnight.prepare(text.parent, out=tmp_path / "cache", settings=SMALL).documents == 30
    run = overnight.train(text, steps=1, out=tmp_path / "run", settings=tiny_settings()).run
    shutil.rmtree(overnight.inspect(run)["cache"])
    assert overnight.resume(run, steps=2).steps == 2
    overnight.evaluate(run, texts=text, limit=1)
    overnight.export_model(run, hf=tmp_path / "model")
    assert "caf\\xe9.jsonl" in (tmp_path / "model" / "README.md").read_text("utf-8")
    assert "not UTF-8" in refusal(overnight.export_model, run, hf=tmp_path / CAFE / "model")
    assert b"caf\\xe9" in caplog.text.encode()


@linux_only
def test_an_output_under_such_a_name_is_refused_at_the_start(folder, tmp_path, monkeypatch):
    for function, options in [(overnight.prepare, {}), (overnight.train, {"steps": 1})]:
        assert "caf\\xe9 is not UTF-8" in refusal(function, folder, out=tmp_path / CAFE, **options)
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / CAFE))
    assert "not UTF-8" in refusal(overnight.prepare, folder)
    assert not (tmp_path / CAFE).exists()
