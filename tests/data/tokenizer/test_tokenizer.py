import json
import random
import signal
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
from data_support import refusal, with_qwens_steps, write
from hypothesis import example, given
from hypothesis import strategies as st
from support import posix_only, public_data, stories

from overnight.data.layout import merge_sample_bytes
from overnight.data.tokenizer import END_OF_TEXT, Tokenizer, bpe
from overnight.data.tokenizer.bpe import learn_bpe
from overnight.data.tokenizer.encoder import bulk_encoder
from overnight.data.tokenizer.fast import FastTokenizer
from overnight.data.tokenizer.splits import LLAMA3_SPLIT, known_split

TRICKY = [
    "I'LL",
    "it's",
    "'ſ",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "\u00a0",
    "\u3000",
    "\x85",
    "\x1c",
    "12345",
    "٣",
]
TRICKY += [
    "中文",
    "👩‍👩‍👧",
    "e\u0301",
    "हिन्दी",
    "...",
    END_OF_TEXT,
    "<|padding|>",
    "</s>",
    "\0",
    "\ufffd",
    "the miller",
]
TRICKY += ["<think>", "½", "\x04", "\U00040000", "\u212b"]
texts = st.lists(st.one_of(st.sampled_from(TRICKY), st.text(max_size=6)), max_size=20).map("".join)


def learn(documents, vocab_size):
    return learn_bpe((text.encode() for text in documents), vocab_size)


@pytest.fixture(scope="module")
def ours():
    return learn([*stories(400), *["".join(TRICKY), " ".join(TRICKY)] * 5], 600)


@pytest.fixture(scope="module")
def with_marks():
    return learn([*stories(20), *["".join(TRICKY), " ".join(TRICKY)] * 20], 600)


@pytest.fixture(scope="module")
def gpt2():
    return Tokenizer.named("openai-community/gpt2")


@pytest.fixture(scope="module")
def smollm():
    return Tokenizer.named("HuggingFaceTB/SmolLM2-135M")


@pytest.fixture(scope="module")
def qwen_like(ours):
    return with_qwens_steps(ours)


