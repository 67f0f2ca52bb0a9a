"""Two rules: conversations are known by their structure, and all of a file's text is read or counted."""

import csv
import io
import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest
from conversation_support import exchange
from data_support import parquet, read, refusal, write
from support import Recorder

from overnight.errors import OvernightError

SEEDS = 12
WORDS = ["Zoë", "sold", "the", "boat,", '"no"', "中文", "user", "7", "it's", "a;b", "mill"]


def sentence(rng, most=8):
    return " ".join([f"w{rng.getrandbits(30)}", *rng.choices(WORDS, k=rng.randint(1, most))])


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def columnar(rows):
    return parquet(pa.Table.from_pylist(rows))


def conversations(path, **settings):
    return list(map(json.loads, read(path, **settings)))


def said(reporter):
    return "\n".join(reporter.warnings + reporter.infos)


def flat(chats, key):
    name = {"messages": "conversation_id", "Dialog": "Thread ID"}.get(key, "x")
    return [
        {name: f"c{n}", "turn": turn} | each for n, chat in enumerate(chats) for turn, each in enumerate(chat)
    ]


def records(chats, key, spell=list):
    return [{"id": str(n), key: spell(chat)} for n, chat in enumerate(chats)]


CONTAINERS = {
    "records.jsonl": lambda chats, key: lines(records(chats, key)),
    "records.txt": lambda chats, key: lines(records(chats, key)),
    "records.parquet": lambda chats, key: columnar(records(chats, key)),
    "wrapped.json": lambda chats, key: json.dumps({"v": 1, "export": {"items": records(chats, key)}}),
    "pages.jsonl": lambda chats, key: lines({"body": each} for each in records(chats, key)),
    "by-id.json": lambda chats, key: json.dumps({f"c{n}": chat for n, chat in enumerate(chats)}),
    "pandas.json": lambda chats, key: json.dumps({key: dict(enumerate(chats))}),
    "bare.jsonl": lambda chats, key: lines(chats),
    "bare.json": lambda chats, key: json.dumps(chats, indent=1),
    "strings.jsonl": lambda chats, key: lines(map(json.dumps, chats)),
    "spelled.jsonl": lambda chats, key: lines(records(chats, key, json.dumps)),
    "spelled.parquet": lambda chats, key: columnar(records(chats, key, json.dumps)),
    "printed.csv": lambda chats, key: table(records(chats, key, lambda chat: str(np.array(chat)))),
    "rows.csv": lambda chats, key: table(flat(chats, key)),
    "rows.txt": lambda chats, key: table(flat(chats, key), "\t"),
    "rows.jsonl": lambda chats, key: lines(flat(chats, key)),
    "rows.parquet": lambda chats, key: columnar(flat(chats, key)),
    "rows.json": lambda chats, key: json.dumps({"data": flat(chats, key)}),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_conversations_are_known_whatever_their_keys_and_container(name, tmp_path):
    for seed in range(SEEDS):
        rng = random.Random(seed)
        texts = [[sentence(rng) for _ in range(rng.choice([2, 4]))] for _ in range(rng.randint(2, 9))]
        speaker = rng.choice(["role", "From", "sender", "Speaker", "type", "quien"])
        text = rng.choice(["content", "Text", "value", "message", "dicho"])
        roles = rng.choice([("user", "assistant"), ("Human", "AI"), ("customer", "agent"), ("用户", "助手")])
        chats = [[{speaker: roles[n % 2], text: each} for n, each in enumerate(chat)] for chat in texts]
        path = write(tmp_path / name, CONTAINERS[name](chats, rng.choice(["messages", "Dialog", "verlauf"])))
        reporter = Recorder()
        assert conversations(path, reporter=reporter) == [exchange(*each) for each in texts], f"seed {seed}"
        assert not reporter.warnings


PAIRS = [("Where is the key?", "Under the mat."), ("Open on Sunday?", "No, we are shut.")]
EXPECTED = [exchange(*pair) for pair in PAIRS]
SHAPES = {
    "question and text": lambda q, a: {"Question": q, "text": a},
    "text and reply": lambda q, a: {"content": q, "reply": a},
    "who asked": lambda q, a: {"user": "Ann Lee", "text": q, "response": a},
    "longer names": lambda q, a: {"User": q, "Bot Response": a},
    "German": lambda q, a: {"Frage": q, "Antwort": a},
    "a flag for a role": lambda q, a: {"log": [{"is_user": True, "mes": q}, {"is_user": False, "mes": a}]},
    "lists among records": lambda q, a: exchange(q, a) if "key" in q else {"messages": exchange(q, a)},
    "roles as columns": lambda q, a: {"customer": q, "agent": a},
    "tuples": lambda q, a: {"log": [["user", q], ["assistant", a]]},
    "roles as keys": lambda q, a: {"log": [{"user": q}, {"assistant": a}]},
    "exchanges": lambda q, a: {"conversation": [{"human": q, "assistant": a}]},
    "columns": lambda q, a: {"conversations": {"from": ["human", "gpt"], "value": [q, a]}},
    "values": lambda q, a: {"messages": exchange(*([{"type": "text", "value": each}] for each in (q, a)))},
    "nested values": lambda q, a: {
        "messages": exchange(*([{"type": "text", "text": {"value": each}}] for each in (q, a)))
    },
    "langchain": lambda q, a: [
        {"type": "human", "data": {"content": q}},
        {"type": "ai", "data": {"content": a}},
    ],
    "claude": lambda q, a: {
        "chat_messages": [
            {
                "uuid": "a",
                "sender": who,
                "text": each,
                "content": [{"type": "text", "text": each}] * (each == q),
            }
            for who, each in (("human", q), ("assistant", a))
        ]
    },
    "answer in an object": lambda q, a: {"question": q, "answer": {"text": a, "votes": 3}},
    "answer apart": lambda q, a: {"messages": exchange(q), "response": a},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_an_exchange_is_read(shape, tmp_path):
    assert (
        conversations(write(tmp_path / "a.jsonl", lines(SHAPES[shape](*pair) for pair in PAIRS))) == EXPECTED
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_spreadsheet_saved_as_text_is_a_table(encoding, tmp_path):
    rows = "Our FAQ\t\r\n" + table([{"Question": q, "Answer": a} for q, a in PAIRS], "\t")
    assert conversations(write(tmp_path / "a.txt", rows.encode(encoding)), encoding=encoding) == EXPECTED
    other = write(tmp_path / "b.txt", rows.replace("Question", "Frage").encode(encoding))
    assert (
        conversations(other, encoding=encoding, conversations=True, text_field=["Frage", "Answer"])
        == EXPECTED
    )
    assert len(read(tmp_path / "a.txt", encoding=encoding, conversations=False)) == 1


@pytest.mark.parametrize("key", ["systemInstruction", "system_instruction"])
def test_geminis_system_instruction_and_thoughts(key, tmp_path):
    answer = {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Zoë"}]}
    row = {
        key: {"parts": [{"text": "Be brief."}]},
        "contents": [{"role": "user", "parts": [{"text": "Who?"}]}, answer],
    }
    (found,) = conversations(write(tmp_path / "a.jsonl", lines([row])))
    assert [each["content"] for each in found] == ["Be brief.", "Who?", "Zoë"]
    assert found[2]["reasoning_content"] == "Hm."


def test_rows_of_messages_are_put_in_order_or_cut(tmp_path):
    rows = flat([exchange("a", "b", "c", "d"), exchange("e", "f")], "messages")
    mixed = write(tmp_path / "a.csv", table([rows[n] for n in (0, 4, 3, 5, 1, 2)]))
    assert conversations(mixed) == [exchange("a", "b", "c", "d"), exchange("e", "f")]
    endless = [
        {"role": "system", "content": "Be brief."},
        *exchange(*(f"Message number {n}" for n in range(200))),
    ]
    parts = conversations(write(tmp_path / "b.csv", table(endless)))
    assert len(parts) > 2 and all(part[0] == endless[0] for part in parts)
    assert [each for part in parts for each in part[1:]] == endless[1:]
    tree = [
        each | {"parent_id": "p" * (n > 0)}
        for n, each in enumerate([*exchange("a", "b"), exchange("", "c")[1]])
    ]
    assert "form trees" in refusal(read, write(tmp_path / "c.jsonl", lines(tree)))


@pytest.mark.parametrize(
    "row",
    [
        lambda text, n: {"text": text, "source": ("human", "ai")[n % 2]},
        lambda text, n: {"text": text, "role": ("cook", "assistant", "driver")[n % 3]},
        lambda text, n: {"text": text, "rejected": "too short"},
        lambda text, n: {"text": text, "user": f"ann{n}"},
        lambda text, n: {"text": text, "prompt": text[:9]},
        lambda text, n: {"text": text, "instruction": text[:9], "output": text[9:]},
        lambda text, n: {"text": text, "faq": [{"question": "Why?", "answer": "So."}]},
    ],
)
def test_text_that_resembles_conversations_stays_text(row, tmp_path):
    texts = [f"Story number {n} is about a miller." for n in range(9)]
    assert read(write(tmp_path / "a.jsonl", lines(map(row, texts, range(9))))) == texts


def test_an_answer_may_be_json_that_resembles_messages(tmp_path):
    answers = ['[{"role": "cook", "name": "Ann"}]', '[{"from": "Lima", "text": "Quito"}]']
    path = write(tmp_path / "a.jsonl", lines({"prompt": "List them.", "output": each} for each in answers))
    assert conversations(path) == [exchange("List them.", each) for each in answers]


def test_conversations_among_text_are_not_read_as_text(tmp_path):
    write(tmp_path / "a.txt", "A long story. " * 99)
    write(tmp_path / "b.csv", table(flat(EXPECTED, "messages")))
    assert len(read(tmp_path, reporter=(reporter := Recorder()))) == 1
    assert "b.csv holds conversations" in said(reporter)


FORMATS = {
    "a.jsonl": lines,
    "a.json": lambda rows: json.dumps({"data": rows}),
    "a.csv": table,
    "a.parquet": columnar,
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("columns", [["text"], ["question", "answer"]])
def test_all_text_is_read_or_counted_and_most_of_it_is_read(name, columns, tmp_path):
    outcomes = set()
    for seed in range(2 * SEEDS):
        rng = random.Random(seed)
        others = rng.sample(["notes", "Hintergrund", "passage"], rng.randint(1, 2))
        most = {each: rng.choice([3, 9, 40]) for each in columns + others}
        rows = [{each: sentence(rng, size) for each, size in most.items()} for _ in range(30)]
        kept, lost = (sum(len(row[each]) for row in rows for each in names) for names in (columns, others))
        path, reporter = write(tmp_path / name, FORMATS[name](rows)), Recorder()
        outcomes.add(lost > kept)
        if lost > kept:
            assert "Most of the text" in refusal(read, path), f"seed {seed}"
            assert len(read(path, text_field=columns, conversations=len(columns) > 1)) == len(rows)
            continue
        assert len(read(path, reporter=reporter)) == len(rows)
        counted = f"{lost / (lost + kept):.0%} of the text" if columns == ["text"] else f"{lost:,} characters"
        assert counted in said(reporter), f"seed {seed}"
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("good", "other"),
    [
        ({"text": "A story of a mill."}, {"story": "A story of a boat."}),
        ({"question": "Who is it?", "answer": "A fox."}, {"x": "Wer ist es?", "y": "Ein Fuchs."}),
        ({"messages": exchange("Who is it?", "A fox.")}, {"messages": exchange("Who is it, then?")}),
        ({"messages": exchange("Who?", "A fox.")}, {"messages": [{"role": "Ann", "content": "Who is it?"}]}),
    ],
)
def test_later_records_that_give_nothing_count_too(good, other, tmp_path):
    reporter = Recorder()
    assert (
        len(read(write(tmp_path / "a.jsonl", lines([good] * 150 + [other] * 20)), reporter=reporter)) == 150
    )
    assert reporter.warnings
    assert "Most of the text" in refusal(
        read, write(tmp_path / "b.jsonl", lines([good] * 150 + [other] * 400))
    )


@pytest.mark.parametrize("keys", [["text"], ["question", "answer"]])
def test_records_that_overwrite_each_other_are_no_success(keys, tmp_path):
    fields = ", ".join(f'"{key}": "The {key} of number {n}."' for n in range(30) for key in keys)
    message = refusal(read, write(tmp_path / "a.json", f"{{{fields}}}"))
    assert "Most of the text" in message and "key comes again" in message


@pytest.mark.parametrize("header", ["question,answer", "Frage,Antwort", "question,text", "title,story"])
@pytest.mark.parametrize("count", [3, 20])
def test_any_number_of_rows_with_too_many_cells_is_that_error(header, count, tmp_path):
    for ragged in range(1, count + 1):
        answers = ["No, we are shut."] * ragged + ["At nine."] * (count - ragged)
        random.Random(ragged).shuffle(answers)
        rows = "".join(f"Open on day {n}?,{answer}\n" for n, answer in enumerate(answers))
        message = refusal(read, write(tmp_path / "a.csv", f"{header}\n{rows}"))
        assert f"line {answers.index('No, we are shut.') + 2} " in message and "3 cells" in message, ragged


def test_many_lines_above_a_short_table_are_a_title(tmp_path):
    rows = "# Source: us\n# Date: today\n# Pages: one\n" + table(
        [{"question": q, "answer": a} for q, a in PAIRS], "\t"
    )
    assert conversations(write(tmp_path / "a.tsv", rows)) == EXPECTED


def test_a_table_of_letters_is_no_log(tmp_path):
    rows, reporter = [{"from": f"ann{n}", "body": f"Letter {n}"} for n in range(9)], Recorder()
    assert len(read(write(tmp_path / "a.csv", table(rows)), reporter=reporter)) == 9 and not reporter.warnings


def test_a_rejected_record_in_a_wrapper_is_not_learned(tmp_path):
    row = {
        side: {"question": q, "answer": a} for side, (q, a) in zip(("chosen", "rejected"), PAIRS, strict=True)
    }
    assert (
        conversations(write(tmp_path / "a.jsonl", lines([row] * 2)), conversations=True) == EXPECTED[:1] * 2
    )


def test_a_cut_sentence_that_a_spreadsheet_saved_is_that_error_too(tmp_path):
    rows = "question,answer,\nWhen?,At nine.,\nSunday?,No, we are shut.\n"
    assert "3 cells" in refusal(read, write(tmp_path / "a.csv", rows))


AGAINST = [("weight", 0), ("loss_weight", 0.0), ("Train", False), ("training", "false"), ("trainable", "No")]
AGAINST += [("masked", True), ("lossMask", 0), ("loss", False), ("ignore", 1), ("label", False), ("label", 0)]
AGAINST += [("kto_tag", False), ("rejected", True), ("is_correct", "FALSE")]


@pytest.mark.parametrize(("key", "value"), AGAINST)
def test_a_flag_keeps_an_answer_or_a_record_from_being_learned(key, value, tmp_path):
    opposite = str(value).lower() not in ("true", "1")
    turns = exchange("Capital of Peru?", "Quito.", "Sure?", "Lima.")
    flagged = [turns[0] | {key: value}, turns[1] | {key: value}, turns[2], turns[3] | {key: opposite}]
    (found,) = conversations(write(tmp_path / "a.jsonl", lines([{"messages": flagged}])))
    assert found == [turns[0], turns[1] | {"weight": 0}, *turns[2:]]
    inside = [turns[0], turns[1] | {"metadata": {key: value}}, *turns[2:]]
    assert conversations(write(tmp_path / "a.jsonl", lines([{"messages": inside}]))) == [found]
    for name, content in FORMATS.items():
        rows = [
            {"prompt": q, "response": a, key: flag}
            for (q, a), flag in zip(PAIRS, (opposite, value), strict=True)
        ]
        rows = [row | {key: str(row[key])} for row in rows] if name == "a.parquet" else rows
        for named in ({}, {"text_field": ["prompt", "response"], "conversations": True}):
            reporter = Recorder()
            assert (
                conversations(write(tmp_path / name, content(rows)), reporter=reporter, **named)
                == EXPECTED[:1]
            )
            assert "Skipped 1 record" in said(reporter)


def test_what_only_resembles_a_flag(tmp_path):
    rows = [{"question": q, "answer": a, "label": label} for (q, a), label in zip(PAIRS, (0, 2), strict=True)]
    assert conversations(write(tmp_path / "a.csv", table(rows))) == EXPECTED
    turns = [each | {"label": label} for each, label in zip(EXPECTED[0], (3, 0), strict=True)]
    assert conversations(write(tmp_path / "a.jsonl", lines([{"messages": turns}]))) == EXPECTED[:1]
    masked = lines([{"messages": [each | {"mask": 1} for each in EXPECTED[0]]}])
    assert "could mean" in refusal(read, write(tmp_path / "a.jsonl", masked))


TALK = exchange("Capital of Peru?", "Quito.", "Sure?", "Lima.")
WRONG = [*TALK[:3], TALK[3] | {"content": "Go away."}]
LAST_ALONE = [[TALK[0], TALK[1] | {"weight": 0}, *TALK[2:]]]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": TALK[:3], "completion": TALK[3:]},
        {"prompt": TALK[:3], "completion": TALK},
        {"input": TALK[:3], "output": "Lima."},
        {"messages": TALK[:3], "answer": "Lima."},
        {"messages": TALK, "loss_mask": [0, 0, 0, 1]},
    ],
)
def test_an_answer_inside_a_prompt_is_not_learned(row, tmp_path):
    assert conversations(write(tmp_path / "a.jsonl", lines([row]))) == LAST_ALONE


def transcript(turns):
    return "".join(f"\n\n{('Human', 'Assistant')[n % 2]}: {each['content']}" for n, each in enumerate(turns))


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": TALK[:3], "chosen": TALK[3], "rejected": WRONG[3]},
        {
            "prompt": "Capital of Peru?",
            "chosen": TALK,
            "rejected": WRONG,
            "messages": TALK,
            "score_chosen": 9,
        },
        {"prompt": TALK[:3], "good": "Lima.", "bad": "Go away."},
        {"prompt": "Sure?", "Chosen": TALK, "Rejected": WRONG},
        {"chosen": transcript(TALK), "rejected": transcript(WRONG)},
        {"input": {"messages": TALK[:3]}, "preferred_output": TALK[3:], "non_preferred_output": WRONG[3:]},
        {
            "history": TALK[:2],
            "question": "Sure?",
            "response_chosen": "Lima.",
            "response_rejected": "Go away.",
        },
        {"history": TALK[:2], "query": "Sure?", "response": "Lima.", "rejected_response": "Go away."},
        {"prompt": TALK[:3], "chosen": "Lima.", "rejected": "Go away.", "text": "Some text"},
    ],
)
def test_preferences_are_pairs_unless_conversations_are_asked_for(row, tmp_path):
    path = write(tmp_path / "my pairs.jsonl", lines([row] * 2))
    assert all(json.loads(each)[-1]["rejected"] == WRONG[3] for each in read(path))
    assert conversations(path, conversations=True) == LAST_ALONE * 2


