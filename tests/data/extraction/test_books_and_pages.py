"""Word files, e-books, web pages and notebooks."""

import gzip
import json
import struct

import pytest
from document_support import archive, docx, epub, fault, paragraph, prose, said
from support import public_data

from overnight.data.extraction import faults

LONG = (
    "The ferry left at dawn, and nobody on the quay could say when, or whether, it would be back again. " * 2
)
LONG = LONG.strip()
STANZA = ["The lamp is low,", "the window white with frost,", "and all the roads are gone."]
CODE = "def f(x):\n    if x < 1:\n\n        return 1"


def test_word_is_read_with_its_changes_accepted():
    body = """<w:p><w:r><w:t>It was </w:t></w:r><w:del><w:r><w:delText>dull</w:delText></w:r></w:del>
      <w:ins><w:r><w:t>a fi</w:t></w:r></w:ins><w:r><w:softHyphen/><w:t>ne day</w:t></w:r>
      <w:moveFrom><w:r><w:t>MOVED</w:t></w:r></w:moveFrom><w:r><w:rPr><w:vanish/></w:rPr><w:t>HIDDEN</w:t></w:r>
      <w:r><w:instrText>HYPERLINK</w:instrText></w:r><w:hyperlink><w:r><w:t>.</w:t></w:r></w:hyperlink></w:p>"""
    body += paragraph("Two were ", "<w:rPr><w:del/></w:rPr>") + paragraph("made one.")
    body += paragraph("The day\t3", '<w:pStyle w:val="Verzeichnis1"/>')
    box = f"<w:txbxContent>{paragraph('In a box.')}</w:txbxContent>"
    body += f"<w:p><w:r><w:Choice>{box}</w:Choice><w:Fallback>{box}</w:Fallback></w:r></w:p>"
    styles = '<w:style w:styleId="Verzeichnis1"><w:name w:val="toc 1"/></w:style>'
    file = docx(
        body,
        styles=styles,
        footnotes=paragraph("A note."),
        header=paragraph("HEAD"),
        comments=paragraph("HM"),
    )
    assert prose("a.docx", file) == "It was a fine day.\n\nTwo were made one.\n\nIn a box.\n\nA note."


def test_word_keeps_the_lines_of_verse_code_lists_and_tables():
    stanza = "".join(map(paragraph, STANZA))
    code = "".join(paragraph(line, '<w:pStyle w:val="SourceCode"/>') for line in CODE.split("\n"))
    items = "".join(paragraph(text, '<w:numPr><w:numId w:val="1"/></w:numPr>') for text in ("Eggs", "Salt"))
    row = f"<w:tr><w:tc>{paragraph('Name')}</w:tc><w:tc>{paragraph('Age')}</w:tc></w:tr>"
    broken = paragraph(LONG[:-7]) + paragraph("") + paragraph("again today.")
    talk = "".join(map(paragraph, ['"Who?"', '"Me."', '"Oh."']))
    file = docx(f"{stanza}<w:p/>{stanza}{code}{items}<w:tbl>{row}{row}</w:tbl>{broken}{talk}")
    assert prose("a.docx", file).split("\n\n") == [
        *["\n".join(STANZA)] * 2,
        *CODE.split("\n\n"),
        *("- Eggs\n- Salt", "Name | Age\nName | Age", f"{LONG[:-1]} today.", '"Who?"', '"Me."', '"Oh."'),
    ]


def test_a_book_follows_its_spine():
    lines = "".join(f'<span class="line">{line}</span>' for line in STANZA)
    chapters = {
        "a.xhtml": '<p>Last<a epub:type="noteref">1</a>&nbsp;of <span epub:type="pagebreak">9</span>all.</p>',
        "nav.xhtml": '<nav epub:type="toc"><a href="a.xhtml">CONTENTS</a></nav>',
        "z z.xhtml": f'<h1>First<a id="x"/></h1><p>It was\n  <i>late</i>.</p><div>{lines}</div><pre>{CODE}</pre>',
        "unused.xhtml": "<p>UNUSED</p>",
    }
    chapters["z z.xhtml"] = chapters["z z.xhtml"].replace("x < 1", "x &lt; 1")
    book = epub(chapters, ["nav.xhtml", "z z.xhtml", "a.xhtml", "a.xhtml"])
    assert prose("a.epub", book) == "\n\n".join(
        ["First", "It was late.", "\n".join(STANZA), CODE, "Last of all."]
    )


