import gzip
import json
import random
import shutil
from dataclasses import replace

import pytest
from data_support import contents, parquet, prepare, read, refusal, token_stream, training_documents
from document_support import column, pdf
from hub_stand_in import hub  # noqa: F401
from support import Recorder, stories, write_jsonl

from overnight.data.cache import shards
from overnight.data.loader.stream import SequenceStream
from overnight.data.sources import reading, remote
from overnight.data.sources.catalogue import catalogue
from overnight.data.tokenizer.bpe import learn_bpe

# ruff: noqa: F811

DATASET = "hf://datasets/acme/tales"


def pages(seed, count=200):
    return parquet({"text": stories(count, seed), "url": ["x"] * count}, row_group_size=50)


def lines(documents):
    return "".join(json.dumps({"text": text}) + "\n" for text in documents).encode()


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(shards, "SHUFFLE_DOCUMENTS", 20)
    monkeypatch.setattr("overnight.data.cache.build.SHUFFLE_DOCUMENTS", 20)
    monkeypatch.setattr("overnight.data.cache.build.HEAD_BYTES", 30_000)
    monkeypatch.setattr(reading, "HEAD_BYTES", 30_000)


@pytest.fixture
def tales(hub):
    files = {f"data/train-{seed}.parquet": pages(seed) for seed in range(8)}
    others = {"README.md": b"A card", "data/test-0.parquet": pages(99), "train.txt": b"The same again"}
    return hub.add("acme/tales", files | others, licence="mit")


@pytest.fixture(scope="module")
def noise():
    """Six megabytes that hardly compress."""
    draw = random.Random(0)
    return [draw.randbytes(1000).hex(" ", 4) for _ in range(3000)]


def test_a_data_set_is_pinned_and_only_its_training_split_is_read(hub, tales):
    reporter = Recorder()
    cache = prepare(DATASET, tokens=10**7, shard_tokens=50_000, reporter=reporter)
    assert cache.settings.sources == [f"{DATASET}@{tales}"] and cache.licences == ["tales: mit"]
    assert cache.whole and not cache.manifest.trial and cache.manifest.train_files[0].sha256
    everything = [text for seed in range(8) for text in stories(200, seed)]
    assert sorted([*training_documents(cache), *cache.validation_documents()]) == sorted(everything)
    assert "Taking 8 of the 10 data files" in reporter.infos[0]
    assert read(f"{DATASET}@main/data/test-*") == read(f"{DATASET}/data/test-0.parquet") == stories(200, 99)


def test_only_what_the_budget_needs_is_fetched_and_only_once(hub, tales, tmp_path):
    small = prepare(DATASET, tokens=2000, shard_tokens=1000, out=tmp_path / "small")
    assert hub.bytes_sent() == hub.bytes_sent("train-0") == len(pages(0))
    large = prepare(DATASET, tokens=60_000, shard_tokens=1000)
    assert token_stream(large)[:3000].tolist() == token_stream(small).tolist()
    assert hub.bytes_sent("train-0") == len(pages(0)) and not hub.bytes_sent("train-7")
    hub.requests.clear()
    assert prepare(DATASET, tokens=4000, shard_tokens=1000).path == large.path
    assert prepare(f"{DATASET}@{tales}", tokens=4000, shard_tokens=1000).path == large.path
    assert prepare(DATASET, tokens=2000, out=small.path, verify=True).path == small.path
    assert {request.path for request in hub.requests} == {"/api/datasets/acme/tales/revision/main"}


def test_without_a_budget_it_is_refused_with_its_size(hub, tales):
    assert "kB to download" in refusal(prepare, DATASET) and not hub.bytes_sent()
    assert "28 GB" in refusal(prepare, "fineweb-edu")
    assert "--valid is taken whole" in refusal(prepare, DATASET, valid="c4", tokens=1000)


