"""What a file is, going by its name."""

import re
from functools import lru_cache
from typing import NamedTuple

from overnight.errors import OvernightError


class Kind(NamedTuple):
    """A kind of file. To add one, write its reader and list it in `KINDS`."""

    reader: str
    """The reader is a function in this package from `Opened` to batches. It is imported when first needed."""
    suffixes: str
    is_table: bool = False
    """Each row is a document, and --text-field applies."""
    is_binary: bool = False
    """The file is not decoded as text, so --encoding does not apply."""


# Where a data set offers several kinds, the first of these is taken.
KINDS = {
    "parquet": Kind("columnar:read_parquet", "parquet pq", is_table=True, is_binary=True),
    "arrow": Kind("columnar:read_arrow", "arrow arrows feather", is_table=True, is_binary=True),
    "json": Kind("json_records:read_json", "json jsonl ndjson", is_table=True),
    "csv": Kind("delimited:read_delimited", "csv tsv tab", is_table=True),
    "plain": Kind("text:read_plain", "txt text raw tokens"),
    "source": Kind(
        "text:read_source",
        """
        md markdown mdx rmd qmd rst adoc asciidoc org tex bib wiki srt vtt eml log html htm xhtml xml
        css scss less yaml yml toml ini cfg conf proto graphql tf cmake mk gradle nix diff patch
        py pyi pyx c h cc cpp cxx hh hpp hxx cu cuh cs java kt kts scala groovy go rs swift m mm zig nim d
        js mjs cjs jsx ts tsx vue svelte dart rb php pl pm lua r jl sql sh bash zsh fish ps1 bat
        hs ml mli fs ex exs erl clj lisp el scm rkt elm lean v sv vhd f f90 pas asm s sol vb vim tcl
        """,
    ),
}
TABLES = tuple(name for name, kind in KINDS.items() if kind.is_table)
PAGES = ("html", "htm", "xhtml")
MARKDOWN = ("md", "markdown", "mdx", "rmd", "qmd")
_PROSE = (*MARKDOWN, "rst", "adoc", "asciidoc", "org", "tex", "wiki")
_BY_SUFFIX = {suffix: name for name, kind in KINDS.items() for suffix in kind.suffixes.split()}
_COMPRESSED = ("gz", "gzip", "bz2", "xz", "zst", "zstd")


class Extractor(NamedTuple):
    """A kind of file that the `documents` extra reads as prose. Without that, `KINDS` or nothing reads it."""

    reader: str
    """The reader is a function in `data.extraction` from `Opened` to texts."""
    suffixes: str
    is_binary: bool = False
    """The file is useless as text, and --encoding does not apply."""


EXTRACTORS = {
    "pdf": Extractor("pdf:read", "pdf", is_binary=True),
    "docx": Extractor("docx:read", "docx docm", is_binary=True),
    "epub": Extractor("epub:read", "epub", is_binary=True),
    "ipynb": Extractor("notebook:read", "ipynb"),
    "page": Extractor("page:read", "html htm xhtml xml"),
    "mhtml": Extractor("mail:read_saved_page", "mhtml mht"),
    "eml": Extractor("mail:read_message", "eml emlx"),
    "mbox": Extractor("mail:read_mailbox", "mbox mbx"),
    "subtitles": Extractor("subtitles:read", "srt vtt ass ssa"),
}
MAIL = ("eml", "mbox")
_EXTRACTOR_BY_SUFFIX = {suffix: name for name, each in EXTRACTORS.items() for suffix in each.suffixes.split()}
# The line before each message. A body's own "From " lines, which not every program escapes, have no header below.
MBOX_SEPARATOR = re.compile(rb"^From (?:.{0,200}\d:\d\d.{0,60}|\S{0,100} ?\r?)\n(?=[!-9;-~]+:)", re.M)
_SIGNATURES = {
    "pdf": re.compile(rb"%PDF-"),
    "mbox": MBOX_SEPARATOR,
    "eml": re.compile(
        rb"(Return-Path|Delivered-To|Message-ID): \S*[<@]|Received: (from|by) |MIME-Version: 1", re.I
    ),
    "page": re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml\s|!doctype html|html[\s>]|mediawiki\s|rss\s)", re.I),
}
# In a Maildir, each message's name ends in its flags.
MAILDIR_FLAGS = re.compile(r"[:;!]2,([A-Za-z]*)$")

CONVERTERS = {
    **dict.fromkeys(
        ("doc", "odt", "rtf"), "Convert it to DOCX first, for example with `soffice --convert-to docx`."
    ),
    **dict.fromkeys(
        ("mobi", "azw3"), "Convert it to EPUB first, for example with Calibre's `ebook-convert`."
    ),
    **dict.fromkeys(("xlsx", "xls", "ods"), "Save the sheet as CSV in UTF-8 first."),
    **dict.fromkeys(("zip", "tar", "tgz", "7z", "rar"), "Unpack the archive first, and give the folder."),
}


@lru_cache(1 << 14)  # Each file of a folder is asked about dozens of times.
def _ending(name: str) -> tuple[str, bool]:
    suffixes = name.replace("\\", "/").rstrip("/").rpartition("/")[2].lower().split(".")[1:]
    compressed = bool(suffixes) and suffixes[-1] in _COMPRESSED
    return ["", *suffixes][-1 - compressed], compressed


def is_compressed(name: str) -> bool:
    return _ending(name)[1]


def suffix_of(name: str) -> str:
    """Return the suffix in lower case, without a dot, and looking past that of a compression."""
    return _ending(name)[0]


def kind_of(name: str) -> str | None:
    """Return the key in `KINDS`, or None if the name does not tell."""
    return _BY_SUFFIX.get(suffix_of(name))


def is_code(name: str) -> bool:
    return kind_of(name) == "source" and suffix_of(name) not in _PROSE and not extractor_of(name)


def extractor_of(name: str, start: bytes = b"") -> str | None:
    """Return the key in `EXTRACTORS`. Mail programs give mailboxes no suffix, so a file's `start` can tell."""
    if start and (known := next((key for key, each in _SIGNATURES.items() if each.match(start)), None)):
        return known
    return "eml" if MAILDIR_FLAGS.search(name) else _EXTRACTOR_BY_SUFFIX.get(suffix_of(name))


def is_binary_document(name: str) -> bool:
    return (extractor := extractor_of(name)) is not None and EXTRACTORS[extractor].is_binary


def names_a_suffix(pattern: str) -> bool:
    """Tell whether a glob ends in a suffix. It then asks for those files, whatever kind they are."""
    return bool(re.search(r"\.[^.*/\\]+\*?$", pattern))


def not_text(name: str, suffix: str) -> OvernightError:
    remedy = CONVERTERS.get(suffix, f"To have it read as prose, save it under a name that ends in .{suffix}")
    return OvernightError(f"{name} is a {suffix.upper()} file, not text.", remedy)
