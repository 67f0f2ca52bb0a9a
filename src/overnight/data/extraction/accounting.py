"""All the text of a document is read or counted as left out, and one that loses most of it is not read.

A reader counts text where it drops it. Some is not the document's own, such as menus and quoted replies, and may be
any share of a file. The rest is lost, and `require_most` weighs it against what was read.
"""

from overnight.data.extraction.faults import Reason, Unreadable
from overnight.data.formats.notes import Note
from overnight.data.formats.opened import Opened

# Less than this is a label or a notice, however short the text beside it.
SHORTEST_LOSS = 250

UNSHOWN = Note(
    "Left out {count:,} character{s} of hidden text, controls and marks in {where}.", is_warning=False
)
MARGINS = Note(
    "Left out {count:,} character{s} of headers, footers, comments and diagrams in {where}.", is_warning=False
)
SYMBOLS = Note("Left out {count:,} symbol{s} in {where} that only their font can show.", is_warning=False)
OUTSIDE_SPINE = Note(
    "Left out {count:,} character{s} outside the reading order of {where}, as in {example}.", is_warning=False
)
MISSING_PAGES = Note("{count:,} page{s} of {where}, such as {example}, could not be found in the book.")
BESIDE_CUES = Note(
    "Left out {count:,} character{s} of notes and other text outside the cues of {where}.", is_warning=False
)
DISCARDED_MAIL = Note("Left out {count:,} deleted, spam or draft message{s} in {where}.", is_warning=False)
DISCARDED_FOLDER = Note("Left out {where}, as trash, spam or drafts. To read such mail, name it.")
OTHER_SENDERS = Note("Left out {count:,} message{s} from other senders in {where}.", is_warning=False)


def letters(text: str) -> int:
    """Count the characters that are not white space."""
    return len("".join(text.split()))


def leave_out(file: Opened, note: Note, count: int, example: str = "") -> None:
    if count:
        file.note(note, example, count)


def is_most(lost: int, read: int) -> bool:
    return lost > max(read, SHORTEST_LOSS)


def require_most(text: str, lost: int, reason: Reason) -> None:
    """Refuse a document that gave `text` and lost more characters than that."""
    if lost > SHORTEST_LOSS and is_most(lost, read := letters(text)):
        raise Unreadable(reason, f"{lost:,} of {lost + read:,} characters")
