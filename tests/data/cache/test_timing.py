"""A time budget covers preparing."""

import itertools
from types import SimpleNamespace

import pytest
from data_support import prepare, training_documents
from support import Recorder, write_jsonl

from overnight.config import load_settings
from overnight.data.cache import deadline
from overnight.planning.choices import resolve
from overnight.planning.speed import Machine
from overnight.setup.mixture import Mixture


@pytest.fixture(scope="module")
def two_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for name, count in (("a", 6000), ("b", 2000)):
        write_jsonl(folder / f"{name}.jsonl", [f"{name}{number} {'word ' * 200}" for number in range(count)])
    return folder


def use_clock(monkeypatch, times):
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=times.__next__))


def test_max_bytes_draws_on_every_part_of_the_sources(two_files):
    cache = prepare(two_files, max_bytes="100kB", valid_size=0, tokenizer="char")
    firsts = [text[0] for text in training_documents(cache)]
    assert (firsts.count("a"), firsts.count("b"), cache.whole) == (75, 25, True)


def test_text_that_the_budget_cannot_prepare_is_cut_aloud(two_files, monkeypatch):
    """On this clock a megabyte takes half a second to read, so all of the text seems to take about ten."""
    use_clock(monkeypatch, itertools.count(step=0.5))

    def cache_within(seconds):
        asked = {"budget.time": seconds, "data.sources": two_files, "data.tokenizer": "char"}
        request = load_settings(overrides=asked)
        mixture = Mixture(request, told)
        choice = resolve(request, mixture.text(), Machine(), seconds, None)
        return mixture.caches_in_time(choice, seconds)[0]

    told = Recorder()
    part = cache_within(20)
    assert part.settings.max_bytes == 2**22 and part.train_tokens == pytest.approx(0.9 * 2**22, rel=0.01)
    assert len(told.warnings) == 1 and "the run takes 4.19 MB of it" in told.warnings[0]
    whole = cache_within(60)
    assert whole.documents == 8000 and cache_within(20).path == whole.path and len(told.warnings) == 1


def test_a_slow_start_does_not_cut_the_text(two_files, monkeypatch):
    """Going by its first megabyte, which takes 0.09 seconds, the text would not fit. The next come at once."""
    use_clock(monkeypatch, itertools.chain([0], itertools.repeat(0.09)))
    with deadline.time_limit(0.95):
        assert prepare(two_files, tokenizer="char").documents == 8000


def test_a_slow_encoder_cuts_the_text_and_leaves_nothing_behind(two_files, monkeypatch, tmp_path):
    """Reading takes no time on this clock, and encoding a second for each megabyte."""
    use_clock(monkeypatch, itertools.chain([0] * 9, itertools.count()))
    with deadline.time_limit(5), pytest.raises(deadline.OutOfTime) as caught:
        prepare(two_files, tokenizer="char", out=tmp_path / "caches" / "a")
    assert caught.value.max_bytes == 2**22 and not list((tmp_path / "caches").iterdir())
