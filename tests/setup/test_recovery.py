"""A run whose cache is lost, or whose text has moved or changed."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from data_support import essays, prepare, refusal, training_documents, write
from document_support import SCAN
from support import Recorder, overnight_json, stories, tiny_settings, write_jsonl

import overnight
from overnight.data.cache import TokenCache
from overnight.data.cache.history import may_read_differently
from overnight.run import Run

pytestmark = pytest.mark.slow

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


def test_a_run_of_the_first_release_is_extended_without_its_cache_and_has_no_score(stored):
    run, told = stored / "run", Recorder()
    assert "nothing to score" in refusal(overnight.evaluate, run, reporter=told)
    assert said_to_differ(told) == 1 and "no validation score" in told.warnings[-1]
    result = overnight.resume(run, steps=8, reporter=told)
    assert (result.steps, result.valid_loss, said_to_differ(told)) == (8, None, 2)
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
    assert overnight.resume(run, steps=4, reporter=told).steps == 4 and said_to_differ(told) == 1
    assert any("keeps to the text that it had" in warning for warning in told.warnings)
    cache = TokenCache.open(Run(run).plan.text.cache)
    text = "".join([*training_documents(cache), *cache.validation_documents()])
    assert "<p>" in text and "title:" not in text


def as_begun_by_an_earlier_version(run):
    manifest = json.loads((run / "run.json").read_text())
    manifest["plan"]["text"]["text_version"] = "3.2"
    (run / "run.json").write_text(json.dumps(manifest))
    shutil.rmtree(manifest["plan"]["text"]["cache"])


@pytest.mark.parametrize("words", [6, 60, 3000])
def test_a_rebuilt_cache_that_reads_differently_leaves_out_the_validation_text(tmp_path, words):
    """Documents are held out whole, or else by their ends. The new reading has other hashes, and so another split."""
    texts, run, told = essays(12_000 // words, words=words), tmp_path / "run", Recorder()
    source = write_jsonl(tmp_path / "a.jsonl", texts)
    before = overnight.train(source, steps=2, out=run, settings=tiny_settings())
    held = list(TokenCache.open(Run(run).plan.text.cache).validation_documents())
    as_begun_by_an_earlier_version(run)
    write_jsonl(source, [text.replace(" ", ",", 3).upper() for text in texts])

    for steps in 4, 6:  # The second time, it is the cache around the kept text that is lost.
        after = overnight.resume(run, steps=steps, reporter=told)
        cache = TokenCache.open(Run(run).plan.text.cache)
        trained = " ".join(training_documents(cache)).lower().replace(",", " ")
        assert list(cache.validation_documents()) == held and after.valid_bytes == before.valid_bytes
        assert not any(text[at : at + 30] in trained for text in held for at in range(0, len(text) - 30, 20))
        assert len(trained) > 0.85 * len(" ".join(texts)) and said_to_differ(told) == 1
        shutil.rmtree(cache.path)

    other = {"data.valid": str(write_jsonl(tmp_path / "b.jsonl", stories(5)))}
    assert "is not the text" in refusal(overnight.resume, run, steps=8, settings=other)
    shutil.rmtree(Run(run).held_out_path)
    assert overnight.resume(run, steps=8, reporter=told).valid_loss is None


def test_replayed_text_can_move_but_not_be_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own, general, other = (write_jsonl(tmp_path / f"{n}.jsonl", stories(60, seed=n)) for n in range(3))
    overnight.train(general, steps=1, out="base", settings=tiny_settings())
    run = Run(overnight.train(own, base="base", replay=general, steps=2, out="run").run)
    before = run.config_path.read_bytes()
    for name, cause in (other, "is not the text that this run replays"), ("nowhere", "does not exist"):
        for budget in {}, {"steps": 4}:
            assert cause in refusal(
                overnight.resume, "run", settings={"training.replay": str(name)}, **budget
            )
    assert run.config_path.read_bytes() == before

    general.rename("moved.jsonl")
    shutil.rmtree(run.texts[1].cache)
    assert overnight.resume("run", steps=4, settings={"training.replay": "moved.jsonl"}).steps == 4
    assert run.settings.training.replay == [str(tmp_path / "moved.jsonl")]


def test_a_finished_run_saves_no_setting_that_it_had_no_use_for(tmp_path):
    source, run, told = write_jsonl(tmp_path / "a.jsonl", stories(60)), tmp_path / "run", Recorder()
    overnight.train(source, steps=2, out=run, settings=tiny_settings())
    before = Run(run).settings
    overnight.resume(run, settings={"training.device": "cuda", "training.dropout": 0.3}, reporter=told)
    assert Run(run).settings == before and "has no use for" in told.warnings[0]


@pytest.mark.parametrize("weights", [None, "1,1"])
def test_an_extension_reads_on_where_a_time_budget_cut_the_text(tmp_path, monkeypatch, weights):
    texts, run, told = essays(200, words=40), tmp_path / "run", Recorder()
    sources = [
        write_jsonl(tmp_path / "a.jsonl", texts[:100]),
        write(tmp_path / "b.txt", "\n".join(texts[100:])),
    ]
    monkeypatch.setattr("overnight.data.documents.PIECE_BYTES", 2000)
    monkeypatch.setattr("overnight.data.documents.LONGEST_PIECE", 2100)
    with monkeypatch.context() as patch:
        patch.setattr("overnight.data.cache.deadline.FEWEST_BYTES", 8192)
        patch.setattr("overnight.setup.mixture.MOST_TIME_PREPARING", 1e-9)
        patch.setattr("overnight.pipeline.TrainingLoop.train", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            overnight.train(sources, weights=weights, time="1m", out=run, settings=tiny_settings())

    def read_back():
        caches = [TokenCache.open(text.cache) for text in Run(run).texts]
        trained = "".join(text for cache in caches for text in training_documents(cache))
        return trained, [text for cache in caches for text in cache.validation_documents()]

    part, held = read_back()
    overnight.resume(run, steps=2, reporter=told)
    assert read_back() == (part, held) and len(part) < 20_000
    overnight.resume(run, steps=80, reporter=told)
    whole, still_held = read_back()
    assert still_held == held and not any(text[20:80] in whole for text in held)
    assert len(whole) > 0.9 * len("".join(texts)) and texts[99] in whole and texts[-1] in whole
    assert Run(run).settings.data.max_bytes is None and not told.warnings
    shutil.rmtree(Run(run).plan.text.cache)
    overnight.resume(run, steps=81)
    assert read_back() == (whole, held)


def test_a_limit_that_was_asked_for_stays(tmp_path):
    source, run = write_jsonl(tmp_path / "a.jsonl", stories(60)), tmp_path / "run"
    overnight.train(source, steps=2, out=run, settings=tiny_settings(data__max_bytes=4096))
    before = Run(run).plan.text
    overnight.resume(run, steps=30)
    assert Run(run).plan.text == before and Run(run).settings.data.max_bytes == 4096
