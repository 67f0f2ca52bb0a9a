"""Small documents of each format, and their prose as the readers give it in this process."""

import io
import zipfile
from html import escape

from overnight.data.extraction.store import Job
from overnight.data.extraction.worker import extract
from overnight.data.formats import notes
from overnight.data.formats.kinds import EXTRACTORS, extractor_of

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def extracted(name, content, encoding="utf-8"):
    raw = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return extract(Job(name, name, EXTRACTORS[extractor_of(name)].reader, encoding, None, "", ""), raw)


def prose(name, content, encoding="utf-8"):
    entry, texts = extracted(name, content, encoding)
    assert entry.fault is None
    return texts[0] if len(texts) == 1 else texts


def fault(name, content):
    return extracted(name, content)[0].fault


def said(name, content):
    return " ".join(message for message, _ in notes.messages({name: extracted(name, content)[0].findings}))


def column(text, x=72, y=720, size=11, font="Times"):
    """Place the lines of a text one below the other. A leading space is an indent of half the size."""
    lines = enumerate(text.split("\n"))
    unit = size * (0.6 if font == "Courier" else 0.5)
    return [
        (x + unit * (len(line) - len(line.lstrip())), y - 1.2 * size * number, size, font, line.strip())
        for number, line in lines
        if line.strip()
    ]


def pdf(*pages, trailer="", attributes="", to_unicode=""):
    """Each page is a list of lines from `column`, or else its content stream. The font Mapped has `to_unicode`."""
    fonts = "".join(
        f"/{name} <</Type/Font /Subtype/Type1 /BaseFont/{base} /Encoding/WinAnsiEncoding>>"
        for name, base in {"Times": "Times-Roman", "Courier": "Courier"}.items()
    )
    if to_unicode:
        entries = f"/FirstChar 32 /LastChar 126 /Widths [{'900 ' * 95}] /ToUnicode {3 + 2 * len(pages)} 0 R"
        fonts += f"/Mapped <</Type/Font /Subtype/Type1 /BaseFont/Helvetica {entries}>>"
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(pages)))
    shared = f"{attributes} /MediaBox [0 0 612 792] /Resources <</Font <<{fonts}>>>>"
    objects = [
        "<</Type/Catalog /Pages 2 0 R>>",
        f"<</Type/Pages /Count {len(pages)} /Kids [{kids}] {shared}>>",
    ]
    for page in pages:
        if not isinstance(page, str):
            page = "\n".join(
                f"BT /{font} {size} Tf {x} {y:.2f} Td <{text.encode('cp1252').hex()}> Tj ET"
                for x, y, size, font, text in page
            )
        objects.append(f"<</Type/Page /Parent 2 0 R /Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(page)}>>\nstream\n{page}\nendstream")
    objects += [f"<</Length {len(to_unicode)}>>\nstream\n{to_unicode}\nendstream"] * bool(to_unicode)
    file, table = io.StringIO(), f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    file.write("%PDF-1.4\n")
    for number, body in enumerate(objects, 1):
        table += f"{file.tell():010} 00000 n \n"
        file.write(f"{number} 0 obj\n{body}\nendobj\n")
    end = f"trailer\n<</Size {len(objects) + 1} /Root 1 0 R {trailer}>>\nstartxref\n{file.tell()}\n%%EOF\n"
    return (file.getvalue() + table + end).encode()


SCAN = pdf("72 72 400 600 re f")
LOCKED_PDF = pdf(
    column("Secret."),
    trailer=f"/ID [<00> <00>] /Encrypt <</Filter/Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}>>>",
)


def archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


def paragraph(text, settings=""):
    return f'<w:p><w:pPr>{settings}</w:pPr><w:r><w:t xml:space="preserve">{escape(text)}</w:t></w:r></w:p>'


def docx(body, prologue="", **parts):
    links = "".join(f'<Relationship Type="x/{name}" Target="{name}.xml"/>' for name in parts)
    return archive(
        {
            "word/document.xml": f"{prologue}<w:document {WORD}><w:body>{body}</w:body></w:document>",
            "word/_rels/document.xml.rels": f"<Relationships>{links}</Relationships>",
            **{f"word/{name}.xml": f"<w:{name} {WORD}>{part}</w:{name}>" for name, part in parts.items()},
        }
    )


def epub(chapters, spine=None, others=None):
    """`chapters` has each file's body by its name, which the package spells as an address."""
    items = "".join(f'<item id="{name}" href="{name.replace(" ", "%20")}"/>' for name in chapters)
    order = "".join(f'<itemref idref="{name}"/>' for name in spine or chapters)
    page = '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><head><title/></head><body>{}</body></html>'
    return archive(
        {
            "META-INF/container.xml": '<container><rootfile full-path="book/content.opf"/></container>',
            "book/content.opf": f"<package><manifest>{items}</manifest><spine>{order}</spine></package>",
            **{f"book/{name}": page.format(body) for name, body in chapters.items()},
            **(others or {}),
        }
    )
