"""`--dedup`."""

import random
import shutil

import numpy as np
import pytest
from conversation_support import exchange, write_faq, write_messages
from data_support import contents, essays, parquet, prepare, refusal, token_stream, training_documents
from hub_stand_in import hub  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from support import Recorder, tiny_settings, write_jsonl

import overnight
from overnight.data.cache import build, dedup, minhash
from overnight.run import Run

# ruff: noqa: F811


def edited(text):
    middle = len(text) // 2
    return text[:middle] + text[middle - 3 : middle] + text[middle + 1 :]


def kept(path, texts, **settings):
    cache = prepare(write_jsonl(path, texts), dedup=True, tokenizer="char", **settings)
    return cache, sorted([*training_documents(cache), *cache.validation_documents()])


def test_the_first_of_each_kind_stays_whatever_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("overnight.data.documents.PIECE_BYTES", 5000)
    texts, told = essays(40), Recorder()
    copies = [*map(edited, texts[:20]), texts[30], texts[31].upper().replace(" ", ",\n")]
    cache, documents = kept(tmp_path / "a.jsonl", texts + copies, workers=1, reporter=told)
    assert documents == sorted(texts) and cache.manifest.duplicates_dropped == 22
    assert any("Dropped 22 exact or near duplicates" in line for line in told.infos)
    example = overnight.inspect(cache.path)["duplicate_examples"][1]
    for shown, text in (example["dropped"], copies[1]), (example["earlier"], texts[1]):
        assert shown.startswith(text[:70]) and shown.endswith(text[-70:])
    assert contents(kept(tmp_path / "b.jsonl", texts + copies, workers=5)[0]) == contents(cache)


@pytest.mark.parametrize(
    "alphabet", ["ACGT", "".join(map(chr, range(0x4E00, 0x4F00))), "".join(map(chr, range(0xE01, 0xE3A)))]
)
def test_text_without_spaces(tmp_path, alphabet):
    draw = random.Random(0)
    texts = ["".join(draw.choices(alphabet, k=1000)) for _ in range(20)]
    assert kept(tmp_path / "a.jsonl", texts + [edited(text)[1:] for text in texts])[1] == sorted(texts)


def test_short_documents_go_only_as_exact_copies(tmp_path):
    texts = ["c1ccccc1", "C1CCCCC1", "CC(O)O", "CC(=O)O", "...", "?!", "🙂", "🙁", "Anna", "Anne"]
    assert kept(tmp_path / "a.jsonl", texts + texts[::2])[1] == sorted(texts)


def test_a_document_in_pieces_is_judged_whole(tmp_path, monkeypatch):
    for name, size in ("PIECE_BYTES", 2000), ("LONGEST_PIECE", 2100), ("_SEARCH_BYTES", 100):
        monkeypatch.setattr(f"overnight.data.documents.{name}", size)
    monkeypatch.setattr(dedup, "_JUDGED_PIECES", 4)
    short, long, other = essays(1, 1, 1000) + essays(2, 2, 3000)
    texts = [short, long, short[:2500] + other, "The end."]
    copies = ["A preface. " + short, edited(long)]
    assert kept(tmp_path / "a.jsonl", texts[:2] + copies + texts[2:], valid_size=0)[1] == sorted(texts)


@given(st.lists(st.text(st.sampled_from("ab C,\n字+é"), max_size=80), min_size=1, max_size=5))
def test_a_signature_does_not_depend_on_its_neighbours(texts):
    encoded = [text.encode() for text in texts]
    alone = [minhash.signatures([text], [0])[0] for text in encoded]
    assert (minhash.signatures(encoded, [0] * len(texts)) == alone).all()


@given(st.lists(st.lists(st.integers(0, 40), min_size=1)))
def test_a_band_index_gives_the_first_document_with_each_key(batches):
    index, plain = dedup.BandIndex(), []
    for batch in batches:
        firsts = index.add(np.array(batch, np.uint64), len(plain))
        plain += batch
        assert firsts.tolist() == list(map(plain.index, batch))