def test_locked_damaged_and_oversized_archives():
    def encrypted(member):
        listing = f'<encryption><CipherReference URI="book/{member}"/></encryption>'
        return epub({"a.xhtml": "<p>Words.</p>"}, others={"META-INF/encryption.xml": listing})

    assert prose("a.epub", encrypted("font.otf")) == "Words."
    assert fault("a.epub", encrypted("a.xhtml")).reason == faults.LOCKED
    ole = b"\xd0\xcf\x11\xe0" + bytes(600) + "EncryptedPackage".encode("utf-16-le")
    assert fault("a.docx", ole).reason == faults.LOCKED
    good = docx(paragraph("Words."))
    assert prose("a.docx.gz", gzip.compress(good)) == "Words."
    for name in ("a.docx", "a.epub"):
        for damaged in (b"", good[:100], archive({"other": ""})):
            assert fault(name, damaged).reason == faults.DAMAGED
    # The size that the archive's directory states for its first member.
    at = good.index(b"PK\x01\x02") + 24
    for size, reason in ((faults.MAX_UNPACKED_BYTES + 1, faults.TOO_LARGE), (10, faults.DAMAGED)):
        assert fault("a.docx", good[:at] + struct.pack("<I", size) + good[at + 4 :]).reason == reason


def test_nothing_in_a_document_opens_another_file(tmp_path):
    (secret := tmp_path / "secret.xhtml").write_text("SECRET")
    entity = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    word = docx("<w:p><w:r><w:t>Words.&e;</w:t></w:r></w:p>", prologue=entity)
    assert prose("a.docx", word) == "Words."
    assert "SECRET" not in prose("a.xhtml", f'{entity}<html><p>&e;</p><iframe src="{secret}"/></html>')
    item = f'<item id="a" href="{secret}"/>'
    package = f'<package><manifest>{item}</manifest><spine><itemref idref="a"/></spine></package>'
    book = archive({"META-INF/container.xml": '<c><rootfile full-path="p"/></c>', "p": package})
    assert fault("a.epub", book).reason == faults.DAMAGED


def page(article):
    return f"""<!doctype html><html><head><title>TITLE</title><style>p {{}}</style><script>let x</script></head>
    <body><header><a href="/">HOME</a></header><nav><a href="/a">ABOUT</a></nav>
    <div class="cookie-banner">We use COOKIES.</div><article>{article}</article>
    <div class="sidebar"><a href="/b">OTHER POSTS</a></div><footer>COPYRIGHT</footer></body></html>"""


def test_a_page_gives_its_main_text():
    code = CODE.replace("<", "&lt;").replace("def", "<span>def</span>")
    article = f"""<h1>The ferry</h1><p>{LONG}</p><p>Call <code>f(1)</code> on
      <time>Monday</time> &amp; <a href="/x">wait</a>.</p><p>{"<br>".join(STANZA)}</p><pre><code>{code}</code></pre>
      <ol><li>Eggs, fresh</li><li>Salt, coarse</li></ol><blockquote><p>{LONG[::-1]}</p></blockquote>"""
    expected = ["The ferry", LONG, "Call f(1) on Monday & wait.", "\n".join(STANZA), CODE]
    expected += ["1. Eggs, fresh\n2. Salt, coarse", LONG[::-1]]
    assert prose("a.html", page(article)) == prose("a.htm", f"<body>{article}") == "\n\n".join(expected)
    assert "Took the main text of a.html" in said("a.html", page(article))


