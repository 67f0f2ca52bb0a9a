import gzip
import json

import pytest
from data_support import parquet, refusal, write
from hub_stand_in import hub  # noqa: F401
from support import Recorder, public_data

from overnight.evaluation.tasks import PUBLISHED, Example, OpenQuestion, load_benchmark

ROWS = [
    {"question": "What is red?", "choices": ["a rose", "the sea", "coal"], "answer": 0},
    {"question": "Who, then?", "choices": ["nobody", "Zoë"], "answer": 1},
]
EXPECTED = [
    Example("Question: What is red?\nAnswer:", ["a rose", "the sea", "coal"], 0),
    Example("Question: Who, then?\nAnswer:", ["nobody", "Zoë"], 1),
]
SWAG = {
    "activity_label": "Home",
    "ctx_a": "[header] How to boil [title] Fill a pot.",
    "ctx_b": "then Ann",
    "ctx": "[header] How to boil [title] Fill a pot. then Ann",
    "endings": ["waits. [step] It boils.", "sings. [title] Stop."],
    "label": "1",
    "source_id": "wikihow~7",
}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def columns(*rows):
    return parquet({key: [row[key] for row in rows] for key in rows[0]})


def load(spec, limit=None, encoding="utf-8", reporter=None):
    return load_benchmark(spec, limit, encoding, reporter or Recorder())


FORMS = {
    "plain.jsonl": lines(*ROWS),
    "marked.jsonl": "\ufeff\r\n" + lines(*ROWS, {}).replace("\n", "\r\n\r\n"),
    "wrapped.json": json.dumps({"data": ROWS}, indent=2),
    "packed.jsonl.gz": gzip.compress(lines(*ROWS).encode()),
    "columns.parquet": columns(*ROWS),
    "named.jsonl": lines(
        {
            "Question": " What is red? ",
            "Options": {"A": "a rose", "B": "the sea", "C": "coal"},
            "Answer": "a",
        },
        {"Question": "Who, then?", "Options": {"A": "nobody", "B": "Zoë "}, "Answer": "B"},
    ),
    "letters.csv": 'question,A,B,C,answer\nWhat is red?,a rose,the sea,coal,A\n"Who, then?",nobody,Zoë,,b\n',
    "titled.csv": "My quiz;;;;\n\nQuestion;Choice 1;Choice 2;Choice 3;Answer\n;;;;\n"
    "What is red?;a rose;the sea;coal;A rose\nWho, then?;nobody;Zoë;;Zoë\n",
    "from-one.csv": "question,option1,option2,option3,answer\nWhat is red?,a rose,the sea,coal,1\n"
    '"Who, then?",nobody,Zoë,,2\n',
    "from-zero.csv": "question,option1,option2,option3,answer\nWhat is red?,a rose,the sea,coal,0\n"
    '"Who, then?",nobody,Zoë,,1\n',
    "pandas.csv": ",question,choices,answer\n0,What is red?,\"['a rose', 'the sea', 'coal']\",0\n"
    "1,\"Who, then?\",\"['nobody', 'Zoë']\",1\n",
    "lists.tsv": 'question\tchoices\tlabel\nWhat is red?\t["a rose", "the sea", "coal"]\t0\n'
    'Who, then?\t["nobody", "Zoë"]\t1.0\n',
}


@pytest.mark.parametrize("name", FORMS)
def test_a_users_file_reads_alike_in_every_form(name, tmp_path):
    assert load(f"quiz={write(tmp_path / name, FORMS[name])}").tasks[0].examples == EXPECTED


def test_a_context_is_given_as_it_is_and_an_encoding_is_obeyed(tmp_path):
    path = write(tmp_path / "a.csv", "context,a,b,answer\nThe café,opens,shuts,B\n".encode("cp1252"))
    assert load(f"q={path}", encoding="cp1252").tasks[0].examples == [
        Example("The café", ["opens", "shuts"], 1)
    ]
    assert "--encoding" in refusal(load, f"q={path}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": 2}, "names none of its choices"),
        ({"answer": -1}, "names none of its choices"),
        ({"answer": None}, "has no `answer`"),
        ({"answer": "B"}, "not written as those above"),
        ({"question": ""}, "has no `question`"),
        ({"question": ["a"]}, "where text should be"),
        ({"choices": "yes or no"}, "two or more choices"),
        ({"choices": "['yes' 'no']"}, "two or more choices"),
        ({"choices": ["yes", "no \ud83d"]}, "half of a character"),
        ({"choices": ["yes", " "]}, "empty choice"),
    ],
)
def test_a_faulty_row_is_named(change, message, tmp_path):
    path = write(tmp_path / "a.jsonl", lines(ROWS[0], ROWS[1] | change))
    assert message in (said := refusal(load, f"quiz={path}")) and f"Line 2 of {path}" in said
    assert len(load(f"quiz={path}", limit=1).tasks[0].examples) == 1


