import csv
import io
import json

import pytest
from conversation_support import exchange
from data_support import parquet, refusal
from support import public_data

from overnight.data.formats import notes
from overnight.data.formats.conversations import holds, read_conversations
from overnight.data.formats.opened import Opened

PAIRS = [('Who, "exactly"?', "Zoë.\nAnd a fox."), ("How many?", "12345678901234567890"), ("Où?", "Ici")]


def opened(name, content, **options):
    return Opened(name, io.BytesIO(content if isinstance(content, bytes) else content.encode()), **options)


def read(name, content, **options):
    """Return the conversations, and how often each note applied."""
    file = opened(name, content, **options)
    return list(read_conversations(file)), {note: count for note, (count, _) in file.findings.items()}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def tree(question, answer):
    def node(parent, role, text, **more):
        return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": [text]}, **more}}

    mapping = {
        "root": {"parent": None, "message": None},
        "hidden": node("root", "user", "About me", metadata={"is_visually_hidden_from_conversation": True}),
        "asked": node("hidden", "user", question),
        "regenerated": node("asked", "assistant", "Wrong"),
        "kept": node("asked", "assistant", answer),
    }
    return {"title": "A chat", "id": "1", "mapping": mapping, "current_node": "kept"}


MESSAGES = [{"messages": exchange(*pair)} for pair in PAIRS]
QUESTIONS = [{"Question": question, "Answer": answer} for question, answer in PAIRS]
LAYOUTS = {
    "openai.jsonl": lines(MESSAGES),
    "no-suffix": lines(MESSAGES),
    "wrapped.json": json.dumps({"version": 1, "data": MESSAGES}),
    "parts.jsonl": lines(
        {
            "messages": [
                each | {"content": [{"type": "text", "text": each["content"]}]} for each in row["messages"]
            ]
        }
        for row in MESSAGES
    ),
    "sharegpt.json": json.dumps(
        [
            {"id": "a", "conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]}
            for q, a in PAIRS
        ]
    ),
    "alpaca.json": json.dumps([{"instruction": q, "input": "", "output": a} for q, a in PAIRS], indent=1),
    "lists.jsonl": lines(
        {"prompt": exchange(*pair)[:1], "completion": exchange(*pair)[1:]} for pair in PAIRS
    ),
    "numbers.jsonl": lines(QUESTIONS).replace(f'"{PAIRS[1][1]}"', PAIRS[1][1]),
    "pandas.json": json.dumps(
        {key: {n: row[key] for n, row in enumerate(QUESTIONS)} for key in QUESTIONS[0]}
    ),
    "chatgpt.json": json.dumps([tree(*pair) for pair in PAIRS]),
    "faq.csv": table([("question", "answer"), *PAIRS]),
    "excel.csv": "\ufeff"
    + table([("Our FAQ", ""), (" Q", "A "), PAIRS[0], ("", ""), *PAIRS[1:]], delimiter=";"),
    "json-cells.csv": table([("id", "messages"), *((1, json.dumps(row["messages"])) for row in MESSAGES)]),
    "python-cells.tsv": table(
        [("id", "messages"), *((1, row["messages"]) for row in MESSAGES)], delimiter="\t"
    ),
    "messages.parquet": parquet({"messages": [row["messages"] for row in MESSAGES], "source": ["a"] * 3}),
    "pairs.parquet": parquet({"prompt": [q for q, _ in PAIRS], "completion": [a for _, a in PAIRS]}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_conversations(name):
    conversations, noted = read(name, LAYOUTS[name])
    assert conversations == [exchange(*pair) for pair in PAIRS]
    assert holds(opened(name, LAYOUTS[name])) == "conversations"
    assert not any(note.is_warning for note in noted)


def test_turns_that_cannot_be_used_are_counted():
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "assistant", "content": "Welcome!"},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {}}]},
        {"role": "assistant", "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "12"},
        {"role": "critic", "content": "Hm."},
        {"role": "assistant", "content": "Wrong", "weight": 0},
        {"role": "user", "content": None},
        {"role": "User", "content": "Again"},
        {"role": "assistant", "content": "12"},
        {"role": "assistant", "content": "apples"},
        {"role": "user", "content": "Thanks"},
    ]
    (found,), noted = read("a.jsonl", lines([{"messages": messages}, {"messages": exchange("Hello?")}, {}]))
    expected = [{"role": "system", "content": "Be brief."}, *exchange("Hi", "Wrong", "Again", "12\n\napples")]
    expected[2]["weight"] = 0
    assert found == expected
    assert noted == {
        notes.UNPAIRED_TURN: 2,
        notes.PARTS_WITHOUT_TEXT: 1,
        notes.TOOL_TURN: 2,
        notes.UNKNOWN_ROLE: 1,
        notes.EMPTY_TURN: 1,
        notes.NO_ANSWER: 2,
    }


