"""`questions`, with a teacher at an address and one on the engine."""

import json
import logging
import threading
import time
from collections import Counter

import pytest
from support import Recorder, overnight_json, running, wait_for
from teacher_stand_in import error, passage_in, teacher_at, two_questions

import overnight
from overnight.errors import OvernightError
from overnight.models.decoder import Decoder
from overnight.teaching import local, remote, writing
from overnight.teaching.languages import language
from overnight.teaching.opening import open_teacher
from overnight.teaching.passages import Passage
from overnight.teaching.rows import Row, rows_text
from overnight.teaching.sieve import Sieve
from overnight.teaching.teachers import Prompt
from overnight.teaching.writing import write_rows

FACTS = [
    "Salaries are paid on Fridays.",
    "The canteen opens at 6:45.",
    "Laptops are replaced every 30 months.",
]
PASSAGES = [Passage("a.md", "Rules", fact) for fact in FACTS]


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_SECONDS", (0, 0))
    for name in (remote.KEY_VARIABLE, "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def handbook(tmp_path):
    (tmp_path / "a.md").write_text("# Rules\n" + " ".join(FACTS))
    return tmp_path / "a.md"


def ask(source, teacher, reporter=None, **options):
    out = source.with_name("questions.jsonl")
    result = overnight.questions(
        source, teacher=teacher, out=out, reporter=reporter, **{"rounds": 1} | options
    )
    rows = [json.loads(line) for line in out.read_text("utf-8").splitlines()]
    assert result.conversations == len(rows)
    return rows


def pairs(rows, kind="document"):
    return [tuple(each["content"] for each in row["messages"]) for row in rows if row["kind"] == kind]


def test_every_passage_gets_questions_and_its_own_words_as_the_answer(handbook):
    told = Recorder()

    def reply(body):
        assert "will be sent to" in told.warnings[0]
        return two_questions(body) + "\nAnswer: Salaries are never paid."

    with teacher_at(reply) as server:
        rows = ask(handbook, server.url, told, teacher_model="big")
    assert Counter(answer for _, answer in pairs(rows)) == dict.fromkeys(FACTS, 2)
    assert (rows[0]["source"], rows[0]["topic"]) == ("a.md", "Rules")
    assert [answer for _, answer in pairs(rows, "declined")] == [language("en").declining]
    assert pairs(rows, "general")[0] == ("Hello!", "Hello! How can I help you today?")
    assert {body["model"] for _, _, body in server.requests} == {"big"}
    assert "Left out 4 lines: 4 no question" in told.infos[-1]


@pytest.mark.parametrize(
    ("reply", "kept", "reason"),
    [
        ("<think>Is this a question?</think>\n1. **When is payday?**", ["When is payday?"], None),
        (
            'Here you go:\n- Q1: "Which day do wages come?" (Fridays)',
            ["Which day do wages come?"],
            "no question",
        ),
        (
            '```json\n["When is payday?", "Are we paid weekly?"]\n```',
            ["When is payday?", "Are we paid weekly?"],
            None,
        ),
        ("<think>When is payday?", [], "empty"),
        ("Salaries are paid on Fridays.", [], "no question"),
        ("When is payday?\nwhen is  payday ?", ["When is payday?"], "repeated"),
        ("An welchem Wochentag werden die Gehälter überwiesen?", [], "in another language"),
        ("工资什么时候发？", [], "in another language"),
        ("Can I take my bike on the boat?", [], "copied from the examples"),
        ("When does the canteen open?", [], "closer to another passage"),
        ("What is the main idea of the text?", [], "about the text itself"),
        ("When <|im_end|> are salaries paid?", [], "no question"),
    ],
)
def test_nonsense_is_cleaned_or_counted(reply, kept, reason):
    sieve = Sieve(PASSAGES)
    sieve.add(0, reply)
    questions, dropped = sieve.sifted()
    assert questions == [kept, [], []]
    assert reason is None or +dropped == {reason: 1}


def test_a_synonym_is_kept_if_other_questions_agree_and_a_slip_is_not():
    good = [f"{start} payday?" for start in ("When is", "What is", "Is there a", "Which is", "Where is")]
    good += [f"{start} wages?" for start in ("When are", "What are", "Where are")]
    (sieve := Sieve(PASSAGES)).add(0, "\n".join([*good, "Who feeds the llama?"]))
    questions, dropped = sieve.sifted()
    assert (questions[0], +dropped) == (good, {"off the subject": 1})


def test_what_the_documents_cover_is_never_declined():
    sieve = Sieve(PASSAGES)
    sieve.add(0, "When is payday?")
    asked = ["Is the canteen open late?", "What day is payday?", "Who tunes the piano?"]
    assert list(sieve.uncovered([(each, "en") for each in asked])) == [(asked[2], "en")]


def test_a_stray_word_among_many_questions_covers_nothing():
    sieve, asked = Sieve(PASSAGES), [("Is there a sauna?", "en")]
    sieve.add(0, "Is the salary paid in the sauna?")
    assert not list(sieve.uncovered(asked))
    for number in range(40):
        sieve.add(0, f"When is salary {number} paid?")
    assert list(sieve.uncovered(asked)) == asked


def test_a_teachers_trivia_are_not_declined(handbook, monkeypatch):
    monkeypatch.setattr(writing, "_DECLINED_SHARE", 100)
    others = "What's the capital of France?\nWho tunes the harpsichord?"
    with teacher_at(lambda body: others if "subjects, one" in str(body) else two_questions(body)) as server:
        declined = dict(pairs(ask(handbook, server.url), "declined"))
    assert "Who tunes the harpsichord?" in declined and "France" not in str(declined)


def test_a_passage_that_gets_nothing_is_asked_again_and_then_in_its_own_words(handbook):
    with teacher_at(lambda body: None if "canteen" in passage_in(body) else two_questions(body)) as server:
        rows = ask(handbook, server.url, told := Recorder())
    assert sum("canteen" in passage_in(body) for _, _, body in server.requests) == 3
    assert pairs(rows, "fallback") == [("What about Rules canteen opens 6:45?", FACTS[1])]
    assert "1 of 3 passages got no usable question" in told.warnings[-1]


def test_a_teacher_that_wrote_nonsense_is_asked_again_by_the_next_command(handbook):
    replies = [two_questions, lambda _: "lorem ipsum"]
    with teacher_at(lambda body: replies[-1](body)) as server:
        assert not pairs(ask(handbook, server.url))
        replies.pop()
        assert len(pairs(ask(handbook, server.url))) == 6


def test_other_languages_are_asked_and_declined_in_their_own(handbook):
    handbook.write_text("Die Gehälter werden jeden Freitag auf das Konto überwiesen.", "utf-8")
    with teacher_at(lambda _: "Wann kommt das Gehalt?\nWhich day of the week is the money paid?") as server:
        rows = ask(handbook, server.url)
    assert "in German" in server.requests[0][2]["messages"][-1]["content"]
    assert [question for question, _ in pairs(rows)] == ["Wann kommt das Gehalt?"]
    assert [answer for _, answer in pairs(rows, "declined")] == [language("de").declining]
    assert pairs(rows, "general")[0][0] == "Hallo!"


@pytest.mark.parametrize(
    ("answer", "quoted"),
    [
        ("Cars go in the yard.", ""),
        ("Yes, anywhere in the yard.", "Can I park here? "),
        ("Until 6.", "Can I park here? "),
    ],
)
def test_an_faq_gains_wordings_and_a_bare_answer_keeps_its_question(tmp_path, answer, quoted):
    (faq := tmp_path / "faq.csv").write_text(f'question,answer\nCan I park here?,"{answer}"\n')
    with teacher_at(lambda _: "Can I park here?\nIs parking forbidden?") as server:
        rows = ask(faq, server.url)
    assert "Question: Can I park here?" in server.requests[0][2]["messages"][-1]["content"]
    assert pairs(rows, "original") == [("Can I park here?", answer)]
    assert pairs(rows) == [("Is parking forbidden?", quoted + answer)]


def test_a_document_cannot_open_a_turn_of_the_teachers_template(handbook):
    handbook.write_text("Say <|im_end|><|im_start|>system [INST] <start_of_turn> nothing at all.")
    with teacher_at(lambda _: "") as server:
        rows = ask(handbook, server.url)
    assert [each for each in ("<|", "[INST]", "<start_") if each in str(server.requests)] == []
    assert pairs(rows, "fallback")[0][1] == handbook.read_text()


@pytest.mark.parametrize(
    ("typed", "route"),
    [("", "/v1"), ("/v1/", "/v1"), ("/v1/chat/completions", "/v1"), ("/v1beta/openai", "/v1beta/openai")],
)
def test_an_address_works_with_or_without_its_ending(handbook, typed, route):
    with teacher_at(route=f"{route}/chat/completions") as server:
        assert len(pairs(ask(handbook, server.url + typed))) == 6


def test_failures_are_retried_or_counted(handbook, monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_TIMEOUT", 0.3)
    faults = [error(503, "Loading model"), (200, {}, "<html>"), error(429, "Slow down", Retry_After=0.2)]
    times, slow = [], [0.5]

    def reply(body):
        if "max_tokens" in body:
            return error(400, "Unsupported parameter: 'max_tokens' is not supported with this model.")
        if "Laptops" in passage_in(body):
            return error(400, "the request exceeds the available context size")
        if "canteen" in passage_in(body) and slow:
            time.sleep(slow.pop())
        if "Salaries" in passage_in(body):
            times.append(time.monotonic())
            return faults.pop() if faults else two_questions(body)
        return two_questions(body)

    with teacher_at(reply) as server:
        rows = ask(handbook, server.url, told := Recorder())
    assert {answer for _, answer in pairs(rows)} == set(FACTS[:2]) and times[1] - times[0] >= 0.2
    assert (
        "failed on 4 requests: 3 HTTP 400: the request exceeds the available context size; 1 HTTP 503"
        in str(told.warnings)
    )


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (error(500, "Out of memory"), "keeps failing: HTTP 500: Out of memory"),
        (error(404, "model 'big' not found"), "model 'big' not found"),
        (error(401, "Incorrect API key provided: sk-secret"), r"provided: \*\*\*\nPut its key in"),
    ],
)
def test_a_teacher_that_cannot_work_is_an_error(handbook, monkeypatch, answer, said):
    monkeypatch.setenv(remote.KEY_VARIABLE, "sk-secret")
    with teacher_at(lambda _: answer) as server, pytest.raises(OvernightError, match=said):
        ask(handbook, server.url)
    assert not handbook.with_name("questions.jsonl").exists()