def test_definitions_and_items_with_links_are_main_text_and_a_gallery_is_not():
    article = f"""<p>{LONG}</p><dl><dt>Fare</dt><dd>The fare is <code>two</code> or <code>three</code> pence.
      <p>{LONG[::-1]}</p></dd></dl><ul><li><a href="/a">The ferry's own timetable</a> has it.</li></ul>
      <div class="slideshow"><figure><figcaption>Photo 1 of 9</figcaption></figure></div><p>{LONG.upper()}</p>"""
    expected = [LONG, "Fare", "The fare is two or three pence.", LONG[::-1]]
    expected += ["- The ferry's own timetable has it.", LONG.upper()]
    assert prose("a.html", page(article)) == "\n\n".join(expected)


def test_a_page_of_several_posts_gives_them_all():
    posts = [f"Post {number}. {LONG * 3}" for number in range(4)]
    assert prose(
        "a.html", page("</article><article>".join(f"<p>{post}</p>" for post in posts))
    ) == "\n\n".join(posts)


def test_a_short_page_and_an_empty_one():
    assert prose("a.html", page("<p>One line.</p><p>And two.</p>")) == "One line.\n\nAnd two."
    assert prose("a.html.gz", gzip.compress(b"<p>Packed.</p>")) == "Packed."
    for empty in ("", '<div id="app"></div><script>start()</script>'):
        assert fault("a.html", empty).reason == faults.ONLY_MARKUP


@pytest.mark.parametrize(
    ("head", "text", "codec"),
    [
        ('<meta charset="ISO-8859-1">', "“Café”", "cp1252"),
        ("<meta http-equiv=Content-Type content='text/html; charset=Shift_JIS'>", "①日本語", "cp932"),
        ('<?xml version="1.0" encoding="koi8-r"?>', "Привет", "koi8-r"),
        ('<!-- <meta charset="koi8-r"> --><meta charset="utf-16">', "Café", "utf-8"),
        ('<meta charset="latin1">', "Café", "utf-8-sig"),
        ("", "Café", "utf-16"),
        ("", "Café", "utf-32"),
    ],
)
def test_a_page_is_decoded_as_it_declares(head, text, codec):
    assert prose("a.html", f"{head}<p>{text}</p>".encode(codec), encoding="cp437") == text


def test_no_charset_is_detected():
    content = "<p>Café</p>".encode("cp1252")
    assert fault("a.html", content).reason == faults.ENCODING
    assert prose("a.html", content, encoding="cp1252") == "Café"


def test_a_notebook_loses_its_outputs():
    cells = [
        {"cell_type": "raw", "source": "---\ntitle: T\n---"},
        {"cell_type": "markdown", "source": ["# Sums\n", "![x](data:image/png;base64,AAAA)Add."]},
        {"cell_type": "code", "source": CODE, "outputs": [{"text": "OUTPUT"}]},
        {"cell_type": "code", "source": [], "outputs": []},
    ]
    notebook = json.dumps({"cells": cells, "metadata": {"kernelspec": {"language": "python"}}})
    assert prose("a.ipynb", notebook) == f"# Sums\nAdd.\n\n```python\n{CODE}\n```"
    assert "1 cell output" in said("a.ipynb", notebook)
    assert fault("a.ipynb", notebook[:50]).reason == fault("a.ipynb", "[]").reason == faults.DAMAGED


def test_real_files():
    def real(name):
        return prose(name, public_data(f"documents/{name}").read_bytes())

    blog = real("autogen-blog.html")
    assert (
        blog.startswith("Does Model and Inference") and "Copyright" not in blog and "Recent posts" not in blog
    )
    assert real("jekyll-chapter-1.xhtml").startswith("Story of the Door\n\nMr. Utterson the lawyer was a man")
    book = real("winter-sports.epub")
    assert book.index("THE SUN-SEEKER\n\nThere is") < book.index("CHAPTER VII") and "Gutenberg" not in book
    assert "to claims that are filed, and take appropriate action" in real("trustee-handbook.docx")
    assert "```python\nBeliefState = set" in real("cheryl.ipynb")
