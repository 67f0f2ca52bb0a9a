"""Which sources make an assistant, and which budgets cannot."""

import re
import time

import pytest
from support import Recorder
from teacher_stand_in import error, teacher_at, two_questions

import overnight
from overnight import OvernightError
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.questions import ask_before_leaving, write_questions
from overnight.training.budget import Stopwatch

FAQ = "question,answer\nWhere is the cook?,The cook is in the kitchen all day.\n"
CODE = "def add(a, b):\n    return a + b\n" * 200


@pytest.mark.parametrize(
    ("files", "has_teacher", "is_assistant"),
    [
        ({"faq.csv": FAQ, "a.md": "The fox sleeps in the tower."}, False, True),
        ({"faq.csv": FAQ, "README.md": "The fox sleeps in the tower."}, False, False),
        ({"a.py": CODE, "a.md": "It adds."}, False, False),
        ({"a.py": CODE}, True, True),
    ],
)
def test_what_makes_an_assistant(files, has_teacher, is_assistant, chat_model, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    plan = overnight.plan(tmp_path, base=chat_model, teacher=chat_model if has_teacher else None, epochs=1)
    assert ("questions" in [stage.name for stage in plan.stages]) == is_assistant


@pytest.fixture
def manual(tmp_path):
    (path := tmp_path / "a.md").write_text("".join(f"The fox {n} sleeps.\n\n" for n in range(400)))
    return path


def test_a_teacher_that_is_too_slow_for_the_time_is_refused_early(manual, chat_model, tmp_path, monkeypatch):
    def slowly(body):
        time.sleep(0.3)
        return two_questions(body)

    monkeypatch.setattr("overnight.planning.assistant._Planner.buys", lambda *_: True)
    with teacher_at(slowly) as teacher, pytest.raises(OvernightError, match="all 400 passages") as refusal:
        overnight.train(manual, base=chat_model, teacher=teacher.url, time="50s", out=tmp_path / "r")
    assert len(teacher.requests) <= 17 and not (tmp_path / "r").exists()
    assert re.search(r"--time \d+m .*--as-text", refusal.value.remedy)


def test_a_run_whose_teacher_fails_says_how_to_go_on(manual, chat_model, tmp_path):
    answers, told = ["Where is the fox?"], Recorder()
    with (
        teacher_at(
            lambda _: answers.pop() if answers else time.sleep(0.2) or error(401, "No credit")
        ) as teacher,
        pytest.raises(OvernightError, match="No credit"),
    ):
        overnight.train(
            manual, base=chat_model, teacher=teacher.url, epochs=1, out=tmp_path / "r", reporter=told
        )
    assert told.infos[-1] == f"Resume with: overnight resume {tmp_path / 'r'}"


def test_a_host_judges_the_budget_after_the_teacher_was_asked_here(manual, chat_model, tmp_path, monkeypatch):
    manual.write_text("The fox sleeps in the tower.")
    monkeypatch.setattr("overnight.api.training.train_here", lambda run, *_: run)
    with teacher_at() as teacher:
        overnight.train(manual, base=chat_model, teacher=teacher.url, time="10m", out=tmp_path / "r")
        ask_before_leaving(run := Run(tmp_path / "r"), Reporter())
    with pytest.raises(OvernightError, match="too small"):
        write_questions(run, Machine("cpu", 1e3), Stopwatch(time.time()), Reporter())
