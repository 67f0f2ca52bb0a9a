"""Passages stand alone, and lose no word of their documents."""

import re
import time

import pytest
from document_support import column, docx, pdf
from hypothesis import given
from hypothesis import strategies as st
from support import Recorder, public_data

from overnight.config import DataSettings
from overnight.errors import OvernightError
from overnight.teaching import reading
from overnight.teaching.passages import cut
from overnight.teaching.reading import read_passages, resolve_documents
from overnight.teaching.words import count_words, terms


def texts(text):
    return [each.text for each in cut(text, "a.md", is_markdown=True)]


def headed(passages):
    return [(each.heading, each.text) for each in passages]


def read(*paths, reporter=None, **settings):
    reporter = reporter or Recorder()
    return read_passages(
        resolve_documents(DataSettings(sources=list(map(str, paths)), **settings), reporter), reporter
    )


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize(
    "sentences",
    [
        [
            "Dr. Ames of St. Louis pays $3.50 for No. 7.",
            "J. R. Okoro runs the U.S. Navy desk, e.g. The Annex.",
        ],
        ["The gate opens at 9 a.m.", "The canteen is in room 12.", '"Is it far?" asked the cook.'],
        ["Mia runs the desk. She sits in room 4. It has no window.", "There is a lift in the hall."],
        [
            "Das Büro ist am 3. Mai geschlossen, z. B. für Gäste.",
            "Der Schlüssel liegt bei Dr. Weber im Schrank.",
        ],
        ["食堂每天十一点开门。它在三楼。", "员工每年有二十七天年假。", "密码每3.5个月过期一次。"],
        ["कार्यालय सुबह नौ बजे खुलता है।", "कैंटीन तीसरी मंज़िल पर है।"],
    ],
)
def test_a_paragraph_is_cut_only_between_statements(sentences):
    assert texts(("" if "。" in sentences[0] else " ").join(sentences)) == sentences


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[Policy change effective October 1, 2014.]", "en"),
        ("La oficina abre a las siete.", "es"),
        ("Kantinen åbner klokken elleve hver dag.", "da"),
        ("食堂每天十一點開門。", "zh"),
    ],
)
def test_a_short_text_is_not_taken_for_a_dialect(text, code):
    assert [each.language for each in cut(text, "a.txt")] == [code]


def test_wrapped_lines_are_joined_and_other_lines_are_not():
    wrapped = (
        "Every parcel that arrives after noon is kept for a week by\n"
        "Marit Oyelaran, whose desk is on the second floor, in room\n12. Keys are kept by the porter."
    )
    assert texts(wrapped) == [
        wrapped.replace("\n", " ").removesuffix(" Keys are kept by the porter."),
        "Keys are kept by the porter.",
    ]
    assert texts("The door code is 4417.\nThe lift is slow.") == [
        "The door code is 4417.",
        "The lift is slow.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "# Handbook\n## Leave\nYou get **27** days.\n\n## Pay ##\n\nPay comes on Fridays.",
        "Handbook\n========\n\nLeave\n-----\nYou get 27 days.\n\nPay\n---\nPay comes on Fridays.",
        "Handbook\n\nLeave\n\nYou get 27 days.\n\nPay\n\nPay comes on Fridays.",
        "Handbook\r\n\r\n1. Leave\r\nYou get 27 days.\r\n\r\n2. Pay\r\nPay comes on Fridays.",
        "Handbook\nLeave\nYou get 27 days.\nPay\nPay comes on Fridays.",
    ],
)
def test_a_passage_has_its_headings_however_they_are_marked(text):
    expected = [("Handbook > Leave", "You get 27 days."), ("Handbook > Pay", "Pay comes on Fridays.")]
    found = headed(cut(text, "a.md", is_markdown=True))
    assert [(re.sub(r"\d\. ", "", heading), answer) for heading, answer in found] == expected


