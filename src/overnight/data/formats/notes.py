"""What readers tell the user: the choices that they made, and the text that they dropped, joined or changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from overnight.units import format_amount


class Note(NamedTuple):
    template: str
    is_warning: bool = True


@dataclass
class Tally:
    """The characters of a file's text that were read, and those that nobody asked to have left out."""

    read: int = 0
    lost: int = 0

    @property
    def is_mostly_lost(self) -> bool:
        return self.lost > max(self.read, 200)  # Less may be a title.


Findings = dict[Note, tuple[int, str]]  # How often each note applied to a file, and its first example.

WRAPPER = Note("The records of {where} are those under {example}.", is_warning=False)
ONLY_COLUMN = Note(
    "The text of {where} is taken from the only column of strings, {example}.", is_warning=False
)
TITLE = Note("Skipped {count:,} row{s} above the header {example} in {where}.", is_warning=False)
REPEATED_HEADER = Note(
    "Skipped {count:,} repeat{s} of the header in {where}, from {example} on.", is_warning=False
)
JOINED_LIST = Note(
    "The text of {count:,} record{s} in {where} is a list, whose items were joined as lines.",
    is_warning=False,
)
SHORT_ROW = Note(
    "Found {count:,} row{s} with fewer cells than the header in {where}, from {example} on."
    ' Text with line breaks must be in "quotes".'
)
STRAY_COMMA = Note(
    "Found {count:,} sentence{s} in {where} that may be cut into two cells, such as {example}."
    ' Text with commas must be in "quotes".'
)
LITERAL_QUOTES = Note(
    "Quotation marks in {where} are kept as text, and each line is a row: taken as quoting, the one on"
    " {example} would join cells or rows.",
    is_warning=False,
)
JOINED_ROWS = Note(
    "Found {count:,} quoted cell{s} in {where} with lines that look like rows, from {example} on."
    " If a quotation mark there belongs to the text, those rows became one document: quote that cell,"
    " and double the marks inside it."
)
OTHER_TEXT = Note("Left out of {where}: {example}. Name the columns to read with --text-field.")
LITTLE_OTHER_TEXT = Note("Left out of {where}: {example}.", is_warning=False)
WITHOUT_COLUMN = Note(
    "Left out {count:,} character{s} in records of {where} that have their text under another name, such as"
    " {example}."
)
BESIDE_RECORDS = Note(
    "Left out {count:,} character{s} of text beside the records of {where}."
    " To read the largest part of that instead, give --text-field {example}"
)
HELD_OUT = Note(
    "Left out {count:,} held-out split{s} of {where}, such as {example}. To validate on one, save it as a file of"
    " its own, and give that to --valid."
)
PARTS_WITHOUT_TEXT = Note("Left out {count:,} part{s} without text, such as images, of records in {where}.")
REPEATED_KEY = Note(
    "Left out {count:,} value{s} in {where} whose key comes again in the same object, such as {example}."
    " Only the last is read: give each record an object of its own."
)
TOOL_TURN = Note(
    "Left out {count:,} turn{s} of tool calls and their results in {where}. The answers that follow them"
    " are kept, and may state what only the tool knew."
)
UNKNOWN_ROLE = Note(
    "Left out {count:,} turn{s} in {where} whose role is not known, such as {example}."
    " If those are names, say whom to imitate with --assistant NAME."
)
EMPTY_TURN = Note("Left out {count:,} turn{s} without text in {where}, from {example} on.")
UNPAIRED_TURN = Note(
    "Left out {count:,} turn{s} before the first question or after the last answer in {where}, from {example} on."
)
NO_ANSWER = Note(
    "Skipped {count:,} record{s} without both a question and an answer in {where}, from {example} on."
)
NO_LEARNED_ANSWER = Note(
    "Skipped {count:,} record{s} with no answer that is to be learned in {where}, from {example} on."
)
MIXED_WEIGHTS = Note(
    "Left out {count:,} answer{s} of weight 0 in {where}, from {example} on: joined to the answer beside it,"
    " such a one would be learned."
)
UNWANTED_ANSWER = Note(
    "Skipped {count:,} record{s} in {where} whose {example} marks them as not to be learned. If it means"
    " something else, rename it."
)
FLAGGED = Note("In {where}, {example} keeps {count:,} answer{s} from being learned.", is_warning=False)
REJECTED = Note("Left out {count:,} rejected answer{s} in {where}.", is_warning=False)
MISSING_SIDE = Note(
    "Left out {count:,} row{s} without both a chosen and a rejected answer in {where}, from {example} on."
)
EQUAL_SIDES = Note("Left out {count:,} pair{s} whose two answers are the same in {where}, from {example} on.")
OTHER_PROMPT = Note(
    "Left out {count:,} pair{s} whose two sides differ before their last answer in {where}, from {example} on."
)
BESIDE_PAIR = Note(
    "Left out {count:,} character{s} in other columns of {where}, such as {example}. Only a column called prompt,"
    " system, input or context is part of the prompt."
)
REASONING = Note("Left out {count:,} piece{s} of reasoning that no answer follows in {where}.")
CITATIONS = Note("Left out ChatGPT's citation markers in {count:,} message{s} of {where}.", is_warning=False)
MESSAGE_FIELD = Note(
    "Left out {count:,} character{s} in other fields of the messages in {where}, such as {example}."
)
OTHER_FIELDS = Note(
    "Left out {count:,} character{s} in other columns of {where}, such as {example}.", is_warning=False
)
OBJECT = Note(
    "Left out {count:,} object{s} in {where} that stood in the place of text. To keep one, write it as a string."
)
HUGE_CONVERSATION = Note("Skipped {count:,} conversation{s} of over a megabyte in {where}.")
OTHER_COLUMN = Note(
    "Left out {count:,} character{s} in other columns of {where}, such as {example}. If the user's turn needs them,"
    " name the user's columns and then the assistant's with --text-field, and add --conversations."
)
CALCULATIONS = Note("Left out the <<calculations>> of {count:,} answer{s} in {where}.", is_warning=False)
MESSENGER = Note("In {where}, {example} is the assistant and everyone else the user.", is_warning=False)
BEFORE_LOG = Note("Left out {count:,} line{s} above the first message in {where}.")
NOT_TYPED = Note("Left out {count:,} message{s} without text, such as pictures and notices, in {where}.")
EMPTY = Note("Skipped {count:,} null or empty record{s} in {where}.")
SURROGATE = Note("Half of a surrogate pair became U+FFFD in {count:,} record{s} of {where}.")

