import random
from collections import Counter

import pytest
from data_support import prepare, refusal, token_stream, training_documents, write
from support import Recorder, public_data, stories, write_jsonl

import overnight
from overnight.data.cache import TokenCache


def test_shakespeare_by_characters():
    cache = prepare(public_data("shakespeare.txt"), tokenizer="char")
    text = public_data("shakespeare.txt").read_text()
    assert (cache.vocab_size, cache.train_tokens, cache.valid_tokens) == (65, 1_003_854, 111_540)
    assert cache.tokenizer.encode("hi there") == [46, 47, 1, 58, 46, 43, 56, 43]
    assert list(cache.validation_documents()) == [text[1_003_854:]]


def test_whole_documents_are_split_off_and_no_duplicate_is_in_both(tmp_path):
    documents, reporter = stories(300) * 2 + stories(100, seed=1), Recorder()
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", documents), reporter=reporter)
    held, trained = list(cache.validation_documents()), training_documents(cache)
    assert len(held) == pytest.approx(40, abs=2) and not set(held) & set(trained)
    assert Counter(trained) == Counter(text for text in documents if text not in held)
    assert (cache.documents, cache.manifest.duplicates) == (700, 300)
    assert reporter.infos == ["300 of 700 documents are exact duplicates."]
    assert cache.valid_tokens == sum(len(cache.tokenizer.encode(text)) + 1 for text in held)


def test_validation_text_depends_on_nothing_but_the_documents(tmp_path):
    documents = stories(400)
    path = write_jsonl(tmp_path / "a.jsonl", documents)
    caches = [
        prepare(path),
        prepare(path, tokenizer="char"),
        prepare(path, vocab_size=280, tokens=100, shard_tokens=500),
        prepare(write(tmp_path / "reversed.txt", "<|endoftext|>".join(reversed(documents)))),
    ]
    assert len({tuple(cache.validation_documents()) for cache in caches}) == 1


def test_a_few_long_documents_give_their_last_tenths(tmp_path):
    books = ["\n".join(stories(20 * (seed + 1), seed)) + "中文" * 50 for seed in range(3)]
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", books), tokenizer="char")
    assert sorted(cache.validation_documents()) == sorted(book[int(0.9 * len(book)) :] for book in books)
    assert sorted(training_documents(cache)) == sorted(book[: int(0.9 * len(book))] for book in books)
    assert (cache.documents, cache.tokenizer.eot_id) == (3, cache.vocab_size - 1)


def test_a_document_in_pieces_has_the_tokens_of_the_whole(tmp_path):
    from overnight.data.tokenizer.encoder import bulk_encoder

    text = "\n".join(stories(4000)) + "中文。" * 150_000
    cache = prepare(write(tmp_path / "a.txt", text))
    whole, _ = bulk_encoder(cache.tokenizer)([text[: int(0.9 * len(text))].encode()])
    assert token_stream(cache).tolist() == [*whole.tolist(), cache.tokenizer.eot_id]
    assert list(cache.validation_documents()) == [text[int(0.9 * len(text)) :]]