def test_doubtful_columns_are_refused_until_they_are_named():
    rows = table([("question", "answer", "response", "Frage"), ("Who?", "A fox", "Zoë", "Wer?")])
    assert "'answer' or 'response' could be the assistant's" in refusal(read, "a.csv", rows)
    assert read("a.csv", rows, text_fields=["frage", "Response"])[0] == [exchange("Wer?", "Zoë")]
    assert "no column 'antwort'" in refusal(read, "a.csv", rows, text_fields=["Frage", "Antwort"])
    choices = lines([{"question": "Which one?", "choices": ["A red fox", "A grey owl"], "answer": 1}])
    assert notes.OTHER_COLUMN in read("a.jsonl", choices)[1]
    assert "'frage' twice" in refusal(read, "a.csv", rows, text_fields=["Frage", "frage"])
    assert "look like choices" in refusal(read, "a.csv", "question,A,B,correct\nThe sky?,red,blue,B\n")
    named = read("a.csv", "system,x,y\nOne,Two,Three\n", text_fields=["system", "x", "y"])
    assert named[0] == [exchange("One\n\nTwo", "Three")]


ASKED, GOOD = exchange("Who?", "Zoë")
BAD, BRIEF = GOOD | {"content": "Wrong", "weight": 0}, {"role": "system", "content": "Be brief."}
PAIR = {"question": "Who?", "answer": "Zoë"}


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ([{"messages": [ASKED, GOOD, BAD]}], notes.MIXED_WEIGHTS),
        ([{"messages": [ASKED, BAD, GOOD]}], notes.MIXED_WEIGHTS),
        ([{"messages": [ASKED, GOOD, GOOD | {"content": "", "thinking": "Hm."}]}], notes.REASONING),
        ([{"messages": [ASKED, GOOD], "context": "Zoë did it."}], notes.OTHER_COLUMN),
        ([{"messages": [ASKED, GOOD], "prompt": "Who?"}], None),
        ([{}, PAIR | {"passage": "Zoë did it."}], notes.OTHER_COLUMN),
        ([PAIR | {"input": {"year": 1999}}], notes.OBJECT),
        ([PAIR | {"input": [None]}], None),
        ([PAIR | {"history": "She came in."}], notes.OTHER_COLUMN),
        ([{"user": "ann42", "input": "Who?", "output": "Zoë"}], None),
        (
            [{"prompt": "Who?", "completion": text, "label": text == "Zoë"} for text in ("Wrong", "Zoë")],
            notes.UNWANTED_ANSWER,
        ),
    ],
)
def test_what_is_not_to_be_learned_stays_out_and_is_counted(rows, note):
    conversations, noted = read("a.jsonl", lines(rows))
    assert conversations == [[ASKED, GOOD]]
    assert noted.keys() - {notes.NO_ANSWER} == {note} - {None}


def test_history_and_system_columns_come_first_and_once():
    expected = [[BRIEF, *exchange("Hi", "Hello"), ASKED, GOOD]]
    for history in ([["Hi", "Hello"]], [("Hi", "Hello")], exchange("Hi", "Hello")):
        row = PAIR | {"system": "Be brief.", "history": history}
        assert read("a.jsonl", lines([row])) == read("a.csv", table([row, row.values()])) == (expected, {})
    assert read("a.jsonl", lines([{"system": "Be brief.", "messages": expected[0]}]))[0] == expected


def log(stamp, *messages):
    return "".join(f"{stamp}{message}\n" for message in messages)