@pytest.fixture(scope="module")
def llama_like(tmp_path_factory):
    """Not byte-level: spaces become ▁, one is put in front, and rare characters fall back to bytes."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, special_tokens=["<s>", "<stop>", *fallback])
    backend.train_from_iterator(stories(50), trainer)
    steps = tokenizers.decoders
    backend.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    layout = json.loads(backend.to_str())
    layout["added_tokens"] = layout["added_tokens"][:2]
    folder = tmp_path_factory.mktemp("llama")
    write(folder / "tokenizer.json", json.dumps(layout))
    write(folder / "tokenizer_config.json", '{"eos_token": {"content": "<stop>"}}')
    return Tokenizer.named(folder)


@pytest.fixture(
    scope="module",
    params=[
        ("ours", 0),
        ("ours", 1e9),
        ("with_marks", 0),
        ("with_marks", 1e9),
        ("gpt2", 0),
        ("gpt2", 1e9),
        ("smollm", 0),
        ("smollm", 1e9),
        ("qwen_like", 0),
        ("llama_like", 0),
    ],
    ids=str,
)
def both_ways(request):
    name, text_bytes = request.param
    tokenizer = request.getfixturevalue(name)
    return tokenizer, bulk_encoder(tokenizer, text_bytes)


@given(st.lists(texts, min_size=1, max_size=5))
@example(["", f"a{END_OF_TEXT}b", "<stop>"])
def test_bulk_ids_equal_those_of_tokenizers(both_ways, documents):
    tokenizer, encode = both_ways
    ids, counts = encode([text.encode() for text in documents])
    rows = [row.tolist() for row in np.split(ids, np.cumsum(counts)[:-1])]
    assert rows == [tokenizer.encode(text) for text in documents]
    assert tokenizer.eot_id not in ids


def test_bulk_ids_are_equal_on_real_text(both_ways):
    tokenizer, encode = both_ways
    for name in ("books/journey-to-the-west.txt", "books/madame-bovary.txt", "fineweb-edu-150.csv"):
        text = public_data(name).read_bytes().decode()[:30_000]
        assert encode([text.encode()])[0].tolist() == tokenizer.encode(text)


def test_only_proven_tokenizers_take_the_fast_path(ours, with_marks, gpt2, smollm, qwen_like, llama_like):
    every = (ours, with_marks, gpt2, smollm, qwen_like, llama_like)
    layouts = [json.loads(each.backend.to_str()) for each in every]
    assert list(map(known_split, layouts)) == ["dbrx", "qwen35", "gpt-2", "smollm", "qwen2", None]
    fast = list(map(FastTokenizer.of, layouts))
    assert all(each.takes("Zoë’s 12 中文".encode()) for each in fast[:-1]) and not fast[-1]
    assert not FastTokenizer.of(layouts[0] | {"normalizer": {"type": "NFKC"}})
    overlapping = tokenizers.Tokenizer.from_str(ours.to_json())
    overlapping.add_tokens(["endof"])
    assert not FastTokenizer.of(json.loads(overlapping.to_str()))


@given(texts)
def test_any_unicode_comes_back_whole(ours, text):
    assert ours.decode(ours.encode(text)) == text


def test_vocabulary_is_bytes_merges_padding_and_end(ours):
    assert (ours.kind, ours.start_id, ours.eot_id) == ("bpe", ours.vocab_size - 1, ours.vocab_size - 1)
    assert [ours.decode([65]), ours.decode([ours.vocab_size - 2])] == ["A", "<|padding|>"]
    assert learn(stories(200), 300).vocab_size == 300
    assert learn(["abab"], 300).vocab_size == 256 + 2 + 4
    assert learn(["abab"], 258).vocab_size == 258
    assert ours.for_chat().vocab_size == ours.vocab_size


def test_recovered_merges_encode_as_rustbpe_does():
    import rustbpe

    documents = [*stories(100), "aaaaaaa aaaa abababab   \n\n\n"]
    learner = rustbpe.Tokenizer()
    learner.train_from_iterator(iter(documents), 396, pattern=LLAMA3_SPLIT)
    tokenizer = learn(documents, 400)
    assert [tokenizer.encode(text) for text in documents] == learner.batch_encode(documents)


def test_characters_are_sorted_with_the_end_last():
    single = Tokenizer.of_characters("b\na中", end_of_text=False)
    several = Tokenizer.of_characters("ba", end_of_text=True)
    assert (single.kind, single.eot_id, single.start_id, single.encode("中a")) == ("char", None, 0, [3, 1])
    assert (several.vocab_size, several.eot_id, several.alphabet) == (3, 2, frozenset("ab"))
    assert "'é' (U+00E9)" in refusal(single.encode, "aé")
    assert "'😀'" in refusal(bulk_encoder(single), ["a😀".encode()])


def test_a_spelled_end_token_stays_characters():
    tokenizer = Tokenizer.of_characters(set(END_OF_TEXT), end_of_text=True)
    assert len(tokenizer.encode(END_OF_TEXT)) == len(END_OF_TEXT)


def test_a_saved_file_brings_back_kind_and_end_token(ours, gpt2, llama_like, tmp_path):
    odd_end = Tokenizer(tokenizers.Tokenizer.from_str(gpt2.to_json()), 198)
    characters = Tokenizer.of_characters("The fox", end_of_text=False)
    for tokenizer in (ours, gpt2, llama_like, odd_end, characters):
        tokenizer.save(tmp_path / "tokenizer.json")
        for loaded in (Tokenizer.load(tmp_path / "tokenizer.json"), Tokenizer.named(tmp_path)):
            assert (loaded.kind, loaded.eot_id) == (tokenizer.kind, tokenizer.eot_id)
            assert loaded.to_json() == tokenizer.to_json()
        plain = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
        assert plain.encode("The fox").ids == tokenizer.backend.encode("The fox").ids
    assert (gpt2.kind, gpt2.eot_id, llama_like.eot_id) == ("external", 50256, 1)


def test_a_tokenizer_without_an_end_or_a_file_is_refused(llama_like, tmp_path):
    assert "no end token" in refusal(Tokenizer.named, write(tmp_path / "t.json", llama_like.backend.to_str()))
    assert "cannot be read as a tokenizer" in refusal(Tokenizer.named, write(tmp_path / "t.json", "{}"))
    assert "does not exist" in refusal(Tokenizer.named, tmp_path / "missing.json")


@pytest.fixture(scope="module", params=["ours", "with_marks", "gpt2", "llama_like"])
def lossless(request):
    return request.getfixturevalue(request.param)


@given(prompt=texts, continuation=texts)
def test_streaming_gives_whole_characters(lossless, prompt, continuation):
    tokenizer = lossless
    prompt, continuation = (text.replace("\ufffd", "") for text in (prompt, continuation))
    before, ids = tokenizer.encode(prompt), tokenizer.encode(continuation)
    shown = list(tokenizer.decode_stream(iter(ids), before))
    assert tokenizer.decode(before) + "".join(shown) == tokenizer.decode(before + ids)


def test_streaming_is_prompt_and_drops_an_unfinished_character(ours):
    assert list(ours.decode_stream([65, *"ж".encode(), 66, "ж".encode()[0]])) == ["A", "", "ж", "B", ""]


def test_small_texts_need_no_heavy_library(ours, tmp_path):
    ours.save(tmp_path / "t.json")
    script = (
        "import sys; import overnight.data.cache.prepare, overnight.data.loader.stream;"
        "from overnight.data import tokenizer;"
        "t = tokenizer.Tokenizer.load(sys.argv[1]); t.decode(t.encode('a'));"
        "assert not {'torch', 'pyarrow', 'gigatoken', 'httpx', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "t.json"], check=True)


def test_the_samples_that_a_run_needs_to_rebuild_its_cache_stay_as_they_are():
    assert [merge_sample_bytes(size) for size in (300, 4096, 8192, 32_768)] == [2e6, 2e6, 8e6, 32_768_000]
    assert merge_sample_bytes(32_768, streamed=True) == 256e6


@pytest.mark.parametrize(
    "words",
    [
        "किताब पानी लड़की हिन्दी दुनिया",
        "தமிழ் வணக்கம் বাংলা ภาษาที่ น้ำ မြန်မာ",
        "كِتَابٌ שָׁלוֹם tie\u0302\u0301ng e\u0301te\u0301 か\u3099っこう",
    ],
)
def test_marks_stay_with_their_letters(words):
    tokenizer = learn([*stories(100), f"{words} " * 30], 1000)
    assert tokenizer.kind == "bpe"
    assert [len(tokenizer.encode(f" {word}")) for word in words.split()] == [1] * len(words.split())


def test_text_without_marks_keeps_its_numbers_together():
    tokenizer = learn(["In 199 we \N{HEAVY BLACK HEART}\ufe0f 200. " * 100], 300)
    assert len(tokenizer.encode("199")) == 1


@pytest.mark.parametrize("letters", ["ACGT", "a", "абвг中"])
@pytest.mark.parametrize("text_bytes", [0, 1e9])
def test_a_long_word_is_encoded_in_windows_with_the_same_ids(letters, text_bytes):
    word = "".join(random.Random(0).choices(letters, k=30_000))
    tokenizer, documents = learn([word], 500), ["short", f"a {word}, 1234{word[:20_000]}'s end"]
    ids, counts = bulk_encoder(tokenizer, text_bytes)([text.encode() for text in documents])
    assert [row.tolist() for row in np.split(ids, counts[:1])] == list(map(tokenizer.encode, documents))


@pytest.mark.parametrize("line", [60, 16_000])
def test_merges_are_learned_from_a_bounded_amount_of_very_long_words(line):
    dna = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", "u1"), 2_000_000).tobytes()
    lines = [b"gene " + dna[start : start + line] for start in range(0, len(dna), line)]
    words = b" ".join(bpe._with_short_words([b"\n".join(lines)])).split()
    assert max(map(len, words)) <= 128 and words.count(b"gene") == len(lines)
    assert sum(len(word) for word in words if word != b"gene") == pytest.approx(250_000, rel=0.01)


@posix_only
def test_an_interrupt_ends_the_process_that_learns_the_merges(monkeypatch):
    started = []

    class Interrupted(subprocess.Popen):
        def _communicate(self, *arguments):
            started.append(self)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        learn(stories(10), 300)
    assert started[0].wait(10) == -signal.SIGKILL


@pytest.mark.parametrize("name", ["ours", "gpt2", "llama_like", "characters"])
def test_spelled_special_tokens_can_be_read_as_tokens(name, request):
    made = request.getfixturevalue(name) if name != "characters" else None
    made = made or Tokenizer.of_characters("ab \n", end_of_text=True)
    tokenizer = Tokenizer(tokenizers.Tokenizer.from_str(made.to_json()), made.eot_id)
    end = tokenizer.decode([tokenizer.eot_id])
    text = f"{end}a b {end}\n{end} a"
    assert tokenizer.spelled_special(text.encode()) == {end: 3}
    tokenizer.parse_special = True
    assert tokenizer.encode(text).count(tokenizer.eot_id) == 3 and not tokenizer.spelled_special(
        text.encode()
    )
    for text_bytes in (0, 1e9):
        assert bulk_encoder(tokenizer, text_bytes)([text.encode()])[0].tolist() == tokenizer.encode(text)


def test_merges_are_learned_from_only_a_part_of_many_short_dna_reads():
    reads = (b"ACGT" * 9 + b"\n") * 30_000
    kept = b"".join(bpe._with_short_words([reads])).replace(b"\n", b"")
    assert 200_000 < len(kept) < 300_000