def test_a_shared_preamble_makes_no_duplicates(tmp_path):
    """Any two have a similarity of a half, and so share a band one time in twenty."""
    preamble = essays(1, seed=1, words=64)[0]
    texts = [f"{preamble} {essay}" for essay in essays(200, words=30)]
    assert kept(tmp_path / "a.jsonl", texts + texts[100:])[1] == sorted(texts)


def test_a_stream_stays_a_prefix_and_survives_an_interruption(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("overnight.data.cache.shards.SHUFFLE_DOCUMENTS", 2)
    monkeypatch.setattr(build, "HEAD_BYTES", 10_000)
    texts = essays(30)
    files = [texts[:10], [*texts[10:20], edited(texts[0])], [edited(texts[1]), *texts[20:]]]
    hub.add("acme/text", {f"train-{n}.parquet": parquet({"text": each}) for n, each in enumerate(files)})

    def made(name, tokens):
        options = {"dedup": True, "shard_tokens": 100, "tokenizer": "char", "out": tmp_path / name}
        return prepare("hf://datasets/acme/text", tokens=tokens, **options)

    whole, small = made("whole", 10**6), made("small", 1000)
    assert (whole.manifest.duplicates_dropped, small.manifest.duplicates_dropped) == (2, 0)
    assert (token_stream(small) == token_stream(whole)[: small.train_tokens]).all()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(build._Build, "_fetch_ahead", lambda _, number, spool: 1 / (number - 2))
        made("resumed", 10**6)
    assert made("resumed", 10**6).manifest == whole.manifest


def test_a_mixture_drops_what_another_source_or_the_validation_text_has(tmp_path):
    texts = essays(30)
    drafts = write_jsonl(tmp_path / "drafts.jsonl", texts[:20])
    finals = write_jsonl(tmp_path / "finals.jsonl", list(map(edited, texts[10:])))
    options = {"weights": "1,1", "dedup": True, "tokenizer": "char"}
    valid = write_jsonl(tmp_path / "valid.jsonl", [edited(texts[0])])
    assert overnight.prepare([drafts, finals], valid=valid, **options).duplicates_dropped == 11
    assert "Every document" in refusal(overnight.prepare, [drafts, valid], **options)

    settings = tiny_settings(data__vocab_size=None)
    run = Run(
        overnight.train([drafts, finals], steps=1, out=tmp_path / "run", settings=settings, **options).run
    )
    before = run.texts
    assert [text.documents for text in before] == [20, 10]
    shutil.rmtree(before[1].cache)
    overnight.resume(run.path, steps=2)
    assert run.texts[1].fingerprint == before[1].fingerprint


def test_conversations_are_compared_without_their_system_prompt(tmp_path):
    system = {"role": "system", "content": essays(1, seed=1, words=1000)[0]}
    answers, told = essays(30), Recorder()
    rows = [[system, *exchange("Tell me more.", answer)] for answer in answers]
    rows += [[system, *exchange("tell me  more", edited(answer))] for answer in answers]
    made = overnight.prepare(
        write_messages(tmp_path / "a.jsonl", rows), dedup=True, tokenizer="char", reporter=told
    )
    assert (made.documents, made.duplicates_dropped, told.warnings) == (30, 30, [])


@pytest.mark.parametrize(
    "differing", ["question", "long question", "later question", "system prompt", "fields"]
)
def test_rows_with_different_questions_are_different(tmp_path, differing):
    terms, preamble = essays(2)

    def row(number):
        question, answer = f"What does permit {number} cost?", f"{terms} The fee is {number}0 euros."
        return {
            "long question": exchange(f"{preamble} {question}", answer),
            "later question": exchange("Hello.", preamble, question, answer),
            "system prompt": [{"role": "system", "content": question}, *exchange("Well?", answer)],
        }.get(differing, exchange(question, answer))

    rows, options = [row(number) for number in [*range(10), 3]], {}
    path = write_messages(tmp_path / "a.jsonl", rows)
    if differing == "fields":
        path = write_faq(tmp_path / "a.csv", [[turn["content"] for turn in each] for each in rows])
        options = {"text_field": ["question", "answer"], "conversations": False}
    cache = prepare(path, dedup=True, tokenizer="char", **options)
    assert (cache.documents, cache.manifest.duplicates_dropped) == (10, 1)
