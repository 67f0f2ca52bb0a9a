"""What a cache does unasked: whom it is open to, when it is reused, and which conversations it holds out."""

import os
from pathlib import Path

import pytest
from conversation_support import write_faq
from data_support import parquet, prepare, refusal
from hub_stand_in import hub  # noqa: F401
from support import Recorder, posix_only, stories, tiny_settings, write_jsonl

import overnight
from overnight import files
from overnight.data.cache import TokenCache, build
from overnight.run import Run


@pytest.mark.parametrize(
    ("rows", "size", "held"), [(20, None, 0), (999, None, 0), (1000, None, 50), (20, "5%", 1)]
)
def test_few_conversations_are_all_learned_unless_a_split_is_asked_for(tmp_path, rows, size, held):
    faq, told = write_faq(tmp_path / "a.csv", [(f"Fee {n:04}?", "Ten.") for n in range(rows)]), Recorder()
    for _ in range(2):  # Made, and then reused.
        overnight.prepare(
            faq, tokenizer="char", out=tmp_path / "cache", settings={"data.valid_size": size}, reporter=told
        )
    assert len(list(TokenCache.open(tmp_path / "cache").stored_validation())) == held
    assert sum("--set data.valid_size=5%" in line for line in told.infos) == (0 if held else 2)


def test_a_cache_of_an_earlier_version_serves_only_the_runs_that_have_it(tmp_path, monkeypatch):
    source, run, out = write_jsonl(tmp_path / "a.jsonl", stories(60)), tmp_path / "run", tmp_path / "cache"
    with monkeypatch.context() as patch:
        patch.setattr("overnight.data.cache.TEXT_VERSION", "3.2")
        overnight.train(source, steps=1, out=run, settings=tiny_settings())
        overnight.prepare(source, out=out)
    old, told = Run(run).plan.text.cache, Recorder()
    overnight.train(source, steps=1, out=tmp_path / "new", settings=tiny_settings())
    assert Run(tmp_path / "new").plan.text.cache != old
    assert "made by another version" in refusal(overnight.prepare, source, out=out)
    overnight.resume(run, steps=2, reporter=told)
    assert Run(run).plan.text.cache == old and not told.warnings
    overnight.prepare(out, reporter=told)
    assert "made by an earlier version" in told.warnings[0]


@posix_only
def test_no_copy_of_the_text_is_open_to_others(tmp_path, monkeypatch):
    sources = [write_jsonl(tmp_path / f"{seed}.jsonl", stories(40, seed)) for seed in range(2)]
    (caches := files.home() / "caches").mkdir(parents=True, exist_ok=True)
    caches.chmod(0o755)
    modes, survey, umask = [], build._Build._survey, os.umask(0)
    monkeypatch.setattr(
        build._Build, "_survey", lambda self: [modes.append(self.work.stat().st_mode), survey(self)]
    )
    try:
        run = Run(
            overnight.train(
                sources, weights="1,1", steps=1, out=tmp_path / "run", settings=tiny_settings()
            ).run
        )
        overnight.prepare(sources, out=(out := tmp_path / "cache"))
    finally:
        os.umask(umask)
    folders = [out, run.held_out_path, *(Path(text.cache) for text in run.texts)]
    assert len(list(run.held_out_path.iterdir())) == 2
    paths = [
        caches,
        files.home() / "tokenizers",
        *folders,
        *(path for each in folders for path in each.iterdir()),
    ]
    assert {mode & 0o077 for mode in modes + [path.stat().st_mode for path in paths]} == {0}


@pytest.mark.parametrize(("rows", "is_split"), [(300, False), (3000, True)])
def test_a_stream_of_conversations_is_counted_beyond_its_start(hub, monkeypatch, rows, is_split):  # noqa: F811
    monkeypatch.setattr(build, "HEAD_BYTES", 20_000)
    texts = stories(rows)
    table = {"question": [text[:100] for text in texts], "answer": [text[100:] for text in texts]}
    hub.add("acme/chat", {"train.parquet": parquet(table, compression="none")})
    cache = prepare("hf://datasets/acme/chat", tokens=10**8, conversations=True, tokenizer="char")
    assert bool(cache.manifest.valid_bytes) == is_split
