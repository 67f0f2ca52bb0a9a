"""All the text that a document holds is read or counted, and one that loses most of it is not read."""

import random
import re

import pytest
from document_support import archive, column, docx, epub, extracted, fault, paragraph, pdf, prose, said

from overnight.data.extraction import faults
from overnight.data.formats.notes import OUTSIDE_SPINE

HTML = [
    *(f"<{tag}>@</{tag}>" for tag in "p div h2 blockquote pre button noscript textarea object label".split()),  # noqa: SIM905
    *(f"<{tag}><p>@</p></{tag}>" for tag in ("nav", "aside", "footer", "form", "article", "main", "header")),
    *(f'<div class="{name}">@</div>' for name in ("menu", "comments", "cookie", "shareholders", "accordion")),
    '<h3><button>@?</button></h3><div hidden=""><p>@.</p></div>',
    '<div style="display: none">@</div>',
    "<details><summary>@</summary>@</details>",
    '<ul><li><a href="/a">@</a></li><li>@</li></ul>',
    "<table><caption>@</caption><tr>@<td>@</td>@<td>@</td></tr></table>",
    "<select><option>@</option></select>",
    "<svg><text>@</text></svg>",
    "<p><ruby>@<rt>@</rt></ruby></p>",
    "<p><![CDATA[@]]></p>",
    "<p>@<sup>@</sup></p>",
    "</body></html>@",
]
RUN = "<w:r><w:t>@</w:t></w:r>"
WORD = [
    f"<w:p>{RUN}</w:p>",
    "<w:p><w:r><w:rPr><w:vanish/></w:rPr><w:t>@</w:t></w:r></w:p>",
    "<w:p><w:del><w:r><w:delText>@</w:delText></w:r></w:del></w:p>",
    f"<w:tbl><w:tr><w:tc><w:p>{RUN}</w:p></w:tc><w:tc><w:p>{RUN}</w:p></w:tc></w:tr></w:tbl>",
    f"<w:sdt><w:sdtContent><w:p><w:hyperlink>{RUN}</w:hyperlink></w:p></w:sdtContent></w:sdt>",
    f"<w:p><w:r><w:txbxContent><w:p>{RUN}</w:p></w:txbxContent></w:r></w:p>",
    f"<w:p><w:r><w:ruby><w:rt>{RUN}</w:rt><w:rubyBase>{RUN}</w:rubyBase></w:ruby></w:r></w:p>",
]
TIMES = "00:01.000 --> 00:02.000\n"
CUES = [f"{TIMES}{cue}\n\n" for cue in ("@", "<v Ann>@</v>", "{@}", "<@>", "<i>@</i>\n\n@")] + ["NOTE @\n\n"]


def page(some):
    return f"<html><head><title>{some(['@'], 1)}</title></head><body>{some(HTML, 8)}</body></html>"


def book(some):
    body = [each for each in HTML if "<nav" not in each]  # A book's contents are counted in lines.
    return epub({f"{name}.xhtml": some(body, 4) for name in "abc"}, ["a.xhtml", "b.xhtml"])


def word(some):
    return docx(some(WORD, 6), **{part: some(WORD[:1], 1) for part in ("footnotes", "header", "comments")})


def subtitles(some):
    return f"WEBVTT\n\n{some(CUES[:1], 1)}{some(CUES, 6)}"


@pytest.mark.parametrize(
    ("name", "make"), [("a.html", page), ("a.epub", book), ("a.docx", word), ("a.vtt", subtitles)]
)
def test_every_word_is_read_or_counted(name, make):
    read = 0
    for seed in range(100):
        chance, words = random.Random(seed), []

        def passage(_, chance=chance, words=words):
            fresh = [f"w{len(words) + at}x" for at in range(chance.choice([1, 4, 30, 90]))]
            words += fresh
            return " ".join(fresh)

        def some(parts, most, chance=chance, passage=passage):
            return re.sub("@", passage, "".join(chance.choices(parts, k=chance.randint(1, most))))

        entry, texts = extracted(name, make(some))
        if entry.fault:
            assert entry.fault.reason in (faults.UNREACHED, faults.ONLY_MARKUP, faults.EMPTY), seed
            continue
        read += 1
        missing = sum(map(len, set(words) - set(re.findall(r"w\d+x", texts[0]))))
        counted = sum(count for note, (count, _) in entry.findings.items() if "character" in note.template)
        assert missing <= counted <= missing + 8, seed  # The rest is the punctuation of the parts.
        assert entry.findings.get(OUTSIDE_SPINE, (0, ""))[0] <= max(250, len(texts[0])), seed
    assert read > 50


