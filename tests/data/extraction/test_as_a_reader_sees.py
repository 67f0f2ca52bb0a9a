"""Text that opens at a click, formulas, speakers, and PDFs in other scripts and turns."""

import pytest
from document_support import docx, epub, pdf, prose, said

INTRO = (
    "The library on Mill Road lends books, maps and tools to everyone who lives or works in the town. " * 9
)


@pytest.mark.parametrize("intro", ["", INTRO * 4])
@pytest.mark.parametrize(
    "item",
    [
        "<h3><button>{q}</button></h3><div hidden><p>{a}</p></div>",
        '<div><button class="accordion">{q}</button><div style="display:none">{a}</div></div>',
        '<div><div><button aria-controls="a{n}">{q}</button></div></div><section id="a{n}" hidden>{a}</section>',
        "<dl><dt><button>{q}</button></dt><dd hidden>{a}</dd></dl>",
        "<h3>{q}</h3><p hidden>{a}</p>",
        "<details><summary>{q}</summary><p>{a}</p></details>",
        '<div class="item"><h4>{q}</h4><div class="collapse" aria-hidden="true" hidden>{a}</div></div>',
    ],
)
def test_questions_and_the_answers_that_they_open_are_read(item, intro):
    pairs = [(f"When does desk {n} open?", f"At {n} sharp.") for n in range(20)]
    items = "".join(item.format(q=q, a=a, n=n) for n, (q, a) in enumerate(pairs))
    noise = "<p hidden>UNSEEN</p><button>SHARE</button>"
    page = f'<nav><a href="/">HOME</a></nav><main><h1>Help</h1><p>{intro}</p>{noise}<hr><div>{items}</div></main>'
    expected = ["Help", *([intro.strip()] if intro else []), *(text for pair in pairs for text in pair)]
    assert prose("a.html", page).split("\n\n") == expected
    assert "11 characters of hidden text" in said("a.html", page)


def test_hidden_texts_below_several_headings_are_read():
    assert prose("a.html", "<h3>Hours</h3><p hidden>Nine.</p>" * 2) == "Hours\n\nNine.\n\nHours\n\nNine."
    assert prose("a.html", "<h3>Hours</h3><p hidden>UNSEEN</p>") == "Hours"


def test_text_after_the_end_of_a_page_and_a_button_in_a_sentence():
    page = "<html><body><p>Press <button>OK</button> now.</p></body></html><p>After.</p><html><p>Again.</p>"
    assert prose("a.html", page) == "Press OK now.\n\nAfter.\n\nAgain."


HALF = "<mfrac><mn>1</mn><mn>2</mn></mfrac>"
SQUARE = "<math><semantics><msup><mi>x</mi><mn>2</mn></msup><annotation>TEX</annotation></semantics></math>"


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("10<sup>6</sup> litres", "10^6 litres"),
        ("10<sup>−<i>n</i></sup>, 2<sup>n+1</sup>, e<sup>x<sup>2</sup></sup>", "10^−n, 2^(n+1), e^(x^2)"),
        ("H<sub>2</sub>O, 101<sub>2</sub>, log<sub>2</sub>8, a<sub>i</sub>", "H2O, 101_2, log_2 8, a_i"),
        ("1<sup>3</sup>⁄<sub>4</sub> cups", "1 3/4 cups"),
        ("the 21<sup>st</sup>, XIX<sup>e</sup>, Acme<sup>®</sup>", "the 21st, XIXe, Acme®"),
        ('in 1984<sup><a href="#n1">1</a></sup>.', "in 1984."),
        ('10<span style="vertical-align: super">6</span>', "10^6"),
        ('<style>.c1{vertical-align:super}</style>10<span class="c1">6</span>', "10^6"),
        (f"2<math>{HALF}</math> hours", "2 1/2 hours"),
        (f"<math>{HALF}<mi>m</mi><msup><mi>v</mi><mn>2</mn></msup></math>", "(1/2)mv^2"),
        (
            "<m:math><m:mfrac><m:mrow><m:mi>a</m:mi><m:mo>+</m:mo><m:mi>b</m:mi></m:mrow><m:msqrt><m:mn>2</m:mn></m:msqrt></m:mfrac></m:math>",
            "(a+b)/(√(2))",
        ),
        (f'<span class="katex-mathml">{SQUARE}</span><span class="katex-html">x2</span> grows', "x^2 grows"),
        (
            f'<span class="mwe-math-mathml" style="display:none">{SQUARE}</span><img class="mwe-math-x" alt="TEX"/>',
            "x^2",
        ),
        ('<span class="MathJax">x2</span><script type="math/tex">x^2</script>', "x^2"),
    ],
)
def test_formulas_in_pages_and_books(markup, expected):
    assert prose("a.html", f"<p>{markup}</p>") == expected
    assert prose("a.epub", epub({"a.xhtml": f"<p>{markup}</p>"})) == expected


