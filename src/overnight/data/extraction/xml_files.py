"""XML that is not a web page. What is prose in it depends on its schema, so it is named and not read."""

import re

from overnight.data.extraction.faults import Reason, Unreadable
from overnight.data.formats.kinds import PAGES, suffix_of
from overnight.data.formats.opened import Opened

_START_BYTES = 1 << 14
_ROOT = re.compile(
    r"\s*(?:<\?[^>]*>\s*|<!--.*?-->\s*|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>\s*)*+<(?:[\w.-]+:)?([\w.-]+)",
    re.S | re.I,
)
_PANDOC = "Convert it to text first, with `pandoc --from {} --to plain`."
_TO_RECORDS = "Convert it to text, JSON Lines or CSV first."
_TO_WORD = "Convert it to DOCX first, for example with `soffice --convert-to docx`."
# By the root element: what the file is, and the remedy.
_KNOWN = {
    "mediawiki": ("a MediaWiki dump", "Convert it to JSON Lines first, with `wikiextractor --json`."),
    "rss": ("an RSS feed or a WordPress export", _TO_RECORDS),
    "feed": ("an Atom feed", _TO_RECORDS),
    "tei": ("a TEI text", _TO_RECORDS),
    "posts": ("a dump of posts", _TO_RECORDS),
    "smses": ("a backup of text messages", _TO_RECORDS),
    "tmx": ("a translation memory", _TO_RECORDS),
    "en-export": ("an Evernote export", "Export the notes as HTML."),
    "fictionbook": ("a FictionBook", _PANDOC.format("fb2")),
    "book": ("a book, perhaps in DocBook", _PANDOC.format("docbook")),
    "article": ("an article, perhaps in JATS", _PANDOC.format("jats")),
    "worddocument": ("a Word 2003 document", _TO_WORD),
}


def refuse_xml(file: Opened) -> None:
    """Refuse a file that is no web page, by its start alone: a dump may be far over the limit on size."""
    if suffix_of(file.name) in PAGES:
        return
    # The names in its markup are ASCII, in UTF-8 and UTF-16 alike.
    start = file.decompressed().read(_START_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    root = found[1] if (found := _ROOT.match(start)) else ""
    if root.lower() != "html" and "<!doctype html" not in start[:512].lower():
        what, remedy = _KNOWN.get(root.lower(), (f"its root is <{root}>" if root else "", _TO_RECORDS))
        advice = f"{remedy} To train on the markup, add --set data.keep_markup=true"
        raise Unreadable(Reason("of XML, which is not read as prose", advice), what)