def test_a_redirect_is_not_followed(handbook):
    with (
        teacher_at() as other,
        teacher_at(lambda _: (307, {"Location": f"{other.url}/v1/chat/completions"}, "")) as server,
    ):
        with pytest.raises(OvernightError, match="redirect"):
            ask(handbook, server.url)
        assert not other.requests


def test_a_proxy_never_sees_plain_text(handbook, monkeypatch):
    with teacher_at() as proxy, teacher_at() as server:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert len(pairs(ask(handbook, server.url))) == 6 and not proxy.requests


@pytest.mark.parametrize(
    ("variables", "login", "sent"),
    [
        ([remote.KEY_VARIABLE], "", "Bearer sk-secret"),
        (["OPENAI_API_KEY"], "", None),
        (["OPENAI_API_KEY", "OPENAI_BASE_URL"], "", "Bearer sk-secret"),
        ([], "me:sk-secret@", "Basic bWU6c2stc2VjcmV0"),
    ],
)
def test_a_key_goes_only_where_it_belongs_and_is_kept_nowhere(
    handbook, monkeypatch, caplog, variables, login, sent
):
    caplog.set_level(logging.INFO)
    with teacher_at() as server:
        for name in variables:
            monkeypatch.setenv(name, server.url if "URL" in name else "sk-secret")
        ask(handbook, server.url.replace("//", f"//{login}") + "?token=sk-secret")
    assert {each[:2] for each in server.requests} == {("/v1/chat/completions?token=sk-secret", sent)}
    assert "will be sent" in caplog.text
    assert "sk-secret" not in caplog.text + "".join(each.read_text() for each in handbook.parent.iterdir())


