"""The preference pairs in a table: a prompt, its chosen answer and its rejected one. docs/chat.md lists the layouts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from overnight.data.conversations import Conversation, as_document, as_pair
from overnight.data.documents import PIECE_BYTES, DocumentBatch, batches_of
from overnight.data.formats import conversations, kind_in, notes
from overnight.data.formats.columns import NoTextColumn
from overnight.data.formats.json_layout import SAMPLE_RECORDS
from overnight.data.formats.kinds import TABLES
from overnight.data.formats.names import role_of
from overnight.data.formats.opened import Opened
from overnight.data.formats.structure import Messages, Record, is_preference, named
from overnight.data.formats.turns import Turn, conversation_of

_COLUMNS = "Each row needs a prompt and two different answers, as in the columns prompt, chosen and rejected."


def pair_batches(file: Opened) -> Iterator[DocumentBatch]:
    return batches_of(_documents(file))


def _documents(file: Opened) -> Iterator[bytes]:
    records = conversations.records_in(file) if kind_in(file) in TABLES else iter(())
    first = list(islice(records, SAMPLE_RECORDS))
    sample = [record for _, record in first]
    if not any(map(is_preference, sample)):
        raise NoTextColumn(
            f"{file.name} holds no preferences.",
            "Give other data to a run of its own, or add --conversations to tune on the chosen answers with it.",
        )
    classes, taken = conversations.classes_in(sample), 0
    for place, record in chain(first, records):
        if flag := conversations.flag_against(file, record, classes):
            file.note(notes.UNWANTED_ANSWER, repr(flag))
        elif pair := _pair(file, place, record):
            if len(document := as_document(pair)) > PIECE_BYTES:
                file.note(notes.HUGE_CONVERSATION)
                continue
            taken += 1
            yield document
    if not taken:
        raise NoTextColumn(f"No pair in {file.name} can be trained on. {file.warnings()}", _COLUMNS)


def _pair(file: Opened, place: str, record: Record) -> Conversation | None:
    """Read the record as a conversation that ends with the chosen answer, and then put the other in its place."""
    names = [name for name in named(record, "rejected") if not isinstance(record[name], bool)]
    if len(names) > 1:
        raise NoTextColumn(
            f"In {file.name}, {' or '.join(map(repr, names))} could be the rejected answer.", "Rename one."
        )
    # Such a column gives a judge's reasons. Read as one side's thoughts, it alone would tell the two apart.
    unread = {name: record.pop(name) for name in named(record, "reasoning")}
    worse = conversations.side_turns(file, "assistant", record[names[0]]) if names else []
    is_whole = any(role_of(turn.speaker) == "user" for turn in worse)
    if is_whole and any(isinstance(record[name], Messages) for name in named(record, "chosen")):
        # Beside whole conversations a prompt only repeats them, perhaps in a template.
        unread |= {
            name: record.pop(name) for name in named(record, "question") if isinstance(record[name], str)
        }
    conversations.leave_out(file, unread, worse)
    better = conversations.record_turns(file, record, []) if names else []
    if not (_is_answered(better) and _is_answered(worse)):
        file.note(notes.MISSING_SIDE, place.lower())
        return None
    if not (chosen := conversation_of(file, place, better)):
        return None
    prompt = worse[:-1] if is_whole else better[:-1]
    turns = [*conversations.unlearned(prompt), worse[-1]]
    # What is left out of the prompt has been counted once.
    rejected = conversation_of(replace(file, findings={}, tally=notes.Tally()), place, turns) or []
    # The rejected side may leave the system prompt and the history to their own columns.
    if not rejected or _said(rejected[:-1]) != _said(chosen[-len(rejected) : -1]):
        file.note(notes.OTHER_PROMPT, place.lower())
    elif _said(rejected[-1:]) == _said(chosen[-1:]):
        file.note(notes.EQUAL_SIDES, place.lower())
    else:
        return as_pair(chosen, rejected[-1])
    return None


def _is_answered(turns: list[Turn]) -> bool:
    return any(role_of(last.speaker) == "assistant" and last.text.strip() for last in turns[-1:])


def _said(messages: Conversation) -> list[tuple[str, str, str]]:
    return [(each["role"], each["content"].strip(), each.get("reasoning_content", "")) for each in messages]
