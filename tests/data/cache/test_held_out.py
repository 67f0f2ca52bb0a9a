import random
from collections import Counter

import pytest
from data_support import prepare, refusal, token_stream, training_documents, write
from support import Recorder, public_data, stories, write_jsonl


def test_shakespeare_by_characters():
    cache = prepare(public_data("shakespeare.txt"), tokenizer="char")
    text = public_data("shakespeare.txt").read_text()
    assert (cache.vocab_size, cache.train_tokens, cache.valid_tokens) == (65, 1_003_854, 111_540)
    assert cache.tokenizer.encode("hi there") == [46, 47, 1, 58, 46, 43, 56, 43]
    assert list(cache.held_out_documents()) == [text[1_003_854:]]


def test_whole_documents_are_held_out_and_no_duplicate_is_in_both(tmp_path):
    documents, reporter = stories(300) * 2 + stories(100, seed=1), Recorder()
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", documents), reporter=reporter)
    held, trained = list(cache.held_out_documents()), training_documents(cache)
    assert len(held) == pytest.approx(40, abs=2) and not set(held) & set(trained)
    assert Counter(trained) == Counter(text for text in documents if text not in held)
    assert (cache.documents, cache.manifest.duplicates) == (700, 300)
    assert reporter.infos == ["300 of 700 documents are exact duplicates."]
    assert cache.valid_tokens == sum(len(cache.tokenizer.encode(text)) + 1 for text in held)


def test_held_out_text_depends_on_nothing_but_the_documents(tmp_path):
    documents = stories(400)
    path = write_jsonl(tmp_path / "a.jsonl", documents)
    caches = [
        prepare(path),
        prepare(path, tokenizer="char"),
        prepare(path, vocab_size=280, tokens=100, shard_tokens=500),
        prepare(write(tmp_path / "reversed.txt", "<|endoftext|>".join(reversed(documents)))),
    ]
    assert len({tuple(cache.held_out_documents()) for cache in caches}) == 1


def test_a_few_long_documents_give_their_last_tenths(tmp_path):
    books = ["\n".join(stories(20 * (seed + 1), seed)) + "中文" * 50 for seed in range(3)]
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", books), tokenizer="char")
    assert sorted(cache.held_out_documents()) == sorted(book[int(0.9 * len(book)) :] for book in books)
    assert sorted(training_documents(cache)) == sorted(book[: int(0.9 * len(book))] for book in books)
    assert (cache.documents, cache.tokenizer.eot_id) == (3, cache.vocab_size - 1)


def test_a_document_in_pieces_has_the_tokens_of_the_whole(tmp_path):
    from overnight.data.tokenizer.encoder import bulk_encoder

    text = "\n".join(stories(4000)) + "中文。" * 150_000
    cache = prepare(write(tmp_path / "a.txt", text))
    whole, _ = bulk_encoder(cache.tokenizer)([text[: int(0.9 * len(text))].encode()])
    assert token_stream(cache).tolist() == [*whole.tolist(), cache.tokenizer.eot_id]
    assert list(cache.held_out_documents()) == [text[int(0.9 * len(text)) :]]


@pytest.mark.parametrize("filler", ["a", " ", "中"])
def test_megabytes_of_one_character(filler, tmp_path):
    cache = prepare(write(tmp_path / "a.txt", "x" + filler * (2_400_000 // len(filler.encode()))))
    assert cache.manifest.train_bytes == pytest.approx(2_160_000, abs=3) and cache.bytes_per_token > 50


def test_the_tokenizer_never_sees_held_out_text(tmp_path):
    def learned(cache):
        return any("zq" in token for token in cache.tokenizer.backend.get_vocab())

    text = " ".join(stories(50))
    assert learned(prepare(write(tmp_path / "start.txt", " zq" * 500 + text)))
    assert not learned(prepare(write(tmp_path / "end.txt", text + " zq" * 500)))
    valid = write_jsonl(tmp_path / "valid.jsonl", [" zq" * 500])
    assert not learned(prepare(write_jsonl(tmp_path / "a.jsonl", [*stories(50), " zq" * 500]), valid=valid))


def test_given_text_is_held_out_whole_and_in_order(tmp_path):
    documents, reporter = stories(100), Recorder()
    given = [documents[7], "Ωmega", "long " * 300_000]
    train, valid = write_jsonl(tmp_path / "a.jsonl", documents), write_jsonl(tmp_path / "b.jsonl", given)
    cache = prepare(train, valid=valid, tokenizer="char", reporter=reporter)
    assert list(cache.held_out_documents()) == given and "Ω" in cache.tokenizer.alphabet
    assert sorted(training_documents(cache)) == sorted(documents[:7] + documents[8:])
    assert cache.documents == 102 and "Left out 1 " in reporter.infos[0]
    assert "none is left" in refusal(prepare, train, valid=train)
    assert "no text" in refusal(prepare, train, valid=write(tmp_path / "empty.txt", ""))


def test_the_start_of_the_held_out_text_is_a_fair_sample(tmp_path):
    draw = random.Random(0)
    for letter in "ab":
        for number in range(12):
            write(
                tmp_path / letter / f"{number}.txt",
                f"{number}" + f"{letter * 9}\n" * draw.randint(40_000, 90_000),
            )
    cache = prepare(tmp_path, tokenizer="char")
    start = "".join(cache.held_out_documents())[:250_000]
    assert 0.2 < start.count("a") / len(start) < 0.7
    assert cache.manifest.valid_bytes == pytest.approx(
        0.1 * (cache.train_tokens + cache.valid_tokens), rel=0.3
    )


def test_a_large_corpus_gives_a_smaller_share(tmp_path):
    documents = [f"{number} {'word ' * 2000}" for number in range(2000)]
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", documents), tokenizer="char")
    assert cache.manifest.valid_bytes == pytest.approx(1e6, rel=0.02)


def test_merges_come_from_all_files(tmp_path):
    for name in ("alpha", "omega"):
        write_jsonl(tmp_path / f"{name}.jsonl", [f"{number}{f' {name}' * 200}" for number in range(2000)])
    tokenizer = prepare(tmp_path, tokens=10, shard_tokens=1000).tokenizer
    assert len(tokenizer.encode(" alpha omega")) == 2