def test_a_book_raises_text_by_its_style_sheet():
    chapters = {"a.xhtml": '<p>10<span class="up">6</span></p>', "a.css": ""}
    book = epub(chapters, ["a.xhtml"], {"book/a.css": "p { margin: 0 }\nspan.up { vertical-align: super }"})
    assert prose("a.epub", book) == "10^6"


def run(text, setting=""):
    return f"<w:r><w:rPr>{setting}</w:rPr><w:t>{text}</w:t></w:r>"


def equation(name, settings="", **parts):
    inside = "".join(f"<m:{part}><m:r><m:t>{text}</m:t></m:r></m:{part}>" for part, text in parts.items())
    space = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
    return f"<m:oMath {space}><m:{name}><m:{name}Pr>{settings}</m:{name}Pr>{inside}</m:{name}></m:oMath>"


UP = '<w:vertAlign w:val="superscript"/>'


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (equation("f", num="3", den="4"), "3/4"),
        (run("1") + equation("f", num="1", den="n+1"), "1 1/(n+1)"),
        (run("10") + run("-", UP) + run("1", UP) + run("2", UP), "10^-12"),
        (run("10") + run("6", '<w:rStyle w:val="Up"/>'), "10^6"),
        (
            run("CO") + run("2", UP.replace("super", "sub")) + run(" on the 3") + run("rd", UP),
            "CO2 on the 3rd",
        ),
        (equation("sSubSup", e="x", sub="i", sup="2"), "x_i^2"),
        (equation("rad", deg="3", e="27"), "(27)^(1/3)"),
        (equation("nary", '<m:chr m:val="∑"/>', sub="i=1", sup="n", e="i"), "∑_(i=1)^n i"),
        (equation("d", e="a+b"), "(a+b)"),
        (run("5 ") + '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>' + run("m"), "5 μm"),
    ],
)
def test_formulas_in_word(runs, expected):
    styles = f'<w:style w:styleId="Up"><w:rPr>{UP}</w:rPr></w:style>'
    assert prose("a.docx", docx(f"<w:p>{runs}</w:p>", styles=styles)) == expected


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (["<v Rosa>We should</v>", "<v.loud Omar B>never.</v>"], "Rosa: We should\nOmar B: never."),
        (["<v Rosa>We</v>", "<v Rosa>should</v> <v Omar>never.</v>"], "Rosa: We should\nOmar: never."),
        (["Роза: Надо бы", "Омар: Никогда."], "Роза: Надо бы\nОмар: Никогда."),
        (
            ["[SPEAKER_00]: We should", "[SPEAKER_01]: never."],
            "[SPEAKER_00]: We should\n[SPEAKER_01]: never.",
        ),
    ],
)
def test_each_speaker_begins_a_line(cues, expected):
    timed = (f"00:00:0{at}.000 --> 00:00:0{at + 1}.000\n{cue}\n\n" for at, cue in enumerate(cues))
    assert prose("a.vtt", "WEBVTT\n\n" + "".join(timed)) == expected