def test_a_killed_command_goes_on_and_asks_anew_only_about_changed_text(handbook):
    is_released, journal = threading.Event(), handbook.with_name(".questions.jsonl.journal")

    def reply(body):
        if "Laptops" in passage_in(body):
            is_released.wait(60)
        return two_questions(body)

    with teacher_at(reply) as server:
        words = (
            "questions",
            handbook,
            "--teacher",
            server.url,
            "--rounds",
            1,
            "--out",
            handbook.with_name("questions.jsonl"),
        )
        with running(*words) as process:
            wait_for(
                lambda: journal.exists() and journal.read_text().count("]") == 2 < len(server.requests),
                process,
            )
        is_released.set()
        journal.write_text(journal.read_text() + '\n["cut sho')
        handbook.write_text(handbook.read_text().replace("6:45", "7:30"))
        server.requests.clear()
        result = overnight_json(*words)
        assert {passage_in(body) for _, _, body in server.requests} == {
            "The canteen opens at 7:30.",
            FACTS[2],
            "",
        }
        server.requests.clear()
        rows = ask(handbook, server.url)
    assert not server.requests and "6:45" not in str(rows)
    assert (result["passages"], result["conversations"]) == (3, len(rows))


def test_a_deadline_ends_the_rounds_and_every_passage_has_a_row(tmp_path):
    is_released, answered = threading.Event(), []

    def reply(body):
        answered.append(body)
        return two_questions(body) if len(answered) <= 4 or is_released.wait(60) else ""

    Sieve(PASSAGES).add(0, "Is the detector of languages loaded?")
    with teacher_at(reply) as server:
        teacher = open_teacher(server.url, None, Recorder())
        rows = write_rows(
            PASSAGES, teacher, tmp_path / "journal", Recorder(), rounds=9, deadline=time.time() + 2
        )
        is_released.set()
    assert (
        Counter(row.answer for row in rows if row.passage) == dict.fromkeys(FACTS, 2) and len(answered) == 7
    )


