import json

import pytest
from data_support import refusal, write
from reciter import CONVERSATIONS, turns
from support import Recorder, public_data
from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.evaluation.grading import grade_number, grade_words
from overnight.evaluation.tasks import OpenQuestion, load_benchmark


def load(spec):
    return load_benchmark(spec, None, "utf-8", Recorder()).tasks[0]


@pytest.mark.parametrize(
    ("reply", "expected", "acc", "strict"),
    [
        ("9 * 2\n#### 18\nand 5 more", "18", True, True),
        ("18 eggs\n#### 17", "18", False, False),
        ("She makes $1,250.00.", "1,250", True, False),
        ("It is 20-3", "3", True, False),
        ("It is -3.", "3", False, False),
        ("#### -3", "-3", True, True),
        ("#### 0", "0", True, True),
        ("They are 1,2,18", "18", True, False),
        ("It is 1.18", "18", False, False),
        ("", "0", False, False),
    ],
)
def test_a_number_is_the_marked_one_or_else_the_last(reply, expected, acc, strict):
    assert grade_number(reply, f"Because 7.\n#### {expected}") == {"acc": acc, "acc_strict": strict}


@pytest.mark.parametrize(
    ("reply", "expected", "acc", "exact", "f1"),
    [
        ("the Old Mill!", "Old mill", True, True, 1),
        ("It is Paris.", "Paris", True, False, 0.5),
        ("Parisian", "Paris", False, False, 0),
        ("3.5", "5", False, False, 0),
        ("-5", "5", False, False, 0),
        ("100", "10", False, False, 0),
        ("$1,000.50", "$1000.5", True, True, 1),
        ("首都是北京。", "北京", True, False, 4 / 7),
        ("कीताब", "किताब", False, False, 0),
        ("C", "C++", False, False, 0.5),
        ("", "The", False, False, 0),
        ("no", "?", False, False, 0),
    ],
)
def test_words_are_compared_without_case_and_punctuation(reply, expected, acc, exact, f1):
    assert grade_words(reply, expected) == {"acc": acc, "acc_exact": exact, "f1": pytest.approx(f1)}


def test_every_real_solution_is_right_by_its_own_answer():
    task = load(f"gsm8k={public_data('chat/gsm8k-test.jsonl.gz')}")
    assert len(task.examples) == 1319 and task.numeric
    assert all(grade_number(each.answer.replace("####", "So"), each.answer)["acc"] for each in task.examples)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "My FAQ;\n\nQ;A\nWho?;Zoë\n"),
        ("a.json", '[{"prompt": "Who?", "completion": "Zoë"}]'),
        ("a.jsonl", json.dumps({"messages": turns("Who?", "Zoë")})),
    ],
)
def test_a_file_without_choices_is_read_as_for_tuning(name, content, tmp_path):
    assert load(f"faq={write(tmp_path / name, content)}").examples == [OpenQuestion(turns("Who?"), "Zoë")]


def test_choices_under_unknown_names_are_not_taken_for_none(tmp_path):
    path = write(tmp_path / "a.csv", "question,first,second,answer\nRed?,rose,sea,A\n")
    assert "has no `choices`" in refusal(load, f"quiz={path}")
    assert "#### NUMBER" in refusal(load, f"gsm8k={path}")


def test_a_file_that_gives_no_question_says_why(tmp_path):
    named = json.dumps({"messages": [{"role": "Ann", "content": "Who?"}, {"role": "Bo", "content": "Zoë"}]})
    message = refusal(load, f"faq={write(tmp_path / 'a.jsonl', named)}")
    assert "role is not known" in message and "--assistant" not in message
    path = write(tmp_path / "a.csv", "question,answer,response\nWho?,Zoë,A fox\n")
    message = refusal(load, f"faq={path}")
    assert "could be the assistant's" in message and "--conversations" not in message


def test_a_list_of_answers_is_not_joined_into_one(tmp_path):
    rows = [{"question": "Who?", "answer": answer} for answer in [*["Zoë"] * 100, ["Zoë", "the cook"]]]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert f"Line 101 of {path} has a list of answers" in refusal(load, f"faq={path}")


def test_a_chat_model_is_asked_in_its_template_and_a_base_model_in_text(chat_model, trained_run, tmp_path):
    rows = [CONVERSATIONS[0], turns("Who?", "the cook"), turns("Where?", "A hill"), turns("?" * 200, "No")]
    faq = write(tmp_path / "faq.jsonl", "\n".join(json.dumps({"messages": row}) for row in rows))
    sums = write(tmp_path / "sums.csv", "question,answer\n2+2?,#### 4\n9*9?,#### 81\n")
    base = tmp_path / "base"
    overnight.export_model(trained_run, hf=base)
    tasks, reporter = [f"faq={faq}", f"gsm8k={sums}"], Recorder()
    result = overnight.evaluate([chat_model, base], tasks=tasks, max_tokens=20, reporter=reporter)
    assert {(row.task, row.metric): row.value for row in result.results if row.model == str(chat_model)} == {
        ("faq", "acc"): 0.5,
        ("faq", "acc_exact"): 0.25,
        ("faq", "f1"): (1 + 0.5) / 4,
        ("gsm8k", "acc"): 1,
        ("gsm8k", "acc_strict"): 0.5,
    }
    assert [each.difference for each in result.comparisons] == [0.5, 0.25, 1, 0.5]
    assert "1 of 4 questions could not be put" in reporter.warnings[0]
    assert "of 4 questions do not fit the context of 32" in reporter.warnings[1]
    continued = overnight.load(base).generate("Question: 9*9?\nAnswer:", max_tokens=20, temperature=0)
    assert result.replies[-1].reply == continued.strip() != ""
    table = (
        CliRunner().invoke(app, ["eval", str(chat_model), "--task", tasks[0]], catch_exceptions=False).stdout
    )
    assert "50.00%" in table
    assert "--max-tokens is for" in refusal(lambda: overnight.evaluate(base, texts=faq, max_tokens=5))
