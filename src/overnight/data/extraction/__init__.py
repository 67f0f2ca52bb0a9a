"""Prose out of PDFs, Word files, e-books, web pages, notebooks, mail and subtitles: the `documents` extra.

Each format has a reader from an `Opened` file to its documents, which `kinds.EXTRACTORS` names. The readers
run in worker processes (`worker.py`), and the rest of the program sees only `pool.py`.
"""

import hashlib
import importlib.util
from functools import cache

from overnight.errors import extra_remedy

# Raise this when an unchanged file comes to give other prose.
EXTRACTOR_VERSION = 3
# Each module, and its distribution.
_LIBRARIES = {
    "lxml": "lxml",
    "mailparser_reply": "mail-parser-reply",
    "pypdfium2": "pypdfium2",
    "pysubs2": "pysubs2",
    "trafilatura": "trafilatura",
}


def is_installed() -> bool:
    """Tell whether all of the extra is here. A part is not used, so that a source has only two readings."""
    try:
        return all(map(importlib.util.find_spec, _LIBRARIES))
    except ImportError:
        return False


def install_advice() -> str:
    return extra_remedy("documents", *_LIBRARIES.values())


@cache
def version() -> str:
    """Identify all that decides the prose: this package and the libraries."""
    from importlib import metadata

    versions = [EXTRACTOR_VERSION, *map(metadata.version, _LIBRARIES.values())]
    return hashlib.sha256(repr(versions).encode()).hexdigest()[:8]