@pytest.mark.parametrize("form", ["parquet", "json.gz"])
def test_a_trial_reads_only_the_start_and_is_no_prefix(hub, noise, form, tmp_path):
    content = (
        parquet({"text": noise}, row_group_size=100) if form == "parquet" else gzip.compress(lines(noise), 1)
    )
    hub.add("acme/tales", {f"train.{form}": content})
    trial = prepare(DATASET, tokens=10_000, shard_tokens=100_000, out=tmp_path / "trial")
    assert trial.manifest.trial and not trial.whole and trial.train_tokens >= 10_000
    assert hub.bytes_sent() < len(content) / 3
    sent = hub.bytes_sent()
    assert read(DATASET, documents=20) == noise[:20] and hub.bytes_sent() == sent
    assert prepare(DATASET, documents=20).documents == 20
    assert "are needed" in refusal(prepare, DATASET, tokens=200_000, out=trial.path)
    automatic = prepare(DATASET, tokens=10_000, shard_tokens=100_000)
    full = prepare(DATASET, tokens=200_000, shard_tokens=100_000)
    assert not full.manifest.trial and full.path != automatic.path
    assert list(full.validation_documents()) == list(trial.validation_documents())


def test_a_trial_keeps_an_unseen_stretch_if_its_text_reaches_one(hub, tales):
    trial = prepare(DATASET, tokens=1500, unseen_tokens=100, shard_tokens=1000)
    stream = SequenceStream(trial, context=10, seed=0)
    assert trial.manifest.trial and stream.sequences_per_epoch - stream.unseen_start(150) >= 200


def test_own_text_comes_before_streamed_text(hub, tales, tmp_path):
    mine = write_jsonl(tmp_path / "mine.jsonl", [f"Mine: {text}" for text in stories(30, seed=50)])
    cache = prepare(DATASET, mine, tokens=20_000, shard_tokens=1000)
    assert (
        sum(text.startswith("Mine") for text in [*training_documents(cache), *cache.validation_documents()])
        == 30
    )


def test_what_is_not_there(hub, tales):
    assert "acme/other" in refusal(read, "hf://datasets/acme/other")
    assert "not found" in refusal(read, f"{DATASET}@no-such-branch")
    assert "No file matches" in refusal(read, f"{DATASET}/data/*.csv")
    assert "hf://datasets/owner/name" in refusal(read, "hf://acme")
    assert "HTTP 404" in refusal(read, f"{hub.url}/web/a.txt")
    assert "https://" in refusal(read, "s3://bucket/a.txt")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (401, "hf auth login"),
        (404, "404"),
        (429, "HTTP 429"),
        ("page", "cannot be fetched"),
        ("corrupt", "SHA-256"),
    ],
)
def test_a_failed_download_names_the_file_and_keeps_finished_work(hub, tales, fault, cause, tmp_path):
    settings = {"tokens": 10**7, "shard_tokens": 50_000}
    hub.fail("train-5", fault)
    message = refusal(prepare, DATASET, out=tmp_path / "cache", **settings)
    assert "train-5.parquet" in message and cause in message and not (tmp_path / "cache").exists()
    hub.faults.clear()
    reporter = Recorder()
    resumed = prepare(DATASET, out=tmp_path / "cache", reporter=reporter, **settings)
    assert "train-4.parquet" in reporter.infos[-1] and hub.bytes_sent("train-4") == len(pages(4))
    assert contents(resumed) == contents(prepare(DATASET, **settings))


def test_a_connection_that_always_drops_is_given_up(hub):
    url = hub.add_web("a.jsonl", lines(stories(50)))
    hub.fail("a.jsonl", "drop")
    assert url in refusal(read, url)
    hub.faults.clear()
    assert read(url) == stories(50)


def test_a_web_page_is_text_if_its_name_says_so(hub):
    assert read(hub.add_web("a.html", b"<html>A page</html>")) == ["A page"]
    assert read(hub.add_web("a.pdf", pdf(column("A paper")))) == ["A paper"]


@pytest.mark.parametrize("name", ["a.txt", "a.md", "download.php"])
def test_an_error_page_is_not_remembered(hub, name):
    url = hub.add_web(name, b"The real text")
    hub.fail(name, "page")
    assert "web page" in refusal(read, url)
    hub.faults.clear()
    assert read(url) == ["The real text"]


