"""A source that the budget would never reach."""

import pytest
from data_support import parquet, prepare, refusal, training_documents
from hub_stand_in import hub  # noqa: F401
from support import Recorder, stories, write_jsonl

import overnight
from overnight.config import DataSettings, load_settings
from overnight.data.sources.corpus import resolve_corpus
from overnight.setup.mixture import Mixture

# ruff: noqa: F811

FIRST, SECOND = "hf://datasets/acme/first", "hf://datasets/acme/second"


@pytest.fixture(autouse=True)
def two_data_sets(hub):
    for seed, name in enumerate(["first", "second"]):
        hub.add(f"acme/{name}", {"train.parquet": parquet({"text": stories(200, seed)}, compression="none")})


def check(*sources, tokens=None, **settings):
    resolve_corpus(DataSettings(sources=sources, **settings), Recorder()).refuse_unread_sources(tokens)


def test_every_command_refuses_it_before_asking_the_hub(hub, tmp_path):
    sources, small = [write_jsonl(tmp_path / "mine.jsonl", stories(200)), "c4"], {"data.shard_tokens": 1000}
    for message in (
        refusal(overnight.plan, sources, tokens=2000, settings=small),
        refusal(overnight.prepare, sources, tokens=2000, settings=small),
        refusal(overnight.prepare, sources, documents=100),
        refusal(overnight.train, sources, tokens=2000, settings=small, out=tmp_path / "run"),
    ):
        assert message.startswith("c4 would never be read") and "--weights" in message
    assert not hub.requests


def test_replayed_sources_are_checked_too(corpus):
    replay = {"base": "/a/model", "training.replay": ["fineweb-edu", "c4"], "training.replay_share": 0.1}
    settings = load_settings(overrides={"data.sources": str(corpus), **replay})
    assert "c4 would never" in refusal(Mixture(settings, Recorder()).refuse_unread_sources, settings, 10**6)


def test_own_text_can_leave_no_room_for_a_streamed_source(tmp_path):
    mine = write_jsonl(tmp_path / "mine.jsonl", stories(200, seed=7))
    assert "c4 would never" in refusal(check, "c4", mine, tokens=2000, shard_tokens=1000)
    assert "c4 would never" in refusal(check, "c4", mine, documents=150)
    check("c4", mine, tokens=2000)
    check("c4", mine, documents=250)


def test_sources_that_the_budget_reaches_are_all_read():
    check("tinystories", "c4", tokens=2 * 10**9)
    reporter = Recorder()
    check(FIRST, SECOND, tokens=5000)
    cache = prepare(FIRST, SECOND, tokens=5000, reporter=reporter)
    assert set(stories(200, 1)) <= {*training_documents(cache), *cache.validation_documents()}
    assert not reporter.warnings


def test_a_source_that_the_estimates_missed_is_named():
    reporter = Recorder()
    check(FIRST, SECOND, documents=150)
    prepare(FIRST, SECOND, documents=150, reporter=reporter)
    assert len(reporter.warnings) == 1 and "acme/second" in reporter.warnings[0]


@pytest.mark.parametrize("limit", [{"documents": 150}, {"tokens": 1000, "shard_tokens": 100}])
def test_a_later_local_source_is_named_too(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("overnight.data.sources.reading._STAGE_BYTES", 1000)
    monkeypatch.setattr("overnight.data.cache.shards.SHUFFLE_DOCUMENTS", 10)
    sources = [write_jsonl(tmp_path / f"{seed}.jsonl", stories(400, seed)) for seed in range(2)]
    for reporter in (Recorder(), Recorder()):  # The second reuses the cache.
        prepare(*sources, reporter=reporter, **limit)
        assert len(reporter.warnings) == 1 and "1.jsonl is never trained on" in reporter.warnings[0]