@pytest.mark.parametrize("filler", ["a", " ", "中"])
def test_megabytes_of_one_character(filler, tmp_path):
    cache = prepare(write(tmp_path / "a.txt", "x" + filler * (2_400_000 // len(filler.encode()))))
    assert cache.manifest.train_bytes == pytest.approx(2_160_000, abs=3) and cache.bytes_per_token > 50


def test_the_tokenizer_never_sees_validation_text(tmp_path):
    def learned(cache):
        return any("zq" in token for token in cache.tokenizer.backend.get_vocab())

    text = " ".join(stories(50))
    assert learned(prepare(write(tmp_path / "start.txt", " zq" * 500 + text)))
    assert not learned(prepare(write(tmp_path / "end.txt", text + " zq" * 500)))
    valid = write_jsonl(tmp_path / "valid.jsonl", [" zq" * 500])
    assert not learned(prepare(write_jsonl(tmp_path / "a.jsonl", [*stories(50), " zq" * 500]), valid=valid))


def test_given_text_is_taken_whole_and_in_order(tmp_path):
    documents, reporter = stories(100), Recorder()
    given = [documents[7], "Ωmega", "long " * 300_000]
    train, valid = write_jsonl(tmp_path / "a.jsonl", documents), write_jsonl(tmp_path / "b.jsonl", given)
    cache = prepare(train, valid=valid, tokenizer="char", reporter=reporter)
    assert list(cache.validation_documents()) == given and "Ω" in cache.tokenizer.alphabet
    assert sorted(training_documents(cache)) == sorted(documents[:7] + documents[8:])
    assert cache.documents == 102 and "Left out 1 " in reporter.infos[0]
    assert "none is left" in refusal(prepare, train, valid=train)
    assert "no text" in refusal(prepare, train, valid=write(tmp_path / "empty.txt", ""))


def test_the_start_of_the_validation_text_is_a_fair_sample(tmp_path):
    draw = random.Random(0)
    for letter in "ab":
        for number in range(12):
            write(
                tmp_path / letter / f"{number}.txt",
                f"{number}" + f"{letter * 9}\n" * draw.randint(40_000, 90_000),
            )
    cache = prepare(tmp_path, tokenizer="char")
    start = "".join(cache.validation_documents())[:250_000]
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


@pytest.mark.parametrize(("count", "words"), [(2, 3), (3, 100), (10, 3), (10, 1000)])
def test_short_documents_are_never_cut(count, words, tmp_path):
    documents = [f"Q{n}: When? A: {'We are open ' * (words + n)}Tuesday to Saturday." for n in range(count)]
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", documents))
    validation = list(cache.validation_documents())
    assert len(validation) in (1, 2) and sorted(validation + training_documents(cache)) == documents


def test_a_book_among_short_documents_gives_its_end_alone(tmp_path):
    book, notes = " ".join(stories(100)), ["Open on Monday.", "Shut on Sunday."]
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", [book, *notes]))
    assert list(cache.validation_documents()) == [book[int(0.9 * len(book)) :]]


@pytest.mark.parametrize("separator", [" ", "<|endoftext|>"])
@pytest.mark.parametrize(("size", "share"), [("50kB", 0.25), ("5k", 0.025), ("40%", 0.4), (0.02, 0.02)])
def test_the_size_of_the_split_is_a_setting(separator, size, share, tmp_path):
    documents = [f"{number:05} {'word ' * 8}end." for number in range(4000)]
    path = write(tmp_path / "a.txt", separator.join(documents))
    made = prepare(path, valid_size=size, tokenizer="char").manifest
    assert made.valid_bytes / (made.valid_bytes + made.train_bytes) == pytest.approx(share, rel=0.03)


def test_a_cache_without_a_validation_split(corpus, tmp_path):
    out = tmp_path / "cache"
    result = overnight.prepare(corpus, out=out, settings={"data.valid_size": 0})
    cache = TokenCache.open(out)
    assert (result.valid_tokens, result.documents, list(cache.validation_documents())) == (0, 400, [])
    assert sorted(training_documents(cache)) == sorted(stories(400))
    assert overnight.inspect(out)["valid_tokens"] == 0
    assert "no validation text" in refusal(overnight.inspect, out, compare=out)
    assert "valid_size is 0, not 5%" in refusal(overnight.prepare, out, settings={"data.valid_size": "5%"})
    default = prepare(corpus).path
    assert "valid_size is not set, not 0" in refusal(
        overnight.prepare, default, settings={"data.valid_size": 0}
    )


def test_a_size_that_cannot_be_had_is_refused_or_warned_of(corpus):
    def refused(size, **options):
        return refusal(overnight.prepare, corpus, settings={"data.valid_size": size}, **options)

    assert "--valid is taken whole" in refused(0, valid=corpus)
    assert "there are only" in refused("1MiB") and "the limit is 500 MB" in refused("1 GB")
    assert "some text to train on" in refused("100%") and "such as 2MB" in refused("-1")
    assert "is not a size" in refused("5 pages")
    prepare(corpus, valid_size=10, reporter=(reporter := Recorder()))
    assert "the nearest that this text allows to the 10 bytes" in reporter.warnings[0]
