import hashlib
import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from data_support import parquet, prepare, read, refusal
from hub_stand_in import hub  # noqa: F401
from huggingface_hub import constants
from support import Recorder, running, stories, wait_for

from overnight import files
from overnight.data.sources.hub import model_file

# ruff: noqa: F811

DATASET = "hf://datasets/acme/tales"
TALES = stories(200)
SMALL = parquet({"text": TALES})
NOISE = [random.Random(seed).randbytes(1000).hex(" ", 4) for seed in range(700)]
LARGE = parquet({"text": NOISE}, row_group_size=50, compression="none")


def key(text):
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def test_a_gated_data_set_is_read_and_checked_after_logging_in(hub, monkeypatch):
    hub.add("acme/tales", {"train.parquet": SMALL}, token="hf_stand_in")
    assert "hf auth login" in refusal(read, DATASET)
    monkeypatch.setenv("HF_TOKEN", "hf_without_access")
    assert "is gated" in refusal(read, DATASET)
    monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
    hub.fail("/cdn/", "corrupt", times=1)
    assert "SHA-256" in refusal(read, DATASET)
    assert read(DATASET) == TALES


def test_hidden_checksums_that_an_earlier_version_stored_are_replaced(hub, monkeypatch):
    commit = hub.add("acme/tales", {"train.parquet": SMALL}, token="hf_stand_in")
    listing = files.home() / "listings" / f"{key(f'acme/tales@{commit}//')}.json"
    files.write_text(listing, json.dumps([["train.parquet", len(SMALL), "*" * 64]]))
    monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
    assert read(DATASET) == TALES
    assert hashlib.sha256(SMALL).hexdigest() in listing.read_text()


def test_downloads_of_an_earlier_version_are_reused_if_whole_and_replaced_if_not(hub):
    other = parquet({"text": stories(20, seed=1)})
    hub.add("acme/tales", {"train-0.parquet": SMALL, "train-1.parquet": other})
    whole, broken = (
        f"{key(hashlib.sha256(content).hexdigest())}-train-{number}.parquet"
        for number, content in enumerate([SMALL, other])
    )
    folder = files.home() / "downloads"
    folder.mkdir(parents=True)
    (folder / whole).write_bytes(SMALL)
    (folder / f".{broken}.partial").write_bytes(other[:100])
    assert read(DATASET) == TALES + stories(20, seed=1) and not hub.bytes_sent("train-0")
    assert {path.name for path in folder.iterdir()} == {whole, broken}


def test_the_token_goes_to_the_hub_alone(hub, monkeypatch):
    hub.add("acme/tales", {"train.parquet": LARGE}, token="hf_stand_in")
    monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
    assert read(DATASET, documents=5) == NOISE[:5] and read(DATASET) == NOISE
    assert read(hub.add_web("a.txt", b"text")) == ["text"]
    told = {request.path.split("/")[1] for request in hub.requests if "authorization" in request.headers}
    assert told == {"api", "datasets"} and hub.bytes_sent("/cdn/") > len(LARGE)


@pytest.mark.parametrize(("bucket", "documents"), [("api", None), ("resolvers", None), ("resolvers", 5)])
def test_a_rate_limit_is_announced_and_waited_out(hub, bucket, documents):
    hub.add("acme/tales", {"train.parquet": LARGE})
    hub.exhaust(bucket, 290)
    reporter = Recorder()
    assert read(DATASET, documents=documents, reporter=reporter) == NOISE[:documents]
    assert 290 <= hub.clock < 300
    assert (
        len(reporter.warnings) == 1 and "rate limit" in reporter.warnings[0] and "4m" in reporter.warnings[0]
    )


def test_a_rate_limit_on_a_listing_or_a_model_is_waited_out(hub):
    hub.add("acme/tales", {"data/train.parquet": SMALL, "more/train.parquet": SMALL})
    hub.add("acme/tiny", {"config.json": b"{}"}, kind="models")
    read(f"{DATASET}/data/*")
    hub.exhaust("api")
    assert read(f"{DATASET}/more/*") == TALES
    hub.exhaust("resolvers")
    assert model_file("acme/tiny", "config.json").read_bytes() == b"{}" and hub.clock < 610


@pytest.mark.parametrize("documents", [None, 5])
def test_passing_faults_are_outlasted(hub, documents):
    hub.add("acme/tales", {"train.parquet": LARGE})
    for path_part in ("/revision/", "/tree/", "/resolve/", "/cdn/"):
        hub.fail(path_part, 503, times=1)
    hub.fail("/cdn/", 429, times=1)
    hub.fail("/cdn/", "drop", times=2)
    assert read(DATASET, documents=documents) == NOISE[:documents]


def test_a_dropped_hub_download_resumes(hub, monkeypatch):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 500)
    hub.add("acme/tales", {"train.parquet": LARGE})
    hub.fail("/cdn/", "drop", times=8)
    assert read(DATASET) == NOISE and hub.bytes_sent() == len(LARGE)


def test_a_hub_that_is_down_is_given_up_within_a_minute(hub):
    hub.add("acme/tales", {"train.parquet": SMALL})
    hub.fail("/resolve/", 503)
    assert "HTTP 503" in refusal(read, DATASET) and hub.clock < 60


def test_offline_mode_stops_the_hub_but_not_the_web(hub, monkeypatch):
    hub.add("acme/tales", {"train-0.parquet": SMALL, "train-1.parquet": LARGE})
    read(f"{DATASET}/train-0.parquet")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read(f"{DATASET}/train-0.parquet") == TALES
    for message in (
        refusal(read, DATASET),
        refusal(read, f"{DATASET}/train-1.parquet", documents=5),
        refusal(read, "hf://datasets/acme/other"),
        refusal(model_file, "acme/tiny", "config.json"),
    ):
        assert "HF_HUB_OFFLINE" in message
    assert read(hub.add_web("a.txt", b"text")) == ["text"] and not hub.clock


def test_files_are_fetched_four_at_a_time(hub):
    hub.add("acme/tales", {f"train-{n}.parquet": parquet({"text": stories(200, n)}) for n in range(6)})
    hub.fail("/cdn/", "stall")

    def stalled():
        return {request.path for request in hub.requests if request.sent == 1000}

    with ThreadPoolExecutor() as thread:
        cache = thread.submit(prepare, DATASET, tokens=10**7, shard_tokens=50_000)
        try:
            wait_for(lambda: len(stalled()) == 4, seconds=20)
        finally:
            hub.faults.clear()
            hub.closing.set()
    assert cache.result().whole and len(stalled()) == 4


@pytest.mark.parametrize(("trouble", "tokens"), [("stall", "1B"), ("limit", "1B"), ("limit", "1000")])
def test_ctrl_c_ends_a_download_or_a_wait(hub, trouble, tokens, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "300")
    hub.add("acme/tales", {"train-0.parquet": LARGE, "train-1.parquet": SMALL})
    log = tmp_path / "log"
    if trouble == "stall":
        hub.fail("/cdn/", "stall")
    else:
        hub.exhaust("resolvers")
    with log.open("w") as stderr, running("prepare", DATASET, "--tokens", tokens, stderr=stderr) as process:
        wait_for(lambda: hub.bytes_sent("/cdn/") or "rate limit" in log.read_text(), process, seconds=30)
        process.send_signal(signal.SIGINT)
        # Both troubles last five minutes.
        assert process.wait(10) == 130 and "Traceback" not in log.read_text()
    hub.faults.clear()
    assert read(DATASET) == NOISE + TALES
    assert not [path for path in (files.home() / "downloads").iterdir() if path.name.startswith(".")]
