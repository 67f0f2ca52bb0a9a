"""One JSON object that holds all the splits of a data set."""

import json

import pytest
from conversation_support import exchange
from data_support import read, write
from support import Recorder

LAYOUTS = {
    "strings": lambda word: f"A {word} is here.",
    "text": lambda word: {"text": f"A {word} is here."},
    "questions": lambda word: {"question": "What is here?", "answer": f"A {word} is."},
    "messages": lambda word: {"messages": exchange("What is here?", f"A {word} is.")},
    "bare messages": lambda word: exchange("What is here?", f"A {word} is."),
    "pairs": lambda word: {"prompt": "What is here?", "chosen": f"A {word} is.", "rejected": "No."},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("train", "test", "rows", "wrapped"), [("train", "test", 2, False), ("Train_data", "devSet", 5, True)]
)
def test_only_the_training_split_is_read(layout, train, test, rows, wrapped, tmp_path):
    kept, held_out = list(map(LAYOUTS[layout], ["fox", "hen"])), [LAYOUTS[layout]("secret")] * rows
    splits, said = {test: held_out, train: kept}, Recorder()
    whole = json.dumps({"data": splits} if wrapped else splits, indent=1)
    found = read(write(tmp_path / "all.json", whole), reporter=said)
    assert len(found) == 2 and found == read(write(tmp_path / "kept.json", json.dumps(kept)))
    assert len(said.warnings) == 1 and repr(test) in said.warnings[0]


def test_topics_are_no_splits(tmp_path):
    topics = {name: [LAYOUTS["questions"](name)] * 2 for name in ("training", "testing")}
    topics["billing"] = [LAYOUTS["questions"]("bill")]
    assert len(read(write(tmp_path / "faq.json", json.dumps(topics)))) == 5


def test_a_split_that_is_named_is_read(tmp_path):
    path = write(tmp_path / "all.json", json.dumps({"train": [{"text": "a"}], "test": [{"text": "b"}]}))
    assert read(path, text_field="test.text") == ["b"]