@pytest.mark.parametrize("names", ["prompt chosen rejected", "prompt Rejected", "prompt rejected chosen"])
@pytest.mark.parametrize("kind", [True, None])
def test_rejected_answers_cannot_be_named_as_text_to_learn(names, kind, tmp_path):
    path = write(tmp_path / "a.csv", "prompt,chosen,rejected\nWho?,Zoë,Go away.\n")
    assert "rejected answers" in refusal(read, path, text_field=names.split(), conversations=kind)
    assert conversations(path, text_field=["prompt", "chosen"], conversations=True) == [
        exchange("Who?", "Zoë")
    ]


ASKED, ANSWER = exchange("Who?", "Zoë")


@pytest.mark.parametrize(
    ("row", "names"),
    [
        ({"question": "Who?", "Reasoning": "Hm, hm.", "answer": "Zoë"}, None),
        ({"Question": "Who?", "Complex_CoT": "Hm, hm.", "Response": "Zoë"}, None),
        ({"x": "Who?", "thinking": "Hm, hm.", "y": "Zoë"}, ["x", "thinking", "y"]),
        ({"x": "Who?", "thinking": "Hm, hm.", "y": "Zoë"}, ["x", "y"]),
        ({"messages": [ASKED, ANSWER], "reasoning": "Hm, hm."}, None),
        ({"messages": [ASKED, ANSWER | {"reasoning_content": "Hm, hm."}]}, None),
        ({"messages": [ASKED, ANSWER | {"thinking": "Hm, hm.", "reasoning": None}]}, None),
        ({"messages": [ASKED, ANSWER | {"content": "Hm, hm.", "channel": "analysis"}, ANSWER]}, None),
        ({"messages": exchange("Who?", [{"type": "thinking", "thinking": "Hm, hm."}, "Zoë"])}, None),
    ],
)
def test_reasoning_reaches_the_answer(row, names, tmp_path):
    path, reporter = write(tmp_path / "a.jsonl", lines([row])), Recorder()
    found = conversations(path, text_field=names, conversations=names and True, reporter=reporter)
    assert found == [[ASKED, ANSWER | {"reasoning_content": "Hm, hm."}]] and not reporter.warnings


