from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from data_support import prepare, refusal, token_stream, write
from hypothesis import given
from hypothesis import strategies as st
from support import stories, write_jsonl

from overnight.data.loader.stream import SequenceStream


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("stream") / "a.jsonl", stories(100))


@pytest.fixture(scope="module")
def cache(source):
    return prepare(source, shard_tokens=1000)


@given(context=st.integers(1, 3000), seed=st.integers(0, 2**32 - 1), first=st.integers(0, 10**6))
def test_rows_are_the_tokens_at_their_positions(cache, context, seed, first):
    stream, tokens = SequenceStream(cache, context, seed), token_stream(cache)
    rows = stream.read(first, 20)
    assert rows.dtype == np.int64
    assert rows.tolist() == [tokens[at : at + context + 1].tolist() for at in stream.positions(first, 20)]
    assert rows[7:9].tolist() == SequenceStream(cache, context, seed).read(first + 7, 2).tolist()


def test_an_epoch_covers_the_text_once_group_by_group(cache):
    stream = SequenceStream(cache, 16, seed=0)
    positions = stream.positions(0, stream.sequences_per_epoch)
    assert set(np.diff(np.sort(positions))) == {16, 17} and 16 * len(positions) > cache.train_tokens - 48
    assert positions[:125].max() < positions[125:].min() and (np.diff(positions[:125]) < 0).sum() > 40


def test_each_epoch_and_seed_has_its_own_offset_and_order(cache):
    stream = SequenceStream(cache, 64, seed=0)
    epochs = [stream.positions(epoch * stream.sequences_per_epoch, 30) for epoch in range(8)]
    assert len({positions[0] % 64 for positions in epochs}) > 5
    assert len({tuple(positions // 64) for positions in epochs}) == 8
    assert SequenceStream(cache, 64, seed=1).positions(0, 30).tolist() != epochs[0].tolist()


def test_the_order_is_fixed_for_ever(cache):
    assert SequenceStream(cache, 16, seed=0).positions(0, 4).tolist() == [1151, 527, 1039, 1247]


def test_a_longer_run_begins_with_the_samples_of_a_shorter_one(source, cache, tmp_path):
    small = prepare(source, tokens=4000, shard_tokens=1000, out=tmp_path / "small")
    assert small.train_tokens < cache.train_tokens
    assert (SequenceStream(small, 48, 3).read(0, 84) == SequenceStream(cache, 48, 3).read(0, 84)).all()


@given(context=st.integers(1, 200), trained=st.integers(1, 300))
def test_unseen_sequences_share_no_token_with_training(cache, context, trained):
    stream = SequenceStream(cache, context, seed=5)
    start, last_seen = stream.unseen_start(trained), stream.positions(0, trained).max() + context
    if start is None:
        assert trained * context > cache.train_tokens - 2000 - 2 * context - 10
    else:
        assert stream.positions(start, stream.sequences_per_epoch - start).min() > last_seen


def test_two_threads_read_the_same(cache):
    shared, alone = SequenceStream(cache, 32, 0), SequenceStream(cache, 32, 0)
    with ThreadPoolExecutor(2) as threads:
        rows = list(threads.map(lambda first: shared.read(first, 10), range(0, 2000, 10)))
    assert (np.concatenate(rows) == alone.read(0, 2000)).all()


def test_one_sequence_is_enough_and_less_is_refused(tmp_path):
    cache = prepare(write(tmp_path / "a.txt", "0123456789"), tokenizer="char")
    assert SequenceStream(cache, 8, 0).read(0, 2).tolist() == [list(range(9))] * 2
    assert "model.context" in refusal(SequenceStream, cache, 9, 0)
