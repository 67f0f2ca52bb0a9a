"""A run whose cache is lost, or whose text has moved or changed."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from data_support import prepare, refusal, training_documents, write
from document_support import SCAN
from support import Recorder, overnight_json, stories, tiny_settings, write_jsonl

import overnight
from overnight.data.cache import TokenCache
from overnight.data.cache.history import may_read_differently
from overnight.run import Run

STORED = Path(__file__).parents[1] / "formats" / "1-without-cache"


@pytest.fixture
def stored(tmp_path):
    """The first release cut some of this run's ten answers for validation, and split their Hindi at its marks."""
    folder = shutil.copytree(STORED, tmp_path / "stored")
    config = folder / "run" / "config.yaml"
    config.write_text(config.read_text().replace("/tmp/format-1-sources", folder.as_posix()))
    return folder


def said_to_differ(reporter):
    return sum("other tokens or another validation text" in warning for warning in reporter.warnings)


def test_a_run_of_the_first_release_is_scored_and_extended_without_its_cache(stored):
    run, told = stored / "run", Recorder()
    overnight.evaluate(run, reporter=told)
    assert said_to_differ(told) == 1
    assert overnight.resume(run, steps=8, reporter=told).steps == 8 and said_to_differ(told) == 2
    cache = Path(Run(run).plan.text.cache)
    for folder in (run, cache):
        assert (folder / "tokenizer.json").read_bytes() == (STORED / "run/tokenizer.json").read_bytes()
    assert Run(run).settings.data.tokenizer == "bpe"
    shutil.rmtree(cache)
    assert overnight.resume(run, steps=10, reporter=told).steps == 10 and said_to_differ(told) == 2


def test_such_a_run_follows_its_text_but_refuses_a_change(stored):
    run, moved = stored / "run", (stored / "answers.jsonl").rename(stored / "moved.jsonl")
    write(stored / "answers.jsonl", moved.read_bytes() + b'{"text": "One more."}\n')
    assert "no longer what this run was trained on" in refusal(overnight.evaluate, run)
    assert overnight.resume(run, steps=8, settings={"data.sources": str(moved)}).steps == 8


def test_what_can_have_been_read_differently(tmp_path):
    def may(name, content, documents, size=None):
        path = write(tmp_path / name, content)
        return may_read_differently(
            prepare(path.parent if "/" in name else path, tokenizer="char"), documents, size
        )

    lines = "".join(json.dumps({"text": text}) + "\n" for text in stories(30))
    wrapper = json.dumps({"content": "Posts", "posts": [{"text": text} for text in stories(30)]})
    assert not may("a.txt", " ".join(stories(30)), 1) and not may("a.jsonl", lines, 30)
    assert not may("b.jsonl", lines, 20)
    assert may("a.json", wrapper, 1) and may("a.json", wrapper, 1, len(wrapper))
    assert not may("a.json", wrapper, 1, len(wrapper) + 1)
    assert may("folder/a.jsonl", lines, 31) and not may("folder/a.jsonl", lines, 30)


def test_other_text_is_refused_and_new_files_are_warned_of_with_a_command_that_works(tmp_path):
    folder, run, told = tmp_path / "my text", tmp_path / "run", Recorder()
    folder.mkdir()
    write_jsonl(folder / "a.jsonl", stories(60))
    overnight.train(folder, steps=2, out=run, settings=tiny_settings())
    before, other = (run / "config.yaml").read_bytes(), write_jsonl(tmp_path / "b.jsonl", stories(60, seed=1))
    for key in ("data.sources", "data.valid"):
        message = refusal(overnight.resume, run, steps=4, settings={key: str(other)})
        assert "is not the text that this run was trained on" in message and f"--from {run}" in message
    assert (run / "config.yaml").read_bytes() == before

    overnight.resume(run, steps=4, reporter=told)
    assert not told.warnings
    shutil.copy(other, folder)
    overnight.resume(run, steps=6, reporter=told)
    assert len(told.warnings) == 1 and "b.jsonl" in told.warnings[0]
    command = shlex.split(told.warnings[0].partition("start a new run: overnight ")[2])
    assert overnight_json(*command, cwd=tmp_path)["steps"] > 0


def test_a_run_keeps_to_the_way_that_it_read_its_documents(tmp_path, monkeypatch):
    folder, run, told = tmp_path / "text", tmp_path / "run", Recorder()
    for number, story in enumerate(stories(20)):
        write(folder / f"{number}.html", f"<p>{story}</p>")
    overnight.train(folder, steps=2, out=run, settings=tiny_settings())

    def lose_cache():
        shutil.rmtree(Run(run).plan.text.cache)

    lose_cache()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypdfium2", None)
        assert "pip install" in refusal(overnight.resume, run, steps=4)
    with monkeypatch.context() as patch:  # A newer library reads the same pages differently.
        patch.setattr("overnight.data.extraction.version", lambda: "later")
        patch.setattr("overnight.data.extraction.pool.Pool.texts", lambda _, job: [f"{job.name[-7:]} " * 40])
        assert overnight.resume(run, steps=4, reporter=told).steps == 4 and said_to_differ(told) == 1


def test_a_run_of_the_first_release_keeps_its_markup_and_skips_its_documents(tmp_path):
    folder, told = shutil.copytree(STORED.with_name("1-with-documents"), tmp_path / "stored"), Recorder()
    run, config = folder / "run", folder / "run" / "config.yaml"
    config.write_text(config.read_text().replace("/tmp/format-1-documents", folder.as_posix()))
    write(folder / "text" / "scan.pdf", SCAN)
    overnight.evaluate(run, reporter=told)
    assert overnight.resume(run, steps=4, reporter=told).steps == 4 and said_to_differ(told) == 2
    assert any("keeps to the text that it had" in warning for warning in told.warnings)
    cache = TokenCache.open(Run(run).plan.text.cache)
    text = "".join([*training_documents(cache), *cache.validation_documents()])
    assert "<p>" in text and "title:" not in text
