"""What `inspect` teaches."""

import pytest
from data_support import prepare, write
from rich.cells import cell_len
from tokenizers import Tokenizer, models

import overnight
from overnight.cli import app
from overnight.data import tokenizer
from overnight.data.tokenizer.pieces import labels, merges
from overnight.run import Run


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    text = "ab.ab.ab.ab.ab.abacadabra.中文.中文\n" * 50
    return prepare(write(tmp_path_factory.mktemp("text") / "a.txt", text)).path


def shown(capsys, *arguments):
    app(["inspect", *map(str, arguments)], standalone_mode=False)
    return capsys.readouterr().out


def test_the_first_merges_and_the_longest_tokens(cache, capsys):
    facts = overnight.inspect(cache)
    assert facts["merges"][0] == {"ids": [97, 98, 256], "labels": ["a", "b", "ab"]}
    longest = facts["longest_tokens"]
    assert longest["labels"][0] == facts["vocabulary"][longest["ids"][0]] == ".abacadabra"
    lines = [" ".join(line.split()) for line in shown(capsys, cache).splitlines()]
    assert "'a' + 'b' 'ab' 97 + 98 -> 256" in lines and f"{longest['ids'][0]} '.abacadabra'" in lines


def test_each_id_stands_under_its_piece_at_any_width(cache, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    facts = overnight.inspect(cache, encode=(text := "ab.中文.abacadabra é.中文.ab"))
    assert "".join(facts["labels"]) == text.replace("é", "<0xC3><0xA9>")
    listed, *blocks = shown(capsys, cache, "--encode", text).strip().split("\n\n")
    assert listed == str(facts["ids"]) and len(blocks) > 1
    found = []
    for pieces, ids in map(str.splitlines, blocks):
        quotes = [at for at, each in enumerate(pieces) if each == "'"]
        found += [int(ids[cell_len(pieces[:at]) :].partition(" ")[0]) for at in quotes[::2]]
        assert cell_len(pieces) <= 40
    assert found == facts["ids"]


def test_the_shapes_of_the_batch_and_of_a_runs_step(trained_run, capsys):
    facts, settings = overnight.inspect(trained_run), Run.open(trained_run).settings
    assert facts["batch_shape"] == [len(facts["batch"]), len(facts["batch"][0]["inputs"])]
    assert "".join(facts["batch"][0]["input_labels"]) == facts["batch"][0]["input_text"]
    rows, context = facts["step_shape"]
    assert (rows * context, context) == (settings.training.batch_tokens, settings.model.context)
    assert f"shape [{rows}, {context}]" in shown(capsys, trained_run)


def test_tokenizers_that_are_not_byte_level():
    vocabulary = {"▁": 0, "##é": 1, "▁é": 2}
    joined = models.BPE(vocabulary, [("▁", "##é")], continuing_subword_prefix="##")
    pieces = tokenizer.Tokenizer(Tokenizer(joined), None)
    assert list(merges(pieces)) == [(0, 1, 2)] and labels(pieces, [2]) == ["▁é"]
    assert not list(merges(tokenizer.Tokenizer(Tokenizer(models.Unigram([("a", 0.0)])), None)))
