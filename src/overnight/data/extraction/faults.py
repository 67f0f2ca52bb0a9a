"""Why a file gives no prose: the reasons, the limits, and the rule that one which loses most of its text is not read.

A reader counts text where it drops it. Some is not the document's own, such as menus and quoted replies, and may be
any share of a file. The rest is lost, and `require_most` weighs it against what was read.
"""

from typing import NamedTuple

MAX_PAGES = 10_000
MAX_UNPACKED_BYTES = 100_000_000
MAX_CPU_SECONDS = 300
MAX_MEMORY_BYTES = 4_000_000_000
# Less than this is a label or a notice, however short the text beside it.
SHORTEST_LOSS = 250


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


def letters(text: str) -> int:
    """Count the characters that are not white space."""
    return len("".join(text.split()))


def is_most(lost: int, read: int) -> bool:
    return lost > max(read, SHORTEST_LOSS)


def require_most(text: str, lost: int, reason: Reason) -> None:
    """Refuse a document that gave `text` and lost more characters than that."""
    if lost > SHORTEST_LOSS and is_most(lost, read := letters(text)):
        raise Unreadable(reason, f"{lost:,} of {lost + read:,} characters")
