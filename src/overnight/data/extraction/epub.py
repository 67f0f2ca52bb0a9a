"""E-books, in the reading order of their spine."""

from collections.abc import Iterator

from overnight.data.extraction import markup
from overnight.data.extraction.archive import Archive, linked
from overnight.data.extraction.blocks import join_blocks
from overnight.data.extraction.decoding import declared_in_markup, decode
from overnight.data.extraction.faults import DAMAGED, LOCKED, Unreadable
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_ENCRYPTION = "META-INF/encryption.xml"
_CONTENTS = {"toc", "doc-toc", "landmarks", "page-list", "doc-pagelist"}
_LICENCE = "pg-boilerplate"  # Project Gutenberg's, which is the same in every book.


def read(file: Opened) -> Iterator[str]:
    archive = Archive(file)
    chapters = _spine(archive)
    archive.check_size(chapters)
    # Fonts alone are encrypted in many books that anyone can read.
    references = archive.xml(_ENCRYPTION).iterfind(".//{*}CipherReference") if _ENCRYPTION in archive else []
    if {linked("", each.get("URI", "")) for each in references}.intersection(chapters):
        raise Unreadable(LOCKED)
    texts = []
    for chapter in chapters:
        content = archive.read(chapter)
        root = markup.parse(decode(content, declared_in_markup(content), "utf-8"))
        contents = [
            element
            for element in root.iterdescendants()
            if element.tag == "nav" or _CONTENTS.intersection(markup.roles(element))
        ]
        if lines := sum(len(element.findall(".//a")) for element in contents if element.tag != "a"):
            file.note(notes.CONTENTS, count=lines)
        if licence := root.find_class(_LICENCE):
            file.note(notes.LICENCE)
        markup.drop(contents + licence)
        texts.append(join_blocks(markup.to_blocks(root)))
    yield "\n\n".join(filter(None, texts))


def _spine(archive: Archive) -> list[str]:
    root_file = archive.xml("META-INF/container.xml").find(".//{*}rootfile")
    if root_file is None:
        raise Unreadable(DAMAGED, "it names no package")
    package = archive.xml(name := linked("", root_file.get("full-path", "")))
    pages = {
        item.get("id"): linked(name, item.get("href", ""))
        for item in package.iterfind("{*}manifest/{*}item")
        if not item.get("media-type", "").startswith("image/")
    }
    order = (each.get("idref") for each in package.iterfind("{*}spine/{*}itemref"))
    return list(dict.fromkeys(pages[identifier] for identifier in order if identifier in pages))
