"""What a file is, going by its name."""

from pathlib import PurePosixPath
from typing import Literal

from overnight.errors import OvernightError

# `plain` text may hold several documents, with <|endoftext|> between them. In `source` that is just text.
Kind = Literal["plain", "source", "json", "csv", "parquet", "arrow"]
TABLES: tuple[Kind, ...] = ("parquet", "arrow", "json", "csv")

_SUFFIXES: dict[Kind, str] = {
    "plain": "txt text raw tokens",
    "json": "json jsonl ndjson",
    "csv": "csv tsv tab",
    "parquet": "parquet pq",
    "arrow": "arrow arrows feather",
    "source": """
        md markdown mdx rmd qmd rst adoc asciidoc org tex bib wiki srt vtt eml log html htm xhtml xml
        css scss less yaml yml toml ini cfg conf proto graphql tf cmake mk gradle nix diff patch
        py pyi pyx c h cc cpp cxx hh hpp hxx cu cuh cs java kt kts scala groovy go rs swift m mm zig nim d
        js mjs cjs jsx ts tsx vue svelte dart rb php pl pm lua r jl sql sh bash zsh fish ps1 bat
        hs ml mli fs ex exs erl clj lisp el scm rkt elm lean v sv vhd f f90 pas asm s sol vb vim tcl
    """,
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_COMPRESSED = ("gz", "gzip", "bz2", "xz", "zst", "zstd")

CONVERTERS = {
    "pdf": "Convert PDF to text first, for example with pdftotext.",
    "doc": "Convert it to text first, for example with `soffice --convert-to txt`.",
    **dict.fromkeys(
        ("docx", "odt", "rtf", "epub"), "Convert it to text first, for example with `pandoc -t plain`."
    ),
    **dict.fromkeys(("xlsx", "xls", "ods"), "Save the sheet as CSV in UTF-8 first."),
    **dict.fromkeys(("zip", "tar", "tgz", "7z", "rar"), "Unpack the archive first, and give the folder."),
}


def _suffixes(name: str) -> list[str]:
    return PurePosixPath(name.replace("\\", "/").lower()).name.split(".")[1:]


def is_compressed(name: str) -> bool:
    return any(suffix in _COMPRESSED for suffix in _suffixes(name)[-1:])


def suffix_of(name: str) -> str:
    """In lower case, without a dot, and looking past that of a compression."""
    suffixes = _suffixes(name)[: -1 if is_compressed(name) else None]
    return suffixes[-1] if suffixes else ""


def kind_of(name: str) -> Kind | None:
    return _KINDS.get(suffix_of(name))


def not_text(name: str, suffix: str) -> OvernightError:
    return OvernightError(f"{name} is a {suffix.upper()} file, not text.", CONVERTERS[suffix])