def test_answers_that_could_be_read_in_two_ways_are_not_guessed(tmp_path):
    path = write(tmp_path / "a.csv", "question,A,B,answer\n3 - 2?,1,2,1\n")
    assert "position or its text" in refusal(load, f"sums={path}")
    write(path, "question,A,B,answer\n3 - 2?,1,2,1\n3 + 2?,4,5,5\n")
    assert [example.answer for example in load(f"sums={path}").tasks[0].examples] == [0, 1]
    write(path, "question,choice1,choice2,choice3,answer\nRed?,rose,sea,coal,1\nBlue?,rose,sea,coal,2\n")
    assert "column or its position" in refusal(load, f"quiz={path}")
    write(path, "question,A,B,answer\nWhich is a vowel?,b,a,a\n")
    assert "or its text" in (said := refusal(load, f"quiz={path}")) and "as positions" in said
    write(path, "question,A,B,answer\nRed?,rose,sea,1\n")
    load(f"quiz={path}", reporter=(reporter := Recorder()))
    assert "counted from 0" in reporter.warnings[0]


def test_a_bare_number_is_a_position_unless_the_choices_are_bare_too(tmp_path):
    row = {"question": "3 - 2?", "choices": ["1", "2"], "answer": 1}
    path = write(tmp_path / "a.jsonl", lines(row))
    assert load(f"sums={path}").tasks[0].examples[0].answer == 1
    write(path, lines(row | {"choices": [1, 2]}))
    assert "position or its text" in refusal(load, f"sums={path}")


def test_hellaswag_without_lm_evals_fields_is_put_in_one_way_aloud(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({key: SWAG[key] for key in ("ctx", "endings", "label")}))
    (task,) = load(f"hellaswag={path}", reporter=(reporter := Recorder())).tasks
    assert list(task.metrics) == ["acc", "acc_token_norm"] and "llm.c's way only" in reporter.warnings[0]
    assert "has no `ctx`" in refusal(load, f"hellaswag={write(path, lines(*ROWS))}")


def test_hellaswag_is_put_in_two_ways(tmp_path):
    reference, harness = load(f"HellaSwag={write(tmp_path / 'a.jsonl', lines(SWAG))}").tasks
    assert reference.examples == [Example(SWAG["ctx"], SWAG["endings"], 1, "wikihow")]
    prompt = "Home: How to boil. Fill a pot. Then ann"
    assert harness.examples == [Example(prompt, ["waits. It boils.", "sings.. Stop."], 1, "wikihow")]
    assert reference.metrics == {"acc": "total", "acc_token_norm": "tokens"}
    assert harness.metrics == {"harness_acc": "total", "harness_acc_norm": "characters"}


ARC = {"question": "Sum?", "choices": {"text": ["2", "1"], "label": ["1", "2"]}, "answerKey": "1"}
ON_THE_HUB = {
    "hellaswag": (SWAG, Example(SWAG["ctx"], SWAG["endings"], 1, "wikihow")),
    "arc-easy": (ARC, Example("Question: Sum?\nAnswer:", ["2", "1"], 0)),
    "arc-challenge": (ARC, Example("Question: Sum?\nAnswer:", ["2", "1"], 0)),
    "piqa": (
        {"goal": "Dry it", "sol1": "wet", "sol2": " towel", "label": 1},
        Example("Question: Dry it\nAnswer:", ["wet", " towel"], 1),
    ),
    "lambada": ({"text": "He shut\nthe door"}, Example("He shut\nthe", ["door"])),
    "gsm8k": (
        {"question": "Sum?", "answer": "1 and 2\n#### 3"},
        OpenQuestion([{"role": "user", "content": "Sum?"}], "1 and 2\n#### 3"),
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_task_is_fetched_once_at_its_commit(name, hub):  # noqa: F811
    task, (row, example) = PUBLISHED[name], ON_THE_HUB[name]
    assert f"--task {name}=FILE" in refusal(load, name)
    hub.add(task.repository, {task.path: columns(row)}, commit=task.commit)
    assert load(name).tasks[0].examples == [example]
    asked = len(hub.requests)
    assert load(name).tasks[0].examples == [example] and len(hub.requests) == asked


@pytest.mark.parametrize(
    ("name", "file", "count"),
    [
        ("hellaswag", "hellaswag-1000.jsonl", 1000),
        ("arc-easy", "arc-easy-validation.arrow", 570),
        ("piqa", "piqa-validation.arrow", 1838),
        ("lambada", "lambada.jsonl", 5153),
    ],
)
def test_every_row_of_the_real_files_is_read(name, file, count):
    assert {len(task.examples) for task in load(f"{name}={public_data(f'benchmarks/{file}')}").tasks} == {
        count
    }
