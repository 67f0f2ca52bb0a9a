import errno
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import tokenizers
from data_support import contents, prepare, refusal, token_stream, training_documents, write
from support import Recorder, posix_only, stories, write_jsonl

from overnight.config import DataSettings
from overnight.data.cache import SHARD_TOKENS, TokenCache, check_settings, is_cache, shards
from overnight.data.cache.spool import Spool
from overnight.data.layout import capacity_for
from overnight.data.sources import reading


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text").mkdir()
    for seed in range(4):
        write_jsonl(tmp_path / "text" / f"{seed}.jsonl", stories(100, seed))
    return tmp_path / "text"


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(shards, "SHUFFLE_DOCUMENTS", 20)
    monkeypatch.setattr(reading, "_STAGE_BYTES", 1)


def test_documents_are_shuffled_and_each_is_followed_by_the_end_token(tmp_path):
    documents = [f"{number:03} <|endoftext|> {text}" for number, text in enumerate(stories(100))]
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", documents), shard_tokens=1000)
    trained = training_documents(cache)
    assert sorted([*trained, *cache.validation_documents()]) == documents and trained != sorted(trained)
    assert {shard.size for shard in cache.manifest.shards[:-1]} == {2000} and cache.whole
    assert cache.bytes_per_token == len("".join(trained).encode()) / len(token_stream(cache))


def test_the_shuffle_is_fixed_for_ever(monkeypatch):
    monkeypatch.setattr(shards, "SHUFFLE_DOCUMENTS", 4)
    assert list(shards.shuffled(range(8))) == [2, 0, 1, 5, 4, 3, 6, 7]


@pytest.mark.usefixtures("small_buffers")
def test_workers_change_no_byte_and_capacity_only_cuts(text, tmp_path):
    one, eight = (prepare(text, workers=n, shard_tokens=1000, out=tmp_path / f"{n}") for n in (1, 8))
    assert contents(one) == contents(eight) and one.manifest == eight.manifest
    cut = prepare(text, tokens=2001, unseen_tokens=1, shard_tokens=1000)
    assert (cut.train_tokens, cut.whole) == (2 * 2000 + 2000 + 1000, False)
    assert token_stream(cut).tolist() == token_stream(one)[:7000].tolist()
    assert cut.fingerprint(4000) == one.fingerprint(2001) != one.fingerprint(4001)
    assert cut.fingerprint() != one.fingerprint()
    assert prepare(text, tokens=9000, train_tokens=1, shard_tokens=500).train_tokens == 1500


def test_a_cache_for_90m_serves_20m_at_80_tokens_a_parameter():
    large, small = 91_605_120, 20_403_520
    assert capacity_for(20 * large, large // 2, SHARD_TOKENS) >= capacity_for(
        80 * small, small // 2, SHARD_TOKENS
    )


def test_an_automatic_cache_is_found_again_until_its_text_changes(text):
    first = prepare(text, tokens=5000, shard_tokens=1000)
    reporter = Recorder()
    assert prepare(text, tokens=100, shard_tokens=1000, workers=1, reporter=reporter).path == first.path
    assert not reporter.tasks
    whole = prepare(text, shard_tokens=1000)
    assert whole.path != first.path and prepare(text, tokens=10**9, shard_tokens=1000).path == whole.path
    assert prepare(text, shard_tokens=1000, vocab_size=300).path != whole.path
    write_jsonl(text / "0.jsonl", stories(100, seed=9))
    assert prepare(text, shard_tokens=1000).path != whole.path


def test_its_recorded_settings_rebuild_a_cache(text, tmp_path, monkeypatch):
    monkeypatch.chdir(text)
    cache = prepare("*.jsonl", valid="3.jsonl", vocab_size=5000, out=Path("../cache"))
    monkeypatch.chdir(tmp_path)
    recorded = cache.settings.model_dump()
    assert contents(prepare(*recorded.pop("sources"), **recorded)) == contents(cache)
    check_settings(cache, cache.settings)


def test_other_settings_are_refused_with_the_difference(text, tmp_path):
    out = tmp_path / "cache"
    cache = prepare(text, out=out, tokens=100, shard_tokens=1000)
    check_settings(cache, DataSettings(sources=out, workers=3, tokenizer="BPE"))
    assert "data.vocab_size is 320, not 300" in refusal(check_settings, cache, DataSettings(vocab_size=300))
    assert "data.tokenizer is bpe, not char" in refusal(prepare, text, out=out, tokenizer="char")
    assert "data.sources" in refusal(prepare, text / "0.jsonl", out=out)
    assert "holds 3k tokens, and 9k are needed" in refusal(prepare, text, out=out, tokens=9000)
    assert "its sources have more" in refusal(prepare, text, out=out)
    assert prepare(text, out=out, tokens=2000).manifest == cache.manifest
    write_jsonl(text / "2.jsonl", stories(5))
    assert "2.jsonl has changed" in refusal(prepare, text, out=out, tokens=100)