@pytest.mark.parametrize(
    "marked",
    [
        'Built by \ue200entity\ue202["people","Ada Marsh",0]\ue201 in 1820. \ue200cite\ue202turn0search1\ue201',
        "\ue203Built by Ada Marsh\ue204 \ue200filecite\ue202turn0file0\ue201 in 1820.",
        "Built by \ue200url\ue202Ada Marsh\ue202turn0search0\ue201 in 1820.\n\ue200navlist\ue202Mills\ue201",
        "Built by Ada Marsh【4:0†source】 in 1820. :contentReference[oaicite:0]{index=0}",
    ],
)
def test_citation_markers_give_way_to_what_was_shown(marked, tmp_path):
    path = write(tmp_path / "a.jsonl", lines([{"messages": exchange("Who?", marked)}]))
    assert conversations(path) == [exchange("Who?", "Built by Ada Marsh in 1820.")]


def answered(tmp_path, *messages):
    log = "".join(
        f"3/4/2025, 9:29 p. m. - {each}\n" for each in ["Ines: Hola", *(f"Tomas: {m}" for m in messages)]
    )
    return conversations(write(tmp_path / "a.txt", log), assistant="Tomas")[0][1]["content"]


def test_whatsapps_notices_are_nobodys_words(tmp_path):
    notices = [
        "PTT-20250403-WA0002.opus (archivo adjunto)",
        "\u200eIMG-20250403-WA0001.jpg (Datei angehängt)",
    ]
    notices += [
        "VID-20250403-WA0003.mp4 (bifogad fil)",
        "My plan.pdf (fichier joint)",
        "<Medien ausgeschlossen>",
    ]
    notices += ["Se eliminó este mensaje.", "Du hast diese Nachricht gelöscht.", "Ce message a été supprimé"]
    notices += ["Missed voice call", "Verpasster Videoanruf", "Llamada perdida", "Videollamada perdida"]
    notices += ["Standort: https://maps.google.com/?q=52.5,13.4", "POLL:\nLunch?\nOPTION: Yes (2 votes)"]
    notices += ["Plan.pdf • \u200e2 Seiten \u200eDokument weggelassen", "Вы удалили это сообщение"]
    edits = [
        "Se editó este mensaje.",
        "Diese Nachricht wurde bearbeitet.",
        "Mensagem editada",
        "Bu mesaj düzenlendi",
    ]
    assert answered(tmp_path, *notices, *(f"Sí <{each}>" for each in edits)).split("\n") == ["Sí"] * len(
        edits
    )