def test_a_fact_that_looks_like_a_heading_is_an_answer():
    found = texts(
        "Wifi password: heron\n\nThe lift is slow.\n\nNever leave the big oven switched on\n\nWe bake daily."
    )
    assert {"Wifi password: heron", "Never leave the big oven switched on"} <= set(found)
    assert texts("# Closed on Mondays\n# Staff\nMia runs the desk.")[0] == "Closed on Mondays"


def test_items_keep_their_lead_in():
    assert texts("Doors open at nine. Never bring:\n\n- knives\n- glass") == [
        "Doors open at nine.",
        "Never bring:\n- knives\n- glass",
    ]
    assert texts(
        "- In Berlin:\n  - Parking is free.\n  - Lunch costs\n    4 euros.\n- Paris has no canteen."
    ) == [
        "In Berlin:\nParking is free.",
        "In Berlin:\nLunch costs 4 euros.",
        "Paris has no canteen.",
    ]
    assert texts("To reset it:\n1. Hold the button.\n2. Let it go.") == [
        "To reset it:\n1. Hold the button.\n2. Let it go."
    ]
    assert texts("Run this:\n```sh\n# as root\nmake a | tee b\n```") == [
        "Run this:\n# as root\nmake a | tee b"
    ]


@pytest.mark.parametrize(
    "passages",
    [
        ["3. Oktober ist bei uns ein freier Tag.", "24. Dezember ist nur ein halber Arbeitstag."],
        ["The trustee keeps the books. 28 U.S.C. § 586(b), 11 U.S.C. §§ 322.", "The code is 4417."],
    ],
)
def test_a_number_stays_with_its_sentence(passages):
    assert texts("\n\n".join(passages)) == passages


def test_an_item_under_a_lead_in_stays_whole():
    assert texts("We sell:\n- Tea is hot. A cup costs 2 euros.\n- Cola is cold. A can costs 3 euros.") == [
        "We sell:\nTea is hot. A cup costs 2 euros.",
        "We sell:\nCola is cold. A can costs 3 euros.",
    ]


def test_code_keeps_its_lines(tmp_path):
    code = "# Adds them.\ndef add(a, b):\n    if a:\n        return a + b\n\n    return b | 1"
    found = read(saved(tmp_path, "a.py", f"{code}\n\n\nTWO = 2\n"))
    assert headed(found) == [("a.py", code), ("a.py", "TWO = 2")]
    assert texts("Run:\n\n    if a:\n        b()\n\nThat is all.") == ["Run:\nif a:\n    b()", "That is all."]


def test_a_table_may_be_laid_out_with_spaces():
    assert texts("Item       Price   Stock\nGreen tea  2.50    10") == [
        "Item: Green tea; Price: 2.50; Stock: 10"
    ]


@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        ("a.csv", "car,body,price\nGolf,estate,9\n", [("a", "car: Golf; body: estate; price: 9")]),
        (
            "a.csv",
            "title,owner,content\nLeave,Mia,You get 27 days.\n",
            [("Leave", "You get 27 days."), ("a", "title: Leave; owner: Mia")],
        ),
        (
            "a.jsonl",
            '{"id": 1, "title": "Oslo", "text": "We open at nine."}\n{"title": "Rome", "text": "We open at nine."}',
            [("Oslo", "We open at nine."), ("Rome", "We open at nine.")],
        ),
        (
            "a.json",
            '{"name": "Acme", "hours": {"mon": "9-5"}, "staff": [{"name": "Mia", "room": 4}]}',
            [
                ("a", "name: Acme"),
                ("a > Acme > hours", "mon: 9-5"),
                ("a > Acme > staff", "name: Mia; room: 4"),
            ],
        ),
        (
            "a.json",
            '{"Is it far?": "Two miles.", "Why?": "Hills."}',
            [("Is it far?", "Two miles."), ("Why?", "Hills.")],
        ),
        (
            "a.json",
            '{"Travel": {"Is it far?": "No."}, "Food": {"Why?": "Tea."}}',
            [("Is it far?", "No."), ("Why?", "Tea.")],
        ),
        (
            "a.jsonl",
            '{"staff": [{"cook": "Bo"}], "floors": 2, "name": "Café Acme"}',
            [("a", "floors: 2; name: Café Acme"), ("a > Café Acme > staff", "cook: Bo")],
        ),
    ],
)
def test_no_column_or_key_is_dropped(tmp_path, name, table, expected):
    found = read(saved(tmp_path, name, table))
    assert [(each.question or each.heading, each.text) for each in found] == expected