def test_bad_requests_leave_nothing_behind(text, tmp_path):
    kept = write(tmp_path / "busy" / "notes.txt", "mine")
    assert "something other" in refusal(prepare, text, out=kept.parent)
    assert "something other" in refusal(prepare, text, out=kept)
    assert "cannot be written" in refusal(prepare, text, out=kept / "below")
    assert "258 or more" in refusal(prepare, text, vocab_size=100, out=tmp_path / "cache")
    assert "line 1" in refusal(
        prepare, text, valid=write(text / "valid", '{"text": }'), out=tmp_path / "cache"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["busy", "text"] and kept.read_text() == "mine"


def test_a_mount_point_is_refused_before_the_work(text, tmp_path, monkeypatch):
    (out := tmp_path / "volume").mkdir()
    monkeypatch.setattr("os.path.ismount", lambda path: path == out.resolve())
    assert f"--out {out.resolve() / 'text'}" in refusal(prepare, text, out=out)
    assert prepare(text, out=out / "text").whole


def test_a_kill_while_tidying_up_does_no_harm(text, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("overnight.data.cache.prepare.shutil", SimpleNamespace(rmtree=lambda _: None))
        made = contents(prepare(text, out=tmp_path / "cache"))
    shutil.rmtree(tmp_path / "cache")
    assert contents(prepare(text, out=tmp_path / "cache")) == made


def test_damage_is_named(text, tmp_path):
    out = tmp_path / "cache"
    prepare(text, out=out, shard_tokens=1000)
    shard = out / "train-00002.bin"
    shard.write_bytes(shard.read_bytes()[::-1])
    assert "train-00002.bin does not match" in refusal(prepare, text, out=out, verify=True)
    shard.write_bytes(b"short")
    assert "train-00002.bin has 5 bytes" in refusal(TokenCache.open, out)
    shard.unlink()
    assert "train-00002.bin is missing" in refusal(TokenCache.open, out)
    manifest = (out / "manifest.json").read_text()
    write(out / "manifest.json", manifest.replace("train-00002.bin", "../text/0.jsonl"))
    assert "manifest.json cannot be read" in refusal(TokenCache.open, out)
    write(out / "manifest.json", json.dumps({"format": 3}))
    assert "has format 3" in refusal(TokenCache.open, out)


def test_a_large_vocabulary_takes_four_bytes(tmp_path):
    vocabulary = {f"w{number}": number for number in range(70_000)} | {"</s>": 70_000}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    path = write(tmp_path / "words.json", backend.to_str())
    cache = prepare(write(tmp_path / "a.txt", "w69999 " * 10), tokenizer=str(path))
    assert (cache.manifest.dtype, token_stream(cache).tolist()) == ("uint32", [69_999] * 9 + [70_000])


KILLED_IN_THE_THIRD_FILE = """
import os, signal, sys
from pathlib import Path
from data_support import prepare
from overnight.data.sources import reading
from overnight.data.cache import shards, spool
shards.SHUFFLE_DOCUMENTS, reading._STAGE_BYTES = 20, 1
finish = spool.Spool.finish_stage
spool.Spool.finish_stage = lambda self: os.kill(os.getpid(), signal.SIGKILL) if self.stages == 2 else finish(self)
prepare(sys.argv[1], out=Path(sys.argv[2]), shard_tokens=1000)
"""


@pytest.mark.usefixtures("small_buffers")
@posix_only
def test_a_killed_prepare_goes_on_and_ends_with_the_same_bytes(text, tmp_path):
    out, reporter = tmp_path / "cache", Recorder()
    command = [sys.executable, "-c", KILLED_IN_THE_THIRD_FILE, text, out]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -9
    assert not out.exists()
    resumed = prepare(text, out=out, shard_tokens=1000, reporter=reporter)
    assert reporter.infos == [f"Going on after {text / '1.jsonl'}."] and reporter.tasks == ["Encoding"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "text"]
    straight = prepare(text, shard_tokens=1000)
    assert contents(resumed) == contents(straight) and resumed.manifest == straight.manifest


@pytest.mark.usefixtures("small_buffers")
def test_a_full_disk_is_foreseen_or_else_keeps_finished_work(text, tmp_path, monkeypatch):
    out, add, reporter = tmp_path / "cache", Spool.add, Recorder()

    def add_until_full(spool, encoded):
        if spool.stages == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return add(spool, encoded)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
        assert "which has 1 kB free" in refusal(prepare, text, out=out)
    with monkeypatch.context() as patch:
        patch.setattr(Spool, "add", add_until_full)
        assert f"{out} cannot be written: No space left" in refusal(prepare, text, out=out)
    assert not is_cache(out)
    assert contents(prepare(text, out=out, reporter=reporter)) == contents(prepare(text))
    assert "2.jsonl" in reporter.infos[0]


def test_several_at_once_build_it_once(text, tmp_path):
    reporters = [Recorder() for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        caches = list(
            threads.map(lambda each: prepare(text, out=tmp_path / "c", verify=True, reporter=each), reporters)
        )
    assert sum("Encoding" in reporter.tasks for reporter in reporters) == 1
    assert len({cache.fingerprint() for cache in caches}) == 1
