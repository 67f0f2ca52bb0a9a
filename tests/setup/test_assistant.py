"""Documents and a chat model make an assistant."""

import json
import re
import shlex
import shutil

import pytest
from safetensors.torch import load_file
from teacher_stand_in import passage_in, teacher_at

import overnight
from overnight import OvernightError
from overnight.run import Run
from overnight.teaching.quiz import is_right

FACTS = {"fox": "Tired fox.", "cook": "12 cook.", "king": "Old king."}
QUICK = {
    "teaching.rounds": 1,
    "training.learning_rate": 0.005,
    "training.embedding_learning_rate": 0.005,  # A tiny base has to learn its words too.
    "training.sample_tokens": 2,
}


def wordings(body):
    if not (text := passage_in(body)):
        return "Where is the nearest volcano?"
    subject = next(name for name in FACTS if name in text)
    return "\n".join(f"{start} {subject}?" for start in ("So the", "And the", "But the", "Now the", "Oh the"))


@pytest.fixture(scope="module")
def handbook(tmp_path_factory):
    (path := tmp_path_factory.mktemp("documents") / "handbook.md").write_text("\n\n".join(FACTS.values()))
    return path


@pytest.fixture(scope="module")
def teacher():
    with teacher_at(wordings) as server:
        yield server


@pytest.fixture(scope="module")
def assistant(handbook, chat_model, teacher, tmp_path_factory):
    out = tmp_path_factory.mktemp("assistant") / "run"
    return overnight.train(handbook, base=chat_model, teacher=teacher.url, epochs=40, out=out, settings=QUICK)


def conversations(run):
    rows = map(json.loads, Run(run).conversations_path.read_text().splitlines())
    return [
        (row["messages"][2 * turn]["content"], row["messages"][2 * turn + 1]["content"], kind)
        for row in rows
        for turn, kind in enumerate(row["kind"].split("|"))
    ]


def test_it_answers_wordings_that_it_was_not_trained_on(assistant):
    quiz, rows = assistant.quiz, conversations(assistant.run)
    assert (quiz.questions, quiz.right_before) == (3, 0) and quiz.right_after == 3 - len(quiz.wrong) >= 2
    assert {answer for _, answer, kind in rows if kind == "document"} == set(FACTS.values())
    assert not {each.question for each in Run(assistant.run).teaching.quiz} & {row[0] for row in rows}
    assert "declined" in {kind for *_, kind in rows}
    assert f"{quiz.right_after} of 3" in Run(assistant.run).report_path.read_text()


def test_it_is_listed_by_its_quiz_and_extended_after_a_clean_and_a_move(
    handbook, chat_model, teacher, tmp_path
):
    run = tmp_path / "run"
    result = overnight.train(
        handbook, base=chat_model, teacher=teacher.url, epochs=1, out=run, settings=QUICK
    )
    share = result.quiz.right_after / result.quiz.questions
    assert f"{share:.0%} of quiz" in overnight.list(run)._repr_html_()
    before = {path: path.read_bytes() for path in Run(run).questions_path.iterdir()}
    assert {each.kind for each in overnight.clean(run, yes=True).removed} == {"optimizer state", "cache"}
    assert before == {path: path.read_bytes() for path in before}
    assert overnight.resume(run.rename(tmp_path / "moved"), steps=result.steps + 1).steps > result.steps


def test_the_base_is_its_own_teacher_and_the_report_shows_wrong_answers(
    handbook, chat_model, teacher, tmp_path
):
    faq = tmp_path / "faq.csv"
    faq.write_text("question,answer\nWhere is the fox?,The fox is <b>out</b>.\n")
    result = overnight.train(faq, base=chat_model, teacher=teacher.url, epochs=1, out=tmp_path / "faq")
    assert ("Where is the fox?", "The fox is <b>out</b>.", "original") in conversations(result.run)
    assert result.quiz.wrong[0].question in (page := Run(result.run).report_path.read_text())
    assert "The fox is &lt;b&gt;out" in page
    (folder := tmp_path / "documents").mkdir()
    for file in handbook, Run(result.run).conversations_path:  # Earlier questions are not the source.
        shutil.copy(file, folder)
    result = overnight.train(
        folder, base=chat_model, epochs=1, out=tmp_path / "own", settings={"teaching.rounds": 1}
    )
    assert {answer for _, answer, _ in conversations(result.run)} >= set(FACTS.values())
    assert Run(result.run).teaching.teacher == str(chat_model)

    overnight.export_model(result.run, hf=tmp_path / "hf")
    before, after = (load_file(folder / "model.safetensors") for folder in (chat_model, tmp_path / "hf"))
    assert {name[:14] for name in before if not after[name].equal(before[name])} == {"model.layers.1"}


