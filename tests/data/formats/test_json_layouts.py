import json
import re
import shlex

import pytest
from data_support import read, refusal, write
from support import Recorder, public_data

AB = [{"text": "a"}, {"text": "b"}]
SPANS = ["See ", {"type": "bold", "text": "this"}]
ARTICLE = "A long article. " * 20


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"content": "Posts", "posts": AB}, "ab"),
        ({"text": "A title, longer than its posts", "posts": [{"text": "x"}, {"text": "z"}]}, "xz"),
        ({"content": "Posts", "posts": ["one", "two"]}, ["one", "two"]),
        ({"content": "Posts", "posts": [{"story": "one story"}]}, ["one story"]),
        ({"users": [{"name": "A rather long name"}], "posts": AB, "meta": {"content": "export"}}, "ab"),
        ({"body": "Tales", "stories": ["one story", "another"]}, ["one story", "another"]),
        ({"content": AB, "page": 1}, "ab"),
        ({"body": {"hits": [{"_source": each} for each in AB]}}, "ab"),
        ({"chats": {"list": [{"name": "x", "messages": AB}, {"name": "y", "messages": AB}]}}, "abab"),
        ({"p1": AB[0], "p2": AB[1]}, "ab"),
        ([{"data": AB, "next": "/2"}, {"data": AB}], "abab"),
        ({"text": ["a", "b"]}, "ab"),
        ({"version": "1", "tags": ["x"], "label": [0, 1], "text": ["a", "b"]}, "ab"),
        ({"text": {"0": "a"}}, "a"),
        ({"n": {"x": 1, "y": 2}, "text": {"x": "a", "y": "b"}}, "ab"),
        ({"0": "a", "1": "b"}, "ab"),
        ({"messages": [{"text": "a"}, {"text": SPANS}]}, ["a", "See this"]),
        ({"messages": [{"text": "a b", "text_entities": [{"type": "plain", "text": "a b"}]}]}, ["a b"]),
        ({"text": SPANS}, ["See this"]),
        ({"text": "Hi", "tags": ["alpha", "beta"]}, ["Hi"]),
        ({"text": "a b", "segments": AB}, ["a b"]),
        ([{"text": ["One.", "Two.\n", "Three."]}], ["One.\nTwo.\nThree."]),
    ],
)
def test_the_records_are_found(value, expected, tmp_path):
    reporter = Recorder()
    assert read(write(tmp_path / "a.json", json.dumps(value)), reporter=reporter) == list(expected)
    assert not reporter.warnings


@pytest.mark.parametrize(
    ("value", "taken", "left"),
    [
        ({"text": ARTICLE, "comments": [{"text": "x"}, {"text": "z"}]}, [ARTICLE], ["x", "z"]),
        ({"old": AB, "the new": [{"text": "c"}]}, ["a", "b"], ["c"]),
        ({"notes": [{"text": ARTICLE}] * 2, "stories": [{"story": ARTICLE}]}, [ARTICLE] * 2, [ARTICLE]),
        ({"about": ARTICLE, "notes": [{"text": ARTICLE}] * 2}, [ARTICLE] * 2, [ARTICLE]),
    ],
)
def test_text_beside_the_records_is_counted_and_the_advice_reads_it(value, taken, left, tmp_path):
    path, reporter = write(tmp_path / "a.json", json.dumps(value)), Recorder()
    assert read(path, reporter=reporter) == taken
    (warning,) = reporter.warnings
    assert f"Left out {len(''.join(left))} character" in warning
    (name,) = shlex.split(warning.partition("--text-field ")[2])
    assert read(path, text_field=name) == left


@pytest.mark.parametrize("beside", [{"stories": [{"story": ARTICLE}]}, {"about": ARTICLE}])
def test_more_text_beside_the_records_than_in_them_is_refused_with_both_ways(beside, tmp_path):
    path = write(tmp_path / "a.json", json.dumps({"notes": AB} | beside))
    names = re.findall(r"--text-field (\S+)", refusal(read, path))
    assert [read(path, text_field=name) for name in names] == [["a", "b"], [ARTICLE]]