def test_a_question_in_a_document_is_kept_with_its_whole_answer():
    (first, second) = cut(
        "Q: Can I park here?\nA: Yes, by the gate. Bikes go inside.\nQ: Is it free?\nA: No.", "a.txt"
    )
    assert (first.question, first.text) == ("Can I park here?", "Yes, by the gate. Bikes go inside.")
    assert (second.question, second.text) == ("Is it free?", "No.")


def word_row(*cells):
    return (
        "<w:tr>"
        + "".join(f"<w:tc><w:p><w:r><w:t>{each}</w:t></w:r></w:p></w:tc>" for each in cells)
        + "</w:tr>"
    )


def word_heading(level, text):
    return f'<w:p><w:pPr><w:pStyle w:val="Heading{level}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'


TABLE = [("Room", "Seats", "Floor"), ("Oak", "", "2"), ("Elm", "", ""), ("Ash", "12", "3")]
HTML_TABLE = "".join("<tr>" + "".join(f"<td>{each}</td>" for each in row) + "</tr>" for row in TABLE)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.md",
            "# Site 2\n## Rooms\n| Room | Seats | Floor |\n|:--|--|--|\n| Oak | | 2 |\n|Elm|||\n|Ash|12|3|",
        ),
        ("a.html", f"<html><h1>Site 2</h1><h2>Rooms</h2><table>{HTML_TABLE}</table></html>"),
        (
            "a.docx",
            docx(
                word_heading(1, "Site 2")
                + word_heading(2, "Rooms")
                + f"<w:tbl>{''.join(word_row(*r) for r in TABLE)}</w:tbl>"
            ),
        ),
        ("Site 2 > Rooms.csv", "\ufeffOur rooms\n\nRoom;Seats;Floor\nOak;;2\nElm;;\n\nAsh;12;3\n"),
    ],
    ids=lambda value: value[-4:] if len(value) < 20 else "",
)
def test_each_cell_stands_with_its_own_header(tmp_path, name, content):
    rows = ["Room: Oak; Floor: 2", "Room: Elm", "Room: Ash; Seats: 12; Floor: 3"]
    assert headed(read(saved(tmp_path, name, content))) == [("Site 2 > Rooms", row) for row in rows]


@pytest.mark.parametrize(
    "table", ["tea,2\ncoffee,3\n", "Oak,north\nElm,north\n", "Is it far?,It is two miles away.\nWhy?,So.\n"]
)
def test_a_table_without_a_header_is_refused(tmp_path, table):
    with pytest.raises(OvernightError, match="no header"):
        read(saved(tmp_path, "a.csv", table))


@pytest.mark.parametrize(
    ("name", "table", "text"),
    [
        ("a.csv", "Item,2024,Note,Note\ntea,2,hot,green\n", "Item: tea; 2024: 2; Note: hot; Note: green"),
        ("a.csv", "Anliegen,Auskunft\nWo ist das Büro?,Im Keller.\n", "Im Keller."),
        ("a.jsonl", '{"item": "tea\\ud800", "sold": 2}', "item: tea\ufffd; sold: 2"),
        ("a.csv", "# Exported today\n# By the shop\nItem,Price\ntea,2\n", "Item: tea; Price: 2"),
        (
            "a.json",
            '[{"code": 12345678901234567890,\n"price": 2.50}]',
            "code: 12345678901234567890; price: 2.50",
        ),
    ],
)
def test_every_cell_is_read_as_it_is_written(tmp_path, name, table, text):
    assert [each.text for each in read(saved(tmp_path, name, table))] == [text]


