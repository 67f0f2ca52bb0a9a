"""From files of conversations to the sequences that are trained on."""

import json
import random

import numpy as np
import pytest
from conversation_support import FACTS, exchange, write_faq, write_messages
from data_support import parquet, prepare, read, refusal, write
from hub_stand_in import hub  # noqa: F401
from support import Recorder, public_data, stories, tiny_settings

import overnight
from overnight.config import DataSettings
from overnight.data.layout import ID_BITS, NOT_LEARNED, STARTS_CONVERSATION
from overnight.data.loader.packing import PADDING, ConversationStream
from overnight.data.sources.catalogue import catalogue
from overnight.data.sources.corpus import with_remote_kind
from overnight.data.tokenizer.chat import CHATML

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def conversations():
    choose, texts = random.Random(0), stories(400)
    return [
        exchange(
            *(
                f"{number} {choose.choice(texts)[: choose.randint(1, 90)]}"
                for _ in range(choose.choice([2, 2, 4]))
            )
        )
        for number in range(120)
    ]


@pytest.fixture(scope="module")
def source(conversations, tmp_path_factory):
    return write_messages(tmp_path_factory.mktemp("chats") / "chats.jsonl", conversations)


def unpacked(rows):
    """Return each conversation in the rows, as its ids and which of them are learned."""
    tokens = rows[rows != PADDING]
    parts = np.split(tokens, np.flatnonzero(tokens & STARTS_CONVERSATION)[1:])
    return sorted((list(part & ID_BITS), list(part < NOT_LEARNED)) for part in parts)


@pytest.mark.parametrize(("context", "shard_tokens"), [(512, None), (512, 700), (40, 700)])
def test_an_epoch_holds_each_conversation_once_whole_or_cut(conversations, source, context, shard_tokens):
    cache = prepare(source, valid_size=0, shard_tokens=shard_tokens)
    stream, expected, cut = ConversationStream(cache, context, seed=1), [], 0
    for ids, learned in cache.tokenizer.chat.training_ids(conversations):
        if end := np.flatnonzero(learned[: context + 1]).max(initial=0):
            expected.append((list(ids[: end + 1]), list(learned[: end + 1])))
            cut += learned[context + 1 :].any()
    count = stream.sequences_per_epoch
    first, second = stream.read(0, count), stream.read(count, count)
    assert unpacked(first) == unpacked(second) == sorted(expected) and (first != second).any()
    assert (first[:, 1:] < NOT_LEARNED).any(1).all()
    assert sum(each.cut for each in stream.packings) == cut and bool(cut) == (context == 40)
    assert sum(each.dropped for each in stream.packings) == len(conversations) - len(expected)
    assert (ConversationStream(cache, context, seed=1).read(count - 2, 4) == [*first[-2:], *second[:2]]).all()
    assert "No conversation has an answer" in refusal(ConversationStream, cache, 4, 0)


def test_a_larger_cache_begins_with_the_same_sequences(source):
    small = prepare(source, shard_tokens=1000, tokens=1500)
    rows = len(ConversationStream(small, 256, 0).packings[0].rows)
    large = prepare(source, shard_tokens=1000)
    assert small.train_tokens < large.train_tokens
    assert (
        ConversationStream(small, 256, 0).read(0, rows) == ConversationStream(large, 256, 0).read(0, rows)
    ).all()


def test_dolly_packs_tightly():
    cache = prepare(
        public_data("chat/dolly-15k.jsonl.gz"), documents=1000, tokenizer=INSTRUCT, vocab_size=None
    )
    for context in (256, 1024):
        stream = ConversationStream(cache, context, 0)
        padding = (stream.read(0, stream.sequences_per_epoch)[:, :-1] == PADDING).mean()
        assert stream.padding_share == pytest.approx(padding) and padding < 0.05


def test_validation_is_split_by_prompt(tmp_path):
    pairs = [
        (spell(f"Question {n}?"), f"Answer {n} {spell('a')}")
        for n in range(600)
        for spell in (str, str.upper)
    ]
    cache = prepare(write_faq(tmp_path / "faq.csv", pairs))
    held = [each[0]["content"].casefold() for each in cache.validation_conversations(10**6)]
    trained = cache.tokenizer.decode(cache.first_tokens(10**6)).casefold()
    assert len(held) == 60 and len(set(held)) == 30 and not any(prompt in trained for prompt in held)
    assert cache.documents == 1200 and trained.count("question") == 1140
    given = write_faq(tmp_path / "valid.csv", [("question  7?", "Another answer")])
    cache = prepare(tmp_path / "faq.csv", valid=[given], reporter=(reporter := Recorder()))
    assert "question 7?" not in cache.tokenizer.decode(cache.first_tokens(10**6)).casefold()
    assert "Left out 2 conversations" in reporter.warnings[0]