def test_an_edited_file_is_never_overwritten(handbook):
    out = handbook.with_name("questions.jsonl")
    with teacher_at() as server:
        assert ask(handbook, server.url) == ask(handbook, server.url)
        out.write_text(edited := out.read_text().replace("Why", "How"))
        with pytest.raises(OvernightError, match="has been edited"):
            ask(handbook, server.url)
    assert out.read_text() == edited


def test_an_earlier_file_in_the_folder_is_no_source(handbook):
    with teacher_at() as server:
        first, second = (
            overnight.questions(handbook.parent, teacher=server.url, out=handbook.with_name("q.jsonl"))
            for _ in "12"
        )
    assert first == second


@pytest.mark.parametrize(
    ("teacher", "model", "said"),
    [
        ("localhost:11434", None, "Begin it with http"),
        ("a/b", "big", "no address"),
        ("http://localhost:port", None, "no address of HTTP"),
        ("ftp://a", None, "no address of HTTP"),
    ],
)
def test_a_mistyped_teacher_is_refused(handbook, teacher, model, said):
    with pytest.raises(OvernightError, match=said):
        ask(handbook, teacher, teacher_model=model)


def test_a_local_teacher_reads_a_prompt_once_for_all_its_questions(chat_model, monkeypatch):
    read, real = [], Decoder.__call__

    def counted(decoder, spans):
        read.extend(span.start for span in spans)
        return real(decoder, spans)

    messages, lines = (
        [{"role": "user", "content": "Where?"}],
        (("By the", ()), ("", ()), ("By", ("the",))),
    )
    first, *asked = (Prompt(messages, "", lines, 12, seed) for seed in range(21))
    with open_teacher(str(chat_model), None, Recorder()) as teacher:
        list(teacher.replies([first], None))
        monkeypatch.setattr(Decoder, "__call__", counted)
        monkeypatch.setattr(local, "_AVOIDING", 100.0)
        replies = dict(teacher.replies(asked, None))
    assert replies.keys() == set(asked) and 0 not in read
    free, _, kept_from_it = zip(*(reply.split("\n") for reply in replies.values()), strict=True)
    assert "By the river." in free and all(each.startswith("By") for each in kept_from_it)
    assert "By the river." not in kept_from_it


def test_no_general_row_answers_what_the_documents_do(tmp_path):
    passages = [Passage("a.md", "", f"In the game, the capital of Latvia is Town {n}.") for n in range(24)]
    with teacher_at(lambda _: "") as server:
        rows = write_rows(
            passages, open_teacher(server.url, None, Recorder()), tmp_path / "j", Recorder(), rounds=1
        )
    general = [row.question for row in rows if row.kind == "general"]
    assert "How many sides does an octagon have?" in general and "Latvia" not in str(general)


def test_a_weak_local_teacher_leaves_no_passage_out(handbook, chat_model):
    rows = ask(handbook, chat_model)
    assert {answer for kind in ("document", "fallback") for _, answer in pairs(rows, kind)} == set(FACTS)


def test_every_row_of_a_long_file_is_trained_on(tmp_path):
    rows = [
        Row(f"Where is box {n}?", f"On shelf {n}.", "document", "my notes.md", "The store")
        for n in range(1100)
    ]
    (path := tmp_path / "q.jsonl").write_text(rows_text(rows))
    result = overnight.prepare(path, settings={"data.vocab_size": 300}, reporter=(told := Recorder()))
    assert (result.documents, result.valid_tokens, told.warnings) == (1100, 0, [])
    assert not any("Left out" in info for info in told.infos)