FRONT_MATTER = Note(
    "Left out the front matter of {where}, {count:,} character{s}. data.keep_markup=true keeps it.",
    is_warning=False,
)
PAGE_FURNITURE = Note(
    "Took the main text of {where}, and left out {count:,} character{s} around it."
    " data.keep_markup=true reads pages as they are.",
    is_warning=False,
)
RUNNING_HEADS = Note(
    "Left out {count:,} line{s} of running heads and page numbers in {where}.", is_warning=False
)
PAGES_WITHOUT_TEXT = Note(
    "Skipped {count:,} page{s} with no text layer in {where}, from page {example} on: pictures or scans."
)
DAMAGED_PAGES = Note("Skipped {count:,} damaged page{s} in {where}, from page {example} on.")
CONTENTS = Note("Left out {count:,} line{s} of contents and indexes in {where}.", is_warning=False)
LICENCE = Note("Left out Project Gutenberg's header and licence in {where}.", is_warning=False)
EMBEDDED = Note(
    "Left out {count:,} embedded file{s} in {where}. Saving it in Word turns them into its own text."
)
OUTPUTS = Note("Left out {count:,} cell output{s} in {where}.", is_warning=False)
ROLLING_CAPTIONS = Note("Left out {count:,} line{s} that captions repeat in {where}.", is_warning=False)
QUOTED_REPLIES = Note(
    "Left out the quoted or forwarded text of {count:,} message{s} in {where}.", is_warning=False
)
SIGNATURES = Note("Left out {count:,} signature{s} in {where}.", is_warning=False)
ATTACHMENTS = Note("Left out {count:,} attachment{s} in {where}.", is_warning=False)
EMPTY_MAIL = Note("Skipped {count:,} message{s} with no text of the sender's in {where}.", is_warning=False)
UNREADABLE_MAIL = Note(
    "Skipped {count:,} unreadable message{s} in {where} ({example}). For those that declare no charset,"
    " name one with --encoding."
)
UNREADABLE_PARTS = Note("Skipped {count:,} part{s} of a few megabytes in {where}: {example}.")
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


def add(findings: Findings, note: Note, example: str = "", count: int = 1) -> None:
    """Record something for the user to be told. Of each note, the first example is kept."""
    if count:
        before, example = findings.get(note, (0, example))
        findings[note] = before + count, example


def messages(by_file: Mapping[str, Findings]) -> Iterator[tuple[str, bool]]:
    """Yield one message for each note, however many files it applies to, and whether it is a warning."""
    names: dict[Note, list[str]] = {}
    for name, findings in by_file.items():
        for note in findings:
            names.setdefault(note, []).append(name)
    for note, (first, *others) in names.items():
        where = f"{first} and {format_amount(len(others), 'more file')}" if others else first
        count = sum(by_file[name][note][0] for name in (first, *others))
        example, plural = by_file[first][note][1], "" if count == 1 else "s"
        yield note.template.format(count=count, s=plural, where=where, example=example), note.is_warning