def test_substation_names_part_the_speakers():
    events = (
        f"Dialogue: 0,0:00:0{at}.00,0:00:0{at + 1}.00,Default,{cue}\n"
        for at, cue in enumerate(["A,0,0,0,,We should", "B,0,0,0,,never."])
    )
    assert prose("a.ass", "[Script Info]\n[V4+ Styles]\n[Events]\n" + "".join(events)) == "We should\nnever."


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("turn", ["1 0 0 1 0 0", "0 1 -1 0 792 0", "-1 0 0 -1 612 792", "0 -1 1 0 -200 792"])
def test_a_page_is_read_however_it_and_its_text_are_turned(turn, rotation):
    lines = [
        "The ferry left at dawn, and nobody on the quay could say",
        "when it would be back with us, or where it went to, and",
        "why it had gone.",
    ]
    drawn = "".join(f"BT /Times 11 Tf 72 {700 - 13 * at} Td ({line}) Tj ET " for at, line in enumerate(lines))
    document = pdf(f"{turn} cm {drawn}", attributes=f"/Rotate {rotation}")
    assert prose("a.pdf", document) == " ".join(lines)


def test_a_power_in_a_pdf():
    drawn = "BT /Times 12 Tf 72 700 Td (In 1984 it held 10) Tj /Times 8 Tf 5 Ts (12) Tj"
    drawn += " /Times 12 Tf 0 Ts ( litres.) Tj ET"
    assert prose("a.pdf", pdf(drawn)) == "In 1984 it held 10^12 litres."


def set_in_glyphs(*lines):
    """Draw each line's glyphs from left to right. A glyph is the text that its font maps it to."""
    glyphs = dict.fromkeys(glyph for line in lines for glyph in line if glyph != " ")
    codes = {" ": 32} | {glyph: 33 + at for at, glyph in enumerate(glyphs)}
    pairs = "".join(f"<{code:02x}> <{glyph.encode('utf-16-be').hex()}> " for glyph, code in codes.items())
    drawn = "".join(f"<{bytes(map(codes.get, line)).hex()}> Tj T* " for line in lines)
    to_unicode = "begincmap 1 begincodespacerange <00> <FF> endcodespacerange"
    to_unicode += f" {len(codes)} beginbfchar {pairs}endbfchar endcmap"
    return pdf(f"BT /Mapped 11 Tf 13 TL 60 720 Td {drawn}ET", to_unicode=to_unicode)


@pytest.mark.parametrize(
    ("glyphs", "expected"),
    [
        (["ك", "لا", "م", " ", "ا", "ل", "ن", "ا", "س"], "كلام الناس"),
        (["ك", "\ufefb", "م", " ", "ا", "ل", "ن", "ا", "س"], "كلام الناس"),
        (["ا", "لأ", "م", " ", "في", " ", "ا", "لم", "د", "ن"], "الأم في المدن"),
    ],
)
def test_arabic_ligatures(glyphs, expected):
    assert prose("a.pdf", set_in_glyphs(glyphs[::-1])) == expected


@pytest.mark.parametrize("space", [" ", ""])
def test_korean_words_that_a_line_splits(space):
    lines = [
        "오늘 오후에는 친구와 함께 동네 도서",
        f"관에 가서 오래된 책을 천천히 읽고{space}",
        "저녁에는 도서관 앞에서 따뜻한 국수",
        "를 먹었다.",
    ]
    expected = "오늘 오후에는 친구와 함께 동네 도서관에 가서 오래된 책을 천천히 읽고"
    expected += " 저녁에는 도서관 앞에서 따뜻한 국수를 먹었다."
    assert prose("a.pdf", set_in_glyphs(*lines)) == expected


def test_korean_that_is_set_with_whole_words_keeps_its_spaces():
    lines = ["오늘 오후에는 우리 친구와 함께 동네", "도서관에 가서 오래된 책을 아주 천천히", "읽었다."]
    assert prose("a.pdf", set_in_glyphs(*lines)) == " ".join(lines)
