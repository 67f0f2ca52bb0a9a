"""Why a file gives no prose, and the limits."""

from typing import NamedTuple

MAX_PAGES = 10_000
MAX_UNPACKED_BYTES = 100_000_000
MAX_CPU_SECONDS = 300
MAX_MEMORY_BYTES = 4_000_000_000


class Reason(NamedTuple):
    phrase: str  # It follows "Skipped 3 files".
    remedy: str = ""


SCAN = Reason("with no text layer, as in a scan", "Add one first, for example with `ocrmypdf`.")
MOSTLY_SCAN = Reason(
    "with no text layer on most pages",
    "Add one with `ocrmypdf --skip-text`. If those pages are only pictures, save the others as a PDF of their own.",
)
UNMAPPED = Reason("in a font that does not map to Unicode", "Copy the text from its source, or use OCR.")
LOCKED = Reason("locked by a password or DRM", "Save a copy that is not locked.")
DAMAGED = Reason("as damaged, cut short or of another format", "Fetch or save such a file again.")
TOO_LARGE = Reason("as too large", "Split such a file, or convert it to plain text.")
NESTED = Reason(
    "with elements nested too deeply",
    "Flatten the tables or boxes inside each other, or save it as plain text.",
)
UNREACHED = Reason(
    "whose text is mostly hidden, embedded or beside the main text", "Save what you want of it as plain text."
)
ENCODING = Reason(
    "in another encoding than expected",
    "Where a file declares none, name it with --encoding (such as cp1252), which holds for all such files.",
)
ONLY_MARKUP = Reason(
    "with markup and no main text", "To train on the markup, add --set data.keep_markup=true"
)
EMPTY = Reason("with no text")


class Unreadable(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


def require_small(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise Unreadable(TOO_LARGE, f"its text and markup take over {MAX_UNPACKED_BYTES // 10**6} MB")
