"""Validation text that the training text copies is left out of scores."""

import random
import textwrap

import pytest
from conversation_support import exchange, write_messages
from data_support import essays, prepare, write
from support import Recorder, stories, tiny_settings, write_jsonl

import overnight
from overnight.data.cache import leaks
from overnight.data.cache.leaks import without_leaks


def reworded(text, every):
    return " ".join(
        "other" if number % every == every - 1 else word for number, word in enumerate(text.split())
    )


def scored(*caches, told=None):
    return list(
        without_leaks(caches, [None] * len(caches), None, told or Recorder())[0].validation_documents()
    )


def in_alphabet(text, first):
    return text.translate({ord("a") + number: first + number for number in range(26)})


COPIES = {
    "quoted": lambda text: f"As they say: {text} So they say.",
    "wrapped": lambda text: "\r\n> ".join(textwrap.wrap(text.upper(), 40)),
    "one word in 12 changed": lambda text: reworded(text, 12),
    "words dropped": lambda text: " ".join(word for n, word in enumerate(text.split()) if n % 15),
}


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
@pytest.mark.parametrize("copy", COPIES)
def test_a_near_copy_is_left_out_and_the_rest_stays(tmp_path, monkeypatch, copy, tokenizer):
    monkeypatch.setattr(leaks, "_TOKENS_AT_ONCE", 1000)
    texts, told = essays(40), Recorder()
    source = write_jsonl(tmp_path / "a.jsonl", [*texts[10:], *map(COPIES[copy], texts[:2])])
    cache = prepare(source, valid=[str(write_jsonl(tmp_path / "v.jsonl", texts[:10]))], tokenizer=tokenizer)
    assert scored(cache, told=told) == texts[2:10]
    assert len(told.infos) == 1 and "(20%), in 2 documents" in told.infos[0]


@pytest.mark.parametrize("first", [ord("a"), 0x430, 0x4E00])
def test_only_the_copied_passage_of_a_document_goes(tmp_path, first):
    for seed in range(5):
        start, middle, end, other = (
            in_alphabet(each, first) for each in essays(4, seed, random.Random(seed).randint(40, 90))
        )
        valid = write(tmp_path / f"v{seed}.txt", f"{start} {middle} {end}")
        cache = prepare(write(tmp_path / f"{seed}.txt", f"{other} {middle} {other}"), valid=[str(valid)])
        before, after = scored(cache)
        assert start.startswith(before.rstrip()) and end.endswith(after.lstrip())
        assert len(before) + len(after) > len(start) + len(end) - 40


def test_text_that_only_shares_its_phrases_stays(tmp_path):
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", stories(1000)), tokenizer="char")
    assert len("".join(scored(cache))) > 0.95 * cache.manifest.valid_bytes


@pytest.mark.parametrize("period", [1, 8, 300])
def test_a_text_that_repeats_itself_has_no_score(tmp_path, period):
    told, text = Recorder(), (essays(1, words=period)[0] + " ") * (3000 // period)
    assert scored(prepare(write(tmp_path / "a.txt", text), tokenizer="char"), told=told) == []
    assert "(100%)" in told.warnings[0] and "--valid" in told.warnings[0]


def test_a_conversation_goes_whole_if_its_answer_is_trained_on(tmp_path):
    answers = essays(8, words=40)
    source = write_messages(
        tmp_path / "a.jsonl", [exchange(f"Why {n}?", each) for n, each in enumerate(answers[1:5])]
    )
    rows = [exchange(f"How {n}?", each) for n, each in enumerate(answers[4:])]
    cache = prepare(source, valid=[str(write_messages(tmp_path / "v.jsonl", rows))])
    assert (
        list(without_leaks([cache], [None], 1000, Recorder())[0].validation_conversations(10**6)) == rows[1:]
    )


def test_train_and_eval_score_what_no_source_of_a_mixture_copies(tmp_path):
    texts, told = essays(30, words=60), Recorder()
    sources = [
        write_jsonl(tmp_path / "a.jsonl", texts[4:15]),
        write_jsonl(tmp_path / "b.jsonl", [*texts[15:], texts[0] + "!"]),
    ]
    options = {"valid": write_jsonl(tmp_path / "v.jsonl", texts[:4]), "weights": "1,1", "reporter": told}
    result = overnight.train(sources, steps=2, out=tmp_path / "run", settings=tiny_settings(), **options)
    assert result.valid_bytes == len("".join(texts[1:4]))
    own = overnight.evaluate(result.run, reporter=told).results[0]
    assert own.value == pytest.approx(result.valid_loss, rel=1e-4)
    overnight.prepare(sources, **options)
    assert sum("Left out of the validation score" in line for line in told.infos) == 3