def test_a_dot_reaches_a_nested_field_unless_a_key_has_it(tmp_path):
    thread = json.dumps({"topic": "cats", "posts": [{"by": "user", "says": "Hello there"}]}) + "\n"
    path = write(tmp_path / "a.jsonl", thread * 2)
    assert "a dot reaches" in refusal(read, path)
    assert read(path, text_field=["posts.by", "Posts.says"]) == ["user\n\nHello there"] * 2
    assert read(write(tmp_path / "b.jsonl", '{"a.b": "flat", "a": {"c": "x"}}'), text_field="a.b") == ["flat"]


def test_what_is_joined_or_left_out_of_a_record_is_said(tmp_path):
    parts = [{"type": "text", "text": "a"}, {"type": "image_url"}, {"type": "text", "text": "b"}]
    rows = [{"content": parts, "article": "An article"}] * 2
    reporter = Recorder()
    assert read(write(tmp_path / "a.json", json.dumps(rows)), reporter=reporter) == ["a\nb"] * 2
    assert "'article', with" in reporter.warnings[0]
    assert "Left out 2 parts without text" in reporter.warnings[1]
    assert "2 records" in reporter.infos[0] and "joined as lines" in reporter.infos[0]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ('{"a": "}{\\"",\n"posts": [\n{"text": "a", "b": {}},\n\n{"b": {},\n"text": 7}]}', "Line 5 of"),
        ('[{"data": [{"text": "a"}]},\n{"data": [\n{"text": true}]}]', "Line 3 of"),
        ('{"text": ["a",\n7]}', "Row 2 of"),
        ('{"posts": [\n{"text": "a"},\n{"text" "b"}]}', "delimiter on line 3"),
    ],
)
def test_an_error_names_the_place_of_its_own_record(content, place, tmp_path):
    assert place in refusal(read, write(tmp_path / "a.json", content))


def test_tags_do_not_displace_a_short_text(tmp_path):
    path = write(tmp_path / "a.json", json.dumps({"text": "Hi", "tags": ["machine learning"]}))
    assert read(path) == ["Hi"]


def test_a_notebook_is_not_taken_for_its_lines_or_its_outputs(tmp_path):
    cell = {"cell_type": "code", "source": [f"# {ARTICLE}\n", "print(1)"], "outputs": [{"text": ["1\n"]}]}
    path = write(tmp_path / "a.json", json.dumps({"cells": [cell, cell]}))
    assert "nested inside 'source'" in refusal(read, path)
    assert read(path, text_field="source") == [f"# {ARTICLE}\nprint(1)"] * 2


def test_columns_that_could_both_be_the_text_are_named(tmp_path):
    path = write(tmp_path / "a.json", json.dumps({"en": ["why so"], "fr": ["pourquoi donc"]}))
    assert "'en', 'fr'" in refusal(read, path)


def test_a_long_first_record_is_no_wrapper(tmp_path):
    first = {"text": "x", "comments": [{"text": "y" * 1_100_000}]}
    assert read(write(tmp_path / "a.jsonl", f'{json.dumps(first)}\n{{"text": "z"}}')) == ["x", "z"]


def test_a_telegram_export():
    reporter = Recorder()
    documents = read(public_data("chat/telegram.json"), reporter=reporter)
    assert documents[:2] == ["i refuse to converse with you", "Hi nemesis"]
    assert not any("Left out" in warning for warning in reporter.warnings)


@pytest.mark.parametrize("beside", [{"tags": [{"text": "x"}]}, {"entities": {"hashtags": [{"text": "x"}]}}])
def test_a_short_post_is_no_wrapper_of_its_annotations(beside, tmp_path):
    assert read(write(tmp_path / "a.json", json.dumps({"text": "Hello there"} | beside))) == ["Hello there"]


def test_a_value_lost_to_a_repeated_key_is_counted(tmp_path):
    """The second record is parsed twice, since it ends in the next megabyte."""
    long = "c" * 1_100_000
    content = f'{{"text": "a", "text": "a"}}\n{{"by": {{"n": 1, "n": 2}}, "text": "b", "text": "{long}"}}'
    reporter = Recorder()
    assert read(write(tmp_path / "a.jsonl", content), reporter=reporter) == ["a", long]
    (warning,) = reporter.warnings
    assert "Left out 2 values" in warning and "'text' from line 2" in warning