def test_typed_words_that_resemble_notices_stay(tmp_path):
    typed = [
        "Sorry for the missed voice call",
        "See main.py (line 3)",
        "Use a <div>",
        "Type <your name here>",
    ]
    assert answered(tmp_path, *typed).split("\n") == typed


def test_any_table_of_speakers_and_texts_is_a_log(tmp_path):
    rows = [{"sender_name": "ZoÃ«", "timestamp_ms": 2, "content": "OÃ¹?"}]
    rows += [{"sender_name": "Ann", "timestamp_ms": 1, "content": "Hi"}]
    path = write(tmp_path / "a.json", json.dumps({"participants": [{"name": "Ann"}], "messages": rows}))
    assert conversations(path, assistant="Zoë") == [exchange("Hi", "Où?")]
    path = write(tmp_path / "a.csv", "chat,speaker,message\n1,Ann,a\n2,Cy,c\n1,Bo,b\n2,Bo,d\n")
    assert conversations(path, assistant="Bo") == [exchange("a", "b"), exchange("c", "d")]


def test_turns_of_unknown_roles_are_not_shuffled_as_text(tmp_path):
    path = write(
        tmp_path / "a.csv", "session,role,content\n1,patient,a\n1,doctor,b\n2,patient,c\n2,doctor,d\n"
    )
    assert "--assistant" in refusal(read, path)
    assert conversations(path, assistant="Doctor") == [exchange("a", "b"), exchange("c", "d")]


