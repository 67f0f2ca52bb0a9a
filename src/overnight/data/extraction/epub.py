"""E-books, in the reading order of their spine."""

import re
from collections.abc import Iterator
from contextlib import suppress

from overnight.data.extraction import markup, tree
from overnight.data.extraction.archive import Archive, linked
from overnight.data.extraction.blocks import join_blocks
from overnight.data.extraction.decoding import declared_in_markup, decode
from overnight.data.extraction.faults import DAMAGED, LOCKED, UNREACHED, Unreadable, letters, require_most
from overnight.data.formats import notes
from overnight.data.formats.kinds import PAGES, suffix_of
from overnight.data.formats.opened import Opened

_ENCRYPTION = "META-INF/encryption.xml"
_CONTENTS = {"toc", "doc-toc", "landmarks", "page-list", "doc-pagelist"}
_FRONT = re.compile(r"cover|title|toc|nav|contents|copyright", re.I)
_LICENCE = "pg-boilerplate"  # Project Gutenberg's, which is the same in every book.


def read(file: Opened) -> Iterator[str]:
    archive = Archive(file)
    spine, others, sheets = _members(archive)
    chapters, missing = (
        [name for name in spine if (name in archive) == is_there] for is_there in (True, False)
    )
    archive.check_size(chapters + others + sheets)
    # Fonts alone are encrypted in many books that anyone can read.
    references = archive.xml(_ENCRYPTION).iterfind(".//{*}CipherReference") if _ENCRYPTION in archive else []
    if {linked("", each.get("URI", "")) for each in references}.intersection(chapters):
        raise Unreadable(LOCKED)
    classes = tree.script_classes_in(" ".join(archive.read(name).decode("latin-1") for name in sheets))
    texts = {name: _text(archive.read(name), file, classes) for name in chapters}
    lost = [name for name in missing if not _is_front(name)]
    if len(lost) > sum(bool(text) and not _is_front(name) for name, text in texts.items()):
        raise Unreadable(DAMAGED, f"it lacks most of its chapters, such as {lost[0]}")
    if missing:
        file.note(notes.MISSING_PAGES, missing[0], len(missing))
    unlisted = {}
    for name in others:
        with suppress(Unreadable):  # No reader of the book meets its fault.
            unlisted[name] = letters(_text(archive.read(name), file, classes))
    if outside := sum(unlisted.values()):
        file.note(notes.OUTSIDE_SPINE, max(unlisted, key=unlisted.__getitem__), outside)
    text = "\n\n".join(filter(None, texts.values()))
    require_most(text, outside, UNREACHED)
    yield text


def _text(content: bytes, file: Opened, script_classes: dict[str, str]) -> str:
    root = tree.parse(decode(content, declared_in_markup(content), "utf-8"), file, script_classes)
    contents = [
        element
        for element in root.iterdescendants()
        if element.tag == "nav" or _CONTENTS.intersection(tree.roles(element))
    ]
    file.note(
        notes.CONTENTS, count=sum(len(each.findall(".//a")) or 1 for each in contents if each.tag != "a")
    )
    if licence := root.find_class(_LICENCE):
        file.note(notes.LICENCE)
    tree.drop(contents + licence)
    return join_blocks(markup.to_blocks(root), file.as_markdown)


def _is_front(name: str) -> bool:
    return bool(_FRONT.search(name.rpartition("/")[2]))


def _members(archive: Archive) -> tuple[list[str], list[str], list[str]]:
    """Return the pages of the spine, which the archive may lack, and its other pages and its style sheets."""
    root_file = archive.xml("META-INF/container.xml").find(".//{*}rootfile")
    if root_file is None:
        raise Unreadable(DAMAGED, "it names no package")
    package = archive.xml(name := linked("", root_file.get("full-path", "")))
    items = package.findall("{*}manifest/{*}item")
    names = {item.get("id"): linked(name, item.get("href", "").partition("#")[0]) for item in items}
    kinds = {names[item.get("id")]: item.get("media-type", "") for item in items}
    order = (
        names.get(each.get("idref"), each.get("idref", ""))
        for each in package.iterfind("{*}spine/{*}itemref")
    )
    spine = dict.fromkeys(each for each in order if not re.match("image/(?!svg)", kinds.get(each, "")))
    rest = [each for each in kinds if each not in spine and each in archive]
    others = [each for each in rest if "html" in kinds[each] or suffix_of(each) in PAGES]
    return list(spine), others, [each for each in rest if suffix_of(each) == "css"]