def test_as_text_and_a_bare_faq_have_no_teacher(corpus, chat_model, tmp_path):
    (faq := tmp_path / "faq.csv").write_text("question,answer\nWhere is the fox?,Out.\n")
    for source, as_text in (corpus, True), (faq, False):
        result = overnight.train(
            source, base=chat_model, as_text=as_text, steps=1, out=tmp_path / source.stem
        )
        assert result.quiz is None and bool(result.conversations) != as_text


def test_an_interrupted_run_keeps_what_was_written_and_its_time(
    assistant, handbook, chat_model, teacher, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("overnight.setup.questions.hold_out", interrupt)
        overnight.train(
            handbook, base=chat_model, teacher=teacher.url, epochs=40, out=tmp_path / "r", settings=QUICK
        )
    run, asked = Run(tmp_path / "r"), len(teacher.requests)
    run.write_teaching(type(run.teaching)(**vars(run.teaching) | {"seconds": 500.0}))
    result = overnight.resume(run.path)
    assert len(teacher.requests) == asked and result.seconds > 500
    assert run.model_path.read_bytes() == Run(assistant.run).model_path.read_bytes()


@pytest.mark.parametrize("budget", [{"steps": 1}, {"tokens": 100}, {"epochs": 0.5}])
def test_too_small_a_budget_is_refused_with_one_that_is_accepted(
    budget, handbook, chat_model, teacher, tmp_path
):
    asked, options = (
        len(teacher.requests),
        {"base": chat_model, "teacher": teacher.url, "out": tmp_path / "r"},
    )
    with pytest.raises(OvernightError, match="cover all 3 passages") as refusal:
        overnight.train(handbook, **options, **budget)
    assert len(teacher.requests) == asked and not (tmp_path / "r").exists()
    unit, amount = re.search(r"--(\w+) (\d+)", refusal.value.remedy).groups()
    assert overnight.train(handbook, **options, **{unit: amount}).sources[0].epochs >= 1


def test_too_little_time_is_refused_on_the_measured_machine(corpus, chat_model, teacher, tmp_path):
    with pytest.raises(OvernightError, match=r"too small to cover all[^$]*Give --time \d+m"):
        overnight.train(corpus, base=chat_model, teacher=teacher.url, time="1s", out=tmp_path / "r")
    assert not (tmp_path / "r").exists()


def test_what_would_be_ignored_is_refused(handbook, chat_model, trained_run, teacher, tmp_path):
    (pairs := tmp_path / "pairs.jsonl").write_text(
        '{"prompt": "Who?", "chosen": "A fox.", "rejected": "No."}'
    )
    for source, options, cause in [
        (handbook, {"base": None}, "a teacher needs --from"),
        (handbook, {"as_text": True}, "a teacher needs --from"),
        (handbook, {"base": trained_run}, "nothing to do: .* no chat model"),
        (pairs, {}, "nothing to do"),
        (handbook, {"teacher": trained_run}, "no chat model"),
        (handbook, {"teacher": None, "teacher_model": "qwen"}, "--teacher-model"),
        (handbook, {"lines": True}, "no use for --lines"),
    ]:
        with pytest.raises(OvernightError, match=cause):
            overnight.train(
                source, epochs=1, out=tmp_path / "r", **{"base": chat_model, "teacher": teacher.url} | options
            )
    with pytest.raises(OvernightError, match="overnight questions"):
        overnight.sweep(handbook, base=chat_model, epochs=1, seeds=2, out=tmp_path / "sweep")


def test_plan_has_both_stages_and_more_budget_never_buys_less(handbook, chat_model, teacher):
    asked = len(teacher.requests)
    plans = [
        overnight.plan(handbook, base=chat_model, teacher=teacher.url, tokens=tokens)
        for tokens in (5000, 20_000, 100_000)
    ]
    assert [stage.name for stage in plans[0].stages] == ["questions", "tuning"]
    written = [plan.stages[0].tokens for plan in plans]
    assert written[0] < written[1] <= written[2] and len(teacher.requests) == asked
    assert teacher.url in shlex.split(plans[0].best.command)


def test_plan_leads_with_an_assistant_for_documents_that_people_ask_about(handbook, tmp_path):
    (notes := tmp_path / "notes.md").write_text(handbook.read_text() * 100)
    assert overnight.plan(notes, cost=4).best.base.endswith("-Instruct")
    assert "assistant" not in overnight.plan(shutil.copy(notes, tmp_path / "novel.txt"), cost=4).best.reason


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("It lasts 22 weeks, at full salary.", True),
        ("It lasts 20 weeks at full salary.", False),
        ("22", False),
    ],
)
def test_an_answer_needs_the_key_words_and_numbers(answer, right):
    assert (
        is_right(answer, "How long is parental leave?", "Parental leave lasts 22 weeks at full salary.")
        == right
    )