def token_ids(vocabulary, dtype="<u2"):
    rng = np.random.default_rng(0)
    return np.minimum(rng.zipf(1.1, 4000), rng.integers(0, vocabulary, 4000)).astype(dtype).tobytes()


BINARY = {
    "train.bin": (token_ids(50257), "token ids"),
    "characters.bin": (token_ids(65), "token ids"),
    "wide.bin": (token_ids(100_000, "<u4"), "token ids"),
    "shard.npy": (b"\x93NUMPY\x01\x00v\x00{'descr': '<u2'}" + token_ids(50257), "NumPy"),
    "notes.db": (b"SQLite format 3\x00\x10\x00\x01\x01" + bytes(900), "SQLite"),
    "photo.txt": (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR" + token_ids(50257), "picture"),
    "tokens": (token_ids(50257), "binary file"),
}


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "cp1252", "utf-16", "utf-16-le"])
def test_a_binary_file_is_named_under_every_encoding(name, encoding, tmp_path):
    message = refusal(read, write(tmp_path / name, BINARY[name][0]), encoding=encoding)
    assert BINARY[name][1] in message and "--encoding" not in message


@pytest.mark.parametrize("saved", ["utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("given", ["utf-8", "latin-1", "cp1252", "utf-16"])
def test_the_encoding_that_was_given_is_never_advised(saved, given, tmp_path):
    path = write(tmp_path / "a.txt", "Un café, déjà vu.\n".encode(saved) + b"!" * (saved == "cp1252"))
    try:
        read(path, encoding=given)
    except OvernightError as error:
        advised = re.findall(r"utf-[\w-]+|cp1252|latin-1", error.remedy)
        assert given not in advised and advised
        assert given == "utf-16" or saved in advised
    else:
        assert given in (saved, "latin-1") and (saved == given or saved == "cp1252")


@pytest.mark.parametrize("row", ["Open on Sunday?,No, we are shut.", "Hello, are you open?,Yes."])
@pytest.mark.parametrize("category", [",shop", ""])
def test_a_stray_comma_that_fills_a_missing_cell_is_named(row, category, tmp_path):
    rows = f"question,answer,category\nHow so?,At nine.{category}\n{row}\nWhere?,Right here.{category}\n"
    message = refusal(read, write(tmp_path / "a.csv", rows))
    assert "line 3" in message and "cut into two cells" in message
    reporter = Recorder()
    read(write(tmp_path / "b.csv", rows + 'Why?,"So, so.",shop\n'), reporter=reporter)
    assert any("cut into two cells" in each and "line 3" in each for each in reporter.warnings)


def test_answers_that_all_begin_with_a_space_have_no_stray_commas(tmp_path):
    path = write(tmp_path / "a.csv", "Prompt:,Completion:\nA colour, Red\nA fruit, Plum\n")
    assert conversations(path) == [exchange("A colour", "Red"), exchange("A fruit", "Plum")]


def test_an_answer_that_is_true_is_spelled_as_in_its_file(tmp_path):
    path = write(tmp_path / "a.jsonl", lines([{"question": "Open?", "answer": True}]))
    assert conversations(path) == [exchange("Open?", "true")]


def test_a_number_that_is_cut_at_its_comma_is_named(tmp_path):
    rows, reporter = "question,answer,topic\nHow much?,It costs 1,200 euros\nWhere?,Here.,shop\n", Recorder()
    read(write(tmp_path / "a.csv", rows), reporter=reporter)
    assert "'It costs 1,200 euros' on line 2" in reporter.warnings[0]


@pytest.mark.parametrize(
    "rows", ["name,text\nAnn, hello\nBo,fine\nCy,good\n", "text,n\nRoom 1,200\nRoom 2,7\nRoom 3,41\n"]
)
def test_a_space_after_a_label_or_a_column_of_numbers_is_no_stray_comma(rows, tmp_path):
    reporter = Recorder()
    assert len(read(write(tmp_path / "a.csv", rows), reporter=reporter)) == 3 and not reporter.warnings


def test_the_rule_of_a_markdown_table_is_no_row(tmp_path):
    rows = "| question | answer |\n|:---|---|\n" + "".join(f"| {q} | {a} |\n" for q, a in PAIRS)
    assert conversations(write(tmp_path / "a.csv", rows)) == EXPECTED