SENTENCE = "The ferry leaves at dawn, and is back on the quay by noon."


@pytest.mark.parametrize(
    "wrapper",
    [
        *(
            f"<{tag}>{{}}</{tag}>"
            for tag in ("noscript", "aside", "form", "object", "template shadowrootmode=open")
        ),
        *(
            f'<div class="{name}">{{}}</div>'
            for name in ("commentary", "menu", "shareholders", "has-sidebar")
        ),
        "<div hidden>{}</div>",
        "</body></html>{}",
    ],
)
def test_a_page_gives_most_of_its_prose_wherever_that_stands(wrapper):
    lines = [f"{number}. {SENTENCE}" for number in range(20)]
    body = wrapper.format("".join(f"<div>{line}</div>" for line in lines))
    text = prose("a.html", f'<nav><a href="/">HOME</a></nav><main><h1>Times</h1></main>{body}')
    assert text.split("\n\n") == ["Times", *lines]


def test_readers_comments_may_outweigh_a_post():
    comments = "".join(
        f'<div class="comment"><p>REMARK {n}: {SENTENCE[::-1] * 2}</p></div>' for n in range(20)
    )
    post = f"<article><h1>Times</h1><p>{SENTENCE * 9}</p></article>"
    assert "REMARK" not in prose("a.html", f'{post}<div id="comments">{comments}</div>')


def test_a_file_that_loses_most_of_its_text_is_not_read():
    hidden = f"<w:p><w:r><w:rPr><w:vanish/></w:rPr><w:t>{SENTENCE * 9}</w:t></w:r></w:p>"
    embedded = docx(paragraph("Report") + "<w:altChunk/>", aFChunk=SENTENCE * 9)
    unlisted = epub({"a.xhtml": "<p>Title</p>", "b.xhtml": f"<p>{SENTENCE * 9}</p>"}, ["a.xhtml"])
    for name, content in [
        ("a.docx", docx(paragraph("Report") + hidden)),
        ("a.docx", embedded),
        ("a.epub", unlisted),
    ]:
        assert fault(name, content).reason == faults.UNREACHED
    scan = "72 72 400 600 re f"
    assert fault("a.pdf", pdf(column("A typed cover."), scan, scan, scan)).detail == "3 of 4 pages"
    assert fault("a.html", f"<p>Title</p><p>{chr(0xE123) * 300}</p>").reason == faults.UNMAPPED
    mails = (
        b"From a Mon May  3 10:00:00 2021\nTo: a\n\n%s\n\n" % each for each in (b"Tea", b"\xe9", b"\xe8")
    )
    assert fault("a.mbox", b"".join(mails)).detail == "2 of 3 messages: not UTF-8"


def test_a_book_may_lack_a_page_and_not_most_of_its_chapters():
    def book(*missing):
        names = [*missing, "one.xhtml"]
        items = "".join(f'<item id="{name}" href="{name}"/>' for name in names)
        order = "".join(f'<itemref idref="{name}"/>' for name in names)
        package = f"<package><manifest>{items}</manifest><spine>{order}</spine></package>"
        container = '<c><rootfile full-path="p"/></c>'
        return archive({"META-INF/container.xml": container, "p": package, "one.xhtml": "<p>Words.</p>"})

    assert prose("a.epub", lacking := book("cover.xhtml", "titlepage.xhtml")) == "Words."
    assert "2 pages of a.epub, such as cover.xhtml" in said("a.epub", lacking)
    assert "most of its chapters" in fault("a.epub", book("two.xhtml", "three.xhtml")).detail


def test_deep_nesting_is_named():
    tables = "<w:tbl><w:tr><w:tc>" * 200 + paragraph("Deep.") + "</w:tc></w:tr></w:tbl>" * 200
    assert fault("a.docx", docx(tables)).reason == faults.NESTED
    assert fault("a.html", "<div>" * 5000 + "Deep.").reason == faults.NESTED