def test_merged_cells_are_repeated(tmp_path):
    page = (
        "<html><table><tr><th>City</th><th>Day</th><th>Night</th></tr>"
        "<tr><td rowspan=2>Oslo</td><td colspan=2>open</td>"
        "</tr><tr><td>busy</td><td>calm</td></tr></table></html>"
    )
    found = [each.text for each in read(saved(tmp_path, "a.html", page))]
    assert found == ["City: Oslo; Day: open; Night: open", "City: Oslo; Day: busy; Night: calm"]


def test_a_first_row_that_may_be_no_header_is_only_quoted():
    assert texts("Manager | Alice\nPhone | 4417") == ["Manager | Alice\nPhone | 4417"]


def test_a_pdf_keeps_its_headings(tmp_path):
    body = "Every employee receives 27 days of annual leave, which may be taken\nat any time of the year by agreement."
    page = column("Leave", size=16) + column(body, y=690)
    assert headed(read(saved(tmp_path, "a.pdf", pdf(page)))) == [("Leave", body.replace("\n", " "))]


def test_each_file_of_a_folder_is_read_as_what_it_is(tmp_path):
    saved(tmp_path, "a.md", "<!-- The code is 1234. -->\nThe lift is slow.")
    saved(tmp_path, "faq.csv", "Question,Answer\nIs it far?,Two miles. Take the bus.\n")
    saved(tmp_path, "posts.jsonl", '{"text": "The gate is red. The roof is flat."}\n')
    saved(tmp_path, "prices.csv", "item,euros\ntea,2\n")
    told = Recorder()
    assert [(each.source, each.question, each.text) for each in read(tmp_path, reporter=told)] == [
        ("a.md", "", "The lift is slow."),
        ("faq.csv", "Is it far?", "Two miles. Take the bus."),
        ("posts.jsonl", "", "The gate is red."),
        ("posts.jsonl", "", "The roof is flat."),
        ("prices.csv", "", "item: tea; euros: 2"),
    ]
    assert "Left out 1 comment in a.md." in told.infos


def test_conversations_need_a_table(tmp_path):
    with pytest.raises(OvernightError, match="--conversations"):
        read(saved(tmp_path, "a.txt", "The lift is slow."), conversations=True)


def test_too_much_text_or_none_is_refused(tmp_path, monkeypatch):
    with pytest.raises(OvernightError, match="no text"):
        read(saved(tmp_path, "a.txt", "---\n"))
    monkeypatch.setattr(reading, "MOST_BYTES", 10)
    with pytest.raises(OvernightError, match="up to 10 bytes"):
        read(saved(tmp_path, "a.txt", "The lift is slow."))


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "", "# ", "### ", "- ", "  - ", "| ", "It ", "```\n"]),
            st.sampled_from([1, 2, 8, 70, 150]),
            st.sampled_from([" ", " ", " | ", "; ", ". "]),
            st.sampled_from(["\n", ".\n", ":\n", "?\n", "\n\n", ".\n\n", "\n---\n", " | \n|--|--|\n"]),
        ),
        max_size=8,
    )
)
def test_no_word_is_lost(lines):
    text = "".join(
        start + gap.join(f"W{line}x{word}" for word in range(count)) + end
        for line, (start, count, gap, end) in enumerate(lines)
    )
    kept = " ".join(f"{each.heading} {each.text}" for each in cut(text, "a.md", is_markdown=True))
    assert set(terms(text)) - {"it"} <= set(terms(kept))


@pytest.mark.parametrize(
    "piece", ["a", "a ", "It is. ", "Dr. ", "word\n", "- a\n", "a | b\n", "[", "**a ", "中", "A:\n\n"]
)
def test_odd_text_gives_short_passages_quickly(piece):
    started = time.process_time()
    found = texts(piece * (40_000 // len(piece)))
    assert all(count_words(each) <= 125 and len(each) < 2000 for each in found)
    assert time.process_time() - started < 10  # A quadratic rule takes minutes.


def test_a_real_handbook_gives_short_passages_under_its_headings():
    found = read(public_data("documents/trustee-handbook.docx"))
    assert sum(count_words(each.text) <= 60 for each in found) > 0.9 * len(found) > 20
    assert len({each.heading for each in found}) > 5