SAID = [("Ann", "Hello: you"), ("Bo", "Two\nlines"), ("Bo", "More"), ("Cy", "Bye"), ("Bo", "Bye!")]
LOGS = {
    f"{number}.txt": log(
        stamp, "Ann made this group", *(f"{name}: {text}" for name, text in SAID), f"Ann: {picture}"
    )
    for number, (stamp, picture) in enumerate(
        [
            ("[8/15/23, 9:12:33\u202fAM] ", "\u200eimage omitted"),
            ("\u200e[15.08.23, 09:12:33] ", "\u200eBild weggelassen"),
            ("15/08/2023, 09:12 - ", "<Media omitted>"),
            ("15/8/23, 9:12 p. m. - ", "<Multimedia omitido>"),
            ("2023-08-15 09.12 - ", "This message was deleted"),
        ]
    )
} | {
    "telegram.json": json.dumps(
        {
            "name": "Group",
            "messages": [{"type": "service", "date": "", "actor": "Ann", "text": ""}]
            + [
                {
                    "type": "message",
                    "date": "",
                    "from": name,
                    "text": [{"type": "bold", "text": text[:1]}, text[1:]],
                }
                for name, text in SAID
            ]
            + [{"type": "message", "date": "", "from": "Ann", "photo": "a.jpg", "text": ""}],
        }
    ),
    "discord.json": json.dumps(
        {
            "guild": {"name": "Group"},
            "messages": [{"type": "Call", "author": {"name": "ann"}, "content": "Started a call."}] * 2
            + [
                {"type": "Default", "author": {"name": "x", "nickname": name}, "content": text}
                for name, text in SAID
            ],
        }
    ),
    "discord.csv": table(
        [
            ("AuthorID", "Author", "Date", "Content"),
            *((1, name, "", text) for name, text in [*SAID, *[("Ann", "")] * 2]),
        ]
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_messengers_log_needs_a_name(name):
    conversations, noted = read(name, LOGS[name], assistant="bo")
    assert conversations == [exchange("Hello: you", "Two\nlines\nMore", "Bye", "Bye!")]
    assert noted[notes.NOT_TYPED] == 2 and holds(opened(name, LOGS[name])) == "log"
    for assistant in (None, "Di"):
        message = refusal(read, name, LOGS[name], assistant=assistant)
        assert "'Bo' (3)" in message and "--assistant" in message


def test_a_caption_is_kept_without_its_attachment():
    said = ["Ann: IMG-1.jpg (file attached)\nLook", "Zoë: <Media omitted>\nNice"]
    said += ["Ann: This \u200eimage omitted", "Zoë: That \u200e<attached: 1.jpg>"]
    conversations, noted = read("a.txt", "cut off\n" + log("1/2/23, 10:00 - ", *said), assistant="Zoe\u0308")
    assert conversations == [exchange("Look", "Nice", "This", "That")]
    assert (noted[notes.PARTS_WITHOUT_TEXT], noted[notes.BEFORE_LOG]) == (4, 1)


def test_a_long_log_is_cut_after_answers_and_loses_nothing():
    said = [f"Message number {number}." for number in range(400)]
    text = log("1/2/23, 10:00 - ", *(f"{'AB'[number % 2]}: {each}" for number, each in enumerate(said)))
    conversations, _ = read("a.txt", text, assistant="B")
    assert len(conversations) > 5 and [each["content"] for turns in conversations for each in turns] == said


@pytest.mark.parametrize(
    ("name", "assistant", "count", "tool_turns"),
    [
        ("gsm8k-test.jsonl.gz", None, 1319, False),
        ("messages-with-tools.jsonl.gz", None, 103, True),
        ("sharegpt-with-tools.json.gz", None, 300, True),
        ("whatsapp.txt", "Dr. Feather", 1, False),
        ("telegram.json", "Batman & Robin", 1, False),
    ],
)
def test_real_files(name, assistant, count, tool_turns):
    conversations, noted = read(name, public_data(f"chat/{name}").read_bytes(), assistant=assistant)
    assert len(conversations) == count and (notes.TOOL_TURN in noted) == tool_turns
    assert not any(
        mark in json.dumps(conversations) for mark in ("<<2/2=1>>", "image omitted", "even WhatsApp")
    )