def test_a_download_that_will_not_fit_is_not_begun(hub, tales, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 15_000))
    assert "free" in refusal(prepare, DATASET, tokens=2000, unseen_tokens=0, shard_tokens=1000)
    assert not hub.bytes_sent()


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_file_on_the_web(hub, noise, serves_ranges, monkeypatch):
    monkeypatch.setattr(remote, "STREAMED_BYTES", 1_000_000)
    hub.serves_ranges = serves_ranges
    url = hub.add_web("noise.jsonl", lines(noise)) + "?download=true"
    assert read(url, documents=5) == noise[:5]
    assert (hub.bytes_sent() < 3_000_000) == serves_ranges
    assert read(url) == noise


def test_fineweb_holds_out_the_start_of_its_last_file(hub, monkeypatch):
    entry = catalogue()["fineweb-edu"]
    monkeypatch.setitem(catalogue(), "fineweb-edu", replace(entry, valid_documents=120))
    files = {f"sample/10BT/{number:03}_00000.parquet": pages(number) for number in (0, 1, 13)}
    hub.add(entry.repository, files | {"sample/100BT/000_00000.parquet": b"?"}, commit=entry.revision)
    cache = prepare("FineWeb-Edu", tokens=10**7, shard_tokens=50_000)
    assert list(cache.validation_documents()) == stories(200, 13)[:120]
    assert sorted(training_documents(cache)) == sorted(stories(200, 0) + stories(200, 1))
    assert (
        cache.settings.sources == ["fineweb-edu"] and cache.manifest.train_files[0].version == entry.revision
    )


def test_c4_takes_its_official_split_and_its_pinned_tokenizer(hub):
    entry, tokenizer = catalogue()["c4"], learn_bpe([text.encode() for text in stories(50)], 290)
    name, commit = entry.tokenizer.split("@")
    model = {"tokenizer.json": tokenizer.to_json().encode(), "config.json": b'{"eos_token_id": 288}'}
    hub.add(name, model, commit=commit, kind="models")
    files = {
        "en/c4-train.00000-of-01024.json.gz": gzip.compress(lines(stories(100))),
        "en/c4-validation.00000-of-00008.json.gz": gzip.compress(lines(stories(10, seed=1))),
    }
    hub.add(entry.repository, files, commit=entry.revision)
    cache = prepare("c4", tokens=5000)
    assert (cache.vocab_size, cache.tokenizer.eot_id) == (290, 288)
    assert list(cache.validation_documents()) == stories(10, seed=1)
    hub.requests.clear()
    assert prepare("c4", tokens=5000).path == cache.path and not hub.requests


def test_a_book_loses_its_wrapper_and_must_be_the_right_one(hub, monkeypatch):
    def book(title, end="*** END OF THE PROJECT GUTENBERG EBOOK 11 ***\r\nThe licence"):
        text = f"\ufeffTitle: {title}\r\n*** START OF THE PROJECT GUTENBERG EBOOK ***\r\n\r\nCall me\r\nZoë.\r\n{end}"
        url = hub.add_web("book.txt", text.encode())
        monkeypatch.setitem(catalogue(), "moby_dick", replace(catalogue()["moby_dick"], url=url))

    book("Emma")
    assert "another book" in refusal(read, "moby-dick")
    book("MOBY-DICK", end="")
    assert "not a whole" in refusal(read, "moby-dick")
    book("MOBY-DICK; or, The Whale")
    assert read("Moby Dick") == ["Call me\nZoë.\n"]


def test_a_glob_that_names_a_suffix_reads_those_files_as_text(hub):
    hub.add("acme/tales", {"a.abc": b"X:1", "reels/b.abc": b"X:2", "a.mid": b"MThd", "README.md": b"A card"})
    glob = refusal(read, DATASET).rpartition(" ")[2]
    assert read(DATASET + glob) == ["X:1", "X:2"]


def test_a_glob_over_several_splits_trains_on_train_alone(hub, tales):
    assert read(f"{DATASET}/data/*.parquet") == [text for seed in range(8) for text in stories(200, seed)]