def test_what_could_be_text_stays_text_with_a_note(tmp_path):
    rows = [{"instruction": q, "output": a, "text": f"{q} {a}"} for q, a in FACTS.items()]
    alpaca, reporter = write(tmp_path / "alpaca.json", json.dumps(rows)), Recorder()
    log = write(tmp_path / "log.txt", "1/2/23, 10:00 - Ann: Hello\n1/2/23, 10:01 - Bo: Hi\n")
    assert read(alpaca, reporter=reporter) == [row["text"] for row in rows]
    assert read(log, reporter=reporter) == [log.read_text()]
    assert ["--conversations" in reporter.warnings[0], "--assistant" in reporter.warnings[1]] == [True, True]
    assert json.loads(read(alpaca, conversations=True)[0]) == exchange(*next(iter(FACTS.items())))
    assert json.loads(read(log, assistant="Bo")[0]) == exchange("Hello", "Hi")
    assert "none was given" in refusal(read, alpaca, assistant="Bo")
    assert "--replay" in refusal(read, write_faq(tmp_path / "faq.csv"), write(tmp_path / "a.txt", "Prose"))


def test_the_advice_for_unknown_columns_works(tmp_path):
    source = write(tmp_path / "faq.csv", "Anliegen;Auskunft\nWer ist das?;Ein roter Fuchs\n")
    assert "--conversations" in refusal(read, source)
    (found,) = read(source, conversations=True, text_field=["Anliegen", "Auskunft"])
    assert json.loads(found) == exchange("Wer ist das?", "Ein roter Fuchs")


def test_inspect_shows_the_first_conversation_as_it_is_trained(tmp_path):
    facts = overnight.inspect(overnight.prepare(write_faq(tmp_path / "faq.csv")).cache)
    question, answer = next(iter(FACTS.items()))
    shown = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n«{answer}<|im_end|>»"
    assert facts["first_conversation"]["text"].endswith(shown) and facts["conversations"] == len(FACTS)


def test_conversations_that_the_template_refuses_are_counted(trained_run, tmp_path):
    write(tmp_path / "tokenizer.json", (trained_run / "tokenizer.json").read_bytes())
    strict = "{{ raise_exception('No system') if messages[0].role == 'system' }}" + CHATML
    write(tmp_path / "chat_template.jinja", strict)
    refused, reporter = [{"role": "system", "content": "Be brief."}, *exchange("Who?", "A fox.")], Recorder()
    options = {"tokenizer": str(tmp_path), "vocab_size": None, "reporter": reporter}
    cache = prepare(write_messages(tmp_path / "a.jsonl", [refused, exchange("a", "b"), refused]), **options)
    assert cache.documents == 1 and "Skipped 2 conversations" in reporter.warnings[0]
    assert "No system" in refusal(prepare, write_messages(tmp_path / "b.jsonl", [refused] * 2), **options)


def test_the_catalogue_and_the_hub_give_conversations(hub, conversations):  # noqa: F811
    table = parquet({"messages": conversations, "source": ["a"] * len(conversations)})
    smoltalk, held = catalogue()["smol-smoltalk"], parquet({"messages": [exchange("Who?", "Zoë")]})
    files = {"data/train-00000-of-00004.parquet": table, "data/test-00000-of-00001.parquet": held}
    hub.add(smoltalk.repository, files, commit=smoltalk.revision)
    cache = prepare("smol-smoltalk", tokens=1000)
    assert cache.manifest.first_conversation == conversations[0]
    assert list(cache.validation_conversations(100)) == [exchange("Who?", "Zoë")]
    hub.add("some/chats", {"train.parquet": table})
    hub.add("some/text", {"train.parquet": parquet({"text": ["a"], "prompt": ["b"], "answer": ["c"]})})
    kinds = [
        with_remote_kind(DataSettings(sources=f"hf://datasets/some/{name}"), Recorder())
        for name in ("chats", "text")
    ]
    assert [each.conversations for each in kinds] == [True, None]
    assert "text, not conversations" in refusal(read, "dolly", "shakespeare")


def test_a_licence_against_commercial_use_is_told_before_the_fetch_and_on_the_card(hub, tmp_path):  # noqa: F811
    entry, requests = catalogue()["climbmix"], []
    shards = {
        f"shard_{name}.parquet": parquet({"text": stories(200, seed)})
        for seed, name in enumerate(["00000", "06542"])
    }
    hub.add(entry.repository, shards, commit=entry.revision)
    reporter = Recorder()
    reporter.warn = lambda message: requests.append((message, len(hub.requests)))
    faq = write_faq(tmp_path / "faq.csv")
    overnight.train(
        "climbmix", chat=faq, steps=2, out=tmp_path / "run", settings=tiny_settings(), reporter=reporter
    )
    assert "forbids commercial use" in requests[0][0] and requests[0][1] == 0
    overnight.export_model(tmp_path / "run", hf=tmp_path / "hf")
    assert "forbids commercial use" in (tmp_path / "hf" / "README.md").read_text()
