"""Special and added tokens in documents and prompts, as the commands treat them."""

import shutil

import pytest
import tokenizers
from data_support import refusal, token_stream
from pretrained_support import save_model, tiny_model
from support import Recorder, overnight_json, stories, tiny_settings, write_jsonl

import overnight
from overnight.data.cache import TokenCache

END = "<|endoftext|>"


@pytest.fixture
def spelled(tmp_path):
    return write_jsonl(tmp_path / "a.jsonl", [f"{text}{END}Done." for text in stories(50)])


def test_documents_that_spell_them_are_counted_until_the_advice_is_followed(spelled):
    for reporter in (Recorder(), Recorder()):  # The second time, the cache is there already.
        plain = TokenCache.open(overnight.prepare(spelled, reporter=reporter).cache)
        assert len(reporter.warnings) == 1 and f"50 special tokens: {END} (50)" in reporter.warnings[0]
    flag = reporter.warnings[0].split()[-1].rstrip(".")
    parsed = TokenCache.open(overnight_json("prepare", spelled, flag)["cache"])
    trained = 50 - len(list(plain.validation_documents()))
    assert [(token_stream(each) == each.tokenizer.eot_id).sum() for each in (plain, parsed)] == [
        trained,
        2 * trained,
    ]
    assert not any("endof" in token for token in parsed.tokenizer.backend.get_vocab(with_added_tokens=False))
    assert "parse_special" in refusal(overnight.prepare, plain.path, parse_special=True)


def test_prompts_that_spell_them_are_counted_or_parsed(trained_run):
    reporter, prompt = Recorder(), f"A fox.{END}"
    overnight.load(trained_run, reporter=reporter).generate(prompt, max_tokens=1)
    plain = overnight.inspect(trained_run, encode=prompt, reporter=reporter)
    assert ["1 special token" in warning for warning in reporter.warnings] == [True, True]
    parsed = overnight.inspect(trained_run, encode=prompt, parse_special=True, reporter=reporter)
    assert END in parsed["pieces"] and END not in plain["pieces"]
    model = overnight.load(trained_run, parse_special=True, reporter=reporter)
    model.generate(prompt, max_tokens=1)
    assert model.score(END).tokens == 1 and len(reporter.warnings) == 2


def test_a_run_reads_its_prompts_as_it_read_its_text(spelled, tmp_path):
    reporter, settings = Recorder(), tiny_settings(training__prompt=END)
    overnight.train(spelled, steps=2, out=tmp_path / "a", settings=settings, reporter=reporter)
    assert sum("--parse-special" in warning for warning in reporter.warnings) == 2
    run = overnight.train(spelled, steps=2, out=tmp_path / "b", settings=settings, parse_special=True).run
    assert (
        overnight.inspect(run, encode=END)["pieces"] == [END] and overnight.load(run).score(END).tokens == 1
    )


def test_an_added_token_without_an_embedding_row_is_named(trained_run, tmp_path):
    folder = save_model(tiny_model(vocab_size=300), tmp_path / "model", trained_run)
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.add_tokens(["<tool>"])
    backend.save(str(folder / "tokenizer.json"))
    assert "'<tool>'" in refusal(overnight.load(folder).generate, "A <tool>")
    text, out = write_jsonl(tmp_path / "a.jsonl", [*stories(50), "A <tool> call"]), tmp_path / "run"
    assert "'<tool>'" in refusal(overnight.train, text, base=folder, steps=1, out=out) and not out.exists()


def test_an_overwritten_shard_is_named_and_made_again_on_advice(corpus, tmp_path):
    out, settings = tmp_path / "run", tiny_settings(data__shard_tokens=1001)
    overnight.train(corpus, steps=2, out=out, settings=settings)
    cache = TokenCache.open(overnight.inspect(out)["cache"])
    shard = cache.shard_path(1)
    shard.write_bytes(b"\xff" * shard.stat().st_size)
    assert "train-00001.bin does not match" in refusal(overnight.resume, out, steps=8)
    shutil.rmtree(cache.path)
    assert overnight.resume(out, steps=8).steps == 8
