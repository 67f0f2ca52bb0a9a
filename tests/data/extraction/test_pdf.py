import random
import textwrap
import zlib

import pytest
from document_support import LOCKED_PDF, SCAN, column, fault, pdf, prose, said
from support import public_data

from overnight.data.extraction import faults
from overnight.data.extraction import pdf as reader

SENTENCE = "the a of and river stone light under walked slowly towards village when nobody saw it was there"
WORDS = SENTENCE.split()
VERSE = """The lamp is low, the window white with frost,
And all the roads that led me here are gone;
I count the little things that I have lost
And set the kettle singing, and go on."""
FREE_VERSE = """the river keeps its own counsel
under the ice
and the heron, who has nowhere to be,
waits
for the thaw"""
CODE = "def total(items):\n    result = 0\n    for item in items:\n        result += item.price\n    return result"


def paragraphs(count, seed=0):
    """Each is one long sentence, so that no page ends with one by chance."""
    chance = random.Random(seed)
    return [
        " ".join(chance.choices(WORDS, k=chance.randint(30, 90))).capitalize() + "." for _ in range(count)
    ]


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("indented", [False, True])
def test_paragraphs_are_rejoined_across_columns_and_pages_without_their_heads(columns, indented):
    texts, pages = paragraphs(40, seed=columns), []
    wrapped = (textwrap.fill(text, 90 // columns, initial_indent="   " * indented) for text in texts)
    lines = ("\n" if indented else "\n\n").join(wrapped).split("\n")
    for number, start in enumerate(range(0, len(lines), 40 * columns), 7):
        head = f"{number} A WINTER'S WALK" if number % 2 else f"Part {'ABCDEFGH'[number - 7]} {number}"
        page = column(head, y=760) + column(f"Draft of 3 May\n- {number} -", y=50, size=9)
        for at in range(columns):
            page += column("\n".join(lines[start + 40 * at :][:40]), x=72 + 250 * at)
        pages.append(page)
    assert prose("a.pdf", pdf(*pages)) == "\n\n".join(texts)
    assert f"{3 * len(pages)} lines of running heads" in said("a.pdf", pdf(*pages))


@pytest.mark.parametrize(("kept", "font"), [(VERSE, "Times"), (FREE_VERSE, "Times"), (CODE, "Courier")])
def test_verse_and_code_keep_their_lines_among_prose_and_alone(kept, font):
    before, after = paragraphs(2)
    page = column(textwrap.fill(before, 90)) + column(kept, y=600, font=font)
    page += column(textwrap.fill(after, 90), y=500)
    assert prose("a.pdf", pdf(page)) == f"{before}\n\n{kept}\n\n{after}"
    assert prose("a.pdf", pdf(column(kept, font=font))) == kept


def test_a_manuscript_in_courier_is_prose():
    texts = paragraphs(4)
    page = column("\n\n".join(textwrap.fill(text, 65) for text in texts), font="Courier")
    assert prose("a.pdf", pdf(page)) == "\n\n".join(texts)


def test_split_words_are_closed_up_and_compounds_keep_their_hyphens():
    lines = """It was a matter of some difficulty, and of much extra-
ordinary patience, for the one sea-captain to find a sea-
captain who had any under-standing of the old Anglo-
Saxon charts, or who had enough of that quiet self-
possession which the work of the whole long win-
ter would ask of him."""
    assert prose("a.pdf", pdf(column(lines))) == (
        "It was a matter of some difficulty, and of much extraordinary patience, for the one sea-captain to find"
        " a sea-captain who had any under-standing of the old Anglo-Saxon charts, or who had enough of that quiet"
        " self-possession which the work of the whole long winter would ask of him."
    )


@pytest.mark.parametrize(
    "lines",
    [
        "The ferry left at dawn, and nobody on the quay could say\nwhen it would be back with us,\nor why it had gone.",
        "The ferry left the little har-\nbour at dawn, and nobody could say why\nit had gone.",
        "The ferry left at dawn, and nobody on the quay but\nAnna could say why.",
    ],
)
def test_a_short_and_ragged_paragraph_is_rejoined(lines):
    pages = [
        column("A WINTER'S WALK", y=760) + column(lines) + column(f"Page {n} of 2", y=40) for n in (1, 2)
    ]
    pages[1][1:-1] = column("The end of it all, as far as anyone knew.")
    text = lines.replace("-\n", "").replace("\n", " ")
    assert prose("a.pdf", pdf(*pages)) == f"{text}\n\nThe end of it all, as far as anyone knew."


def test_a_footnote_waits_for_the_end_of_its_paragraph_and_contents_are_left_out():
    text, note = " ".join(paragraphs(3)), "1 A note in small type, which says where the village was."
    lines = textwrap.wrap(text, 90)
    contents = column("Contents\n\nThe walk . . . . . . . . . . . . 2")
    first = column("\n".join(lines[:5]), y=200) + column(note, y=100, size=8)
    document = pdf(contents, first, column("\n".join(lines[5:])))
    assert prose("a.pdf", document) == f"Contents\n\n{text}\n\n{note}"


def test_headings_and_text_that_pages_share_are_not_running_heads():
    text = textwrap.fill(paragraphs(1)[0], 90)
    pages = [column(f"Chapter {number}", y=740, size=16) + column(text, y=700) for number in (1, 2, 3)]
    assert prose("a.pdf", pdf(*pages)) == "\n\n".join(f"Chapter {n}\n\n{paragraphs(1)[0]}" for n in (1, 2, 3))


def test_pages_with_nothing_but_a_repeated_line_are_text_unless_it_is_stamped_on_a_scan():
    pages = [column(f"This is slide {number} of the talk.") for number in (1, 2, 3)]
    assert prose("a.pdf", pdf(*pages)).count("of the talk") == 3
    stamped = (
        "BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI BT /Times 9 Tf 72 20 Td (Scanned with an app) Tj ET"
    )
    assert fault("a.pdf", pdf(stamped, stamped)).reason == faults.SCAN


def test_each_fault_is_told_apart(monkeypatch):
    good = column("Some words.")
    assert fault("a.pdf", SCAN).reason == faults.SCAN
    assert fault("a.pdf", LOCKED_PDF).reason == faults.LOCKED
    for damaged in (b"", pdf(good)[:200], b"<html>Log in</html>"):
        assert fault("a.pdf", damaged).reason == faults.DAMAGED
    assert "1 page with no text layer in a.pdf, from page 2" in said("a.pdf", pdf(good, "0 0 9 9 re f", ""))
    monkeypatch.setattr(reader, "_read_page", None)
    for module in (reader, faults):
        monkeypatch.setattr(module, "MAX_UNPACKED_BYTES", 10**6)
    bomb = pdf("STREAM").replace(b"STREAM", zlib.compress(bytes(2 * 10**6)))
    assert fault("a.pdf", bomb).reason == faults.TOO_LARGE
    assert "10,001 pages" in fault("a.pdf", pdf(*[""] * (faults.MAX_PAGES + 1))).detail


def test_real_files():
    def real(name):
        return public_data(f"documents/{name}.pdf").read_bytes()

    text = prose("a.pdf", real("word-processors"))
    assert (
        "Word Processor\n\nThe concept of the word processor predates modern computers and has evolved"
        in text
    )
    assert "text storage.\n• Wang Laboratories" in text and "for self-publishing, blogging" in text
    paper = prose("a.pdf", real("paper-page"))
    assert "reasons confirming its general" in paper and paper.endswith("for a detailed discussion.")
    assert fault("a.pdf", real("scan-without-text")).reason == faults.SCAN
