"""The conversations in any kind of file. docs/chat.md lists the layouts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import Any, Literal

from overnight.data.conversations import Conversation, as_document
from overnight.data.documents import PIECE_BYTES, DocumentBatch, batches_of
from overnight.data.formats import explain_read_errors, kind_in, messengers, notes, structure
from overnight.data.formats.columns import NoTextColumn, is_label, refuse_rejected, unread_size
from overnight.data.formats.content import text_in, thoughts_in
from overnight.data.formats.json_layout import SAMPLE_RECORDS, find_records
from overnight.data.formats.json_parser import JsonParser, Parsed
from overnight.data.formats.kinds import TABLES
from overnight.data.formats.names import ROLES, meaning_of, normalized, role_of, truth_of
from overnight.data.formats.opened import Opened, check_file_signature
from overnight.data.formats.records import read_records
from overnight.data.formats.rows import cut, grouped
from overnight.data.formats.structure import Messages, Record, as_record, is_conversation, layout_of, named
from overnight.data.formats.turns import Turn, chatgpt_turns, conversation_of
from overnight.errors import OvernightError

_NAME_THEM = "Name both columns, the user's first: --conversations --text-field QUESTION --text-field ANSWER"
APART = (
    "Give text and conversations apart: `train TEXT --chat CONVERSATIONS` takes one after the other, and"
    " `train CONVERSATIONS --replay TEXT` mixes them."
)
# The columns that `questions` writes beside the messages. They are for people, so nothing is lost with them.
PROVENANCE = {"source", "topic", "kind"}
_CALCULATION = re.compile(r"<<[^<>=]*=[^<>]*>>")
# A table's header, below any title, has one of these.
_KNOWN = """
    messages conversations conversation history system instruction prompt question questions query problem user human q
    input context output response completion answer answers reply solution assistant a chosen role author content
""".split()  # noqa: SIM905
_LONGEST_TEMPLATE = 400
_FLAGS = ("learn", "verdict", "skip")
_ROWS = "Its start"  # The place of a record that was made of all of a table's rows.
_FIRST_VALUES = 20
_LONGEST_ARRAY = 200  # A file that is one array of more messages than this is a table of them.
_JUDGED_AFTER = 1000  # Conversations. A streamed file may never be read to its end.

_Records = Iterator[tuple[str, Record]]


def conversation_batches(file: Opened) -> Iterator[DocumentBatch]:
    def refuse_losses(taken: int, size: int) -> None:
        # In a log, most may be said by the others and never answered.
        if taken and (notes.MESSENGER in file.findings or not file.tally.is_mostly_lost):
            return
        problem = (
            f"Most of the text of {file.name} would be left out."
            if taken
            else f"No conversation in {file.name} can be trained on."
        )
        # A folder can pass over a file only as long as none of it has been handed on.
        raise (NoTextColumn if size <= PIECE_BYTES else OvernightError)(
            f"{problem} {file.warnings()}",
            "Each conversation needs a turn of the user's, and after it an answer. To choose the columns, give"
            " --conversations --text-field QUESTION --text-field ANSWER, or for plain text --text-field alone.",
        )

    def documents() -> Iterator[bytes]:
        taken = size = 0
        for document in map(as_document, read_conversations(file)):
            if len(document) > PIECE_BYTES:
                file.note(notes.HUGE_CONVERSATION)
                file.tally.read, file.tally.lost = (
                    file.tally.read - len(document),
                    file.tally.lost + len(document),
                )
                continue
            taken, size = taken + 1, size + len(document)
            if taken == _JUDGED_AFTER:
                refuse_losses(taken, size)
            yield document
        refuse_losses(taken, size)

    return batches_of(documents())


def read_conversations(file: Opened) -> Iterator[Conversation]:
    """Yield the file's conversations. What is left out of them is noted on `file`."""
    with explain_read_errors(file):
        for place, turns in _turn_lists(file):
            if conversation := conversation_of(file, place, turns):
                yield conversation


def holds(file: Opened) -> Literal["conversations", "preferences", "log"] | None:
    """Tell from a file's start whether it could be read as conversations, perhaps with --assistant."""
    file = replace(file, findings={}, tally=notes.Tally(), conversations=True)
    with suppress(OvernightError), explain_read_errors(file):
        if (kind := kind_in(file)) not in TABLES:
            return "log" if kind == "plain" and messengers.is_whatsapp(file) else None
        if _holds_preferences(file):
            return "preferences"
        for place, record in islice(records_in(file, SAMPLE_RECORDS), 5):
            if place == _ROWS and not structure.messages_in(list(record["messages"])):
                return "log" if messengers.is_talk(record["messages"]) else None
            if is_conversation(record):
                return "preferences" if structure.is_preference(record) else "conversations"
            if structure.log_in(record):
                return "log"
    return None


def _holds_preferences(file: Opened) -> bool:
    """The first rows may lack a side, and must not make the file pass for plain conversations."""
    with suppress(OvernightError):
        sample = [record for _, record in islice(records_in(file, SAMPLE_RECORDS), SAMPLE_RECORDS)]
        pairs = [
            each
            for each in sample
            if structure.is_preference(each) and (named(each, "chosen") or is_conversation(each))
        ]
        return bool(pairs) and (bool(named(pairs[0], "chosen")) or 2 * len(pairs) >= len(sample))
    return False


def _turn_lists(file: Opened) -> Iterator[tuple[str, Iterable[Turn]]]:
    if (kind := kind_in(file)) not in TABLES:
        if kind != "plain" or not (log := messengers.whatsapp_log(file)):
            raise NoTextColumn(
                f"{file.name} holds no conversations: it is no table, and no log of WhatsApp's.",
                APART,
            )
        yield from ((_ROWS, turns) for turns in messengers.split_logs(file, [log]))
        return
    records = records_in(file)
    first = list(islice(records, SAMPLE_RECORDS))
    sample, everything = [record for _, record in first], chain(first, records)
    if not file.text_fields and not any(map(is_conversation, sample)):
        if not any(map(structure.log_in, sample)):
            raise NoTextColumn(f"{file.name} holds no conversations. {_columns(sample)}", _NAME_THEM)
        lists = filter(None, (structure.log_in(record) for _, record in everything))
        groups = (rows for each in lists for rows in grouped(file, list(map(structure.lowered, each))))
        logs = [messengers.log_of(file, rows) for rows in groups]
        yield from ((_ROWS, turns) for turns in messengers.split_logs(file, logs))
        return
    columns = _named_columns(file, sample)
    inner = [structure.lowered(each[name]) for each in sample for name in named(each, "metadata")]
    ignored = {*classes_in(sample + inner), *columns}
    for place, whole in everything:
        for record in _parted(file, whole) if len(first) == 1 and not columns else [whole]:
            if flag := flag_against(file, record, ignored):
                file.note(notes.UNWANTED_ANSWER, repr(flag))
                continue
            turns = record_turns(file, record, columns)
            is_endless = place == _ROWS and len(record["messages"]) == len(whole["messages"])
            yield from ((place, each) for each in (cut(turns) if is_endless else [turns]))


def _parted(file: Opened, record: Record) -> Iterator[Record]:
    """A file's only record may hold many conversations: a list for each, or one list with their ids."""
    if not (lists := layout_of(record).lists) or structure.is_preference(record):
        yield record
        return
    rest = {name: each for name, each in record.items() if name not in lists}
    for name in lists:
        if speaker := record[name].speaker:
            yield from (
                rest | {"messages": Messages(rows, speaker)} for rows in grouped(file, record[name], speaker)
            )
        else:
            yield from (rest | as_record(row) for row in record[name])


def records_in(file: Opened, most_rows: int | None = None) -> _Records:
    """Yield the records with their places. Rows that are single messages make one record, of `most_rows`."""
    fields = [normalized(name) for name in file.text_fields]
    if kind_in(file) == "json":
        check_file_signature(file.name, file.start(), may_be_markup=False)
        return _json_records(file, fields, most_rows)
    rows = read_records(file, fields or _KNOWN)
    return _as_records(file, rows, most_rows)


def _as_records(file: Opened, rows: Iterator[tuple[str, Any]], most_rows: int | None) -> _Records:
    first = list(islice(rows, SAMPLE_RECORDS))
    if not file.text_fields and _are_single_messages([row for _, row in first]):
        yield _ROWS, as_record({"messages": [row for _, row in islice(chain(first, rows), most_rows)]})
    else:
        yield from ((place, as_record(row)) for place, row in chain(first, rows))


def _are_single_messages(rows: list[Any]) -> bool:
    if any(isinstance(row, dict) and _is_record(as_record(row)) for row in rows[:_FIRST_VALUES]):
        return False
    return bool(structure.messages_in(rows)) or any(map(structure.is_logged_message, rows[:5]))


def _is_record(record: Record) -> bool:
    return is_conversation(record) or structure.log_in(record) is not None


def _json_records(file: Opened, fields: list[str], most_rows: int | None) -> _Records:
    def is_record(record: Record) -> bool:
        if not fields:
            return _is_record(record)
        return isinstance(record.get(fields[0]), str | float | Messages) and fields[-1] in record

    def unwrapped(value: Any, key: str, shared: Record) -> Iterator[Record]:
        """What a wrapper says of its records, such as their system prompt, holds for each."""
        if key and meaning_of(key) == "rejected":
            leave_out(file, {key: value}, [])
        elif is_record(record := as_record(value)):
            yield shared | record
        elif structure.first_inside(value, is_record):
            own = {
                name: each
                for name, each in record.items()
                # `train` may be a flag, or hold the records.
                if meaning_of(name) == "system"
                or (meaning_of(name) in _FLAGS and not isinstance(each, list | dict))
            }
            for name, each in structure.children(value):
                if name not in own:
                    yield from unwrapped(each, name, shared | own)
        elif key:
            leave_out(file, {key: value}, [])
        else:
            yield record or {"": value}

    values = JsonParser(file).values()
    first = list(islice(values, _FIRST_VALUES))
    everything = chain(first, values)
    if not fields and _are_single_messages([parsed.value for parsed in first]):
        return ((place, as_record(value)) for place, value in _with_arrays(everything, most_rows, True))
    lone = first[0].value if len(first) == 1 and isinstance(first[0].value, dict) else {}
    if any(is_record(as_record(row)) for row in structure.transposed(lone)[:5]) and not is_record(
        as_record(lone)
    ):
        rows = enumerate(structure.transposed(first[0].as_written()), 1)
        return ((f"Row {number}", as_record(row)) for number, row in rows)
    if not any(structure.first_inside(parsed.value, is_record) for parsed in first):
        return _as_records(file, find_records(file, fields or _KNOWN)[1], most_rows)
    if lone and not is_record(as_record(lone)):
        inside = enumerate(unwrapped(first[0].as_written(), "", {}), 1)
        return ((f"Record {number}", record) for number, record in inside)
    return (
        (place, record)
        for place, value in _with_arrays(everything, most_rows, False)
        for record in unwrapped(value, "", {})
    )


def _with_arrays(
    values: Iterable[Parsed], most_rows: int | None, are_messages: bool
) -> Iterator[tuple[str, Any]]:
    """Yield the values, but an array of messages as one. If all `are_messages`, so are those outside arrays."""
    for number, group in groupby(values, lambda parsed: parsed.array):
        first = list(islice(group, _FIRST_VALUES))
        if not (are_messages or (number and structure.messages_in([parsed.value for parsed in first]))):
            yield from ((f"Line {parsed.line}", parsed.as_written()) for parsed in chain(first, group))
            continue
        rows = [parsed.as_written() for parsed in islice(chain(first, group), most_rows)]
        is_table = not number or (number == 1 and len(rows) > _LONGEST_ARRAY)
        yield _ROWS if is_table else f"Line {first[0].line}", {"messages": rows}
        if len(rows) == most_rows:
            return


def classes_in(rows: list[Record]) -> set[str]:
    """Return the labels that are no verdicts. One of 0 is none among others such as 2 or "billing"."""
    labels = ((name, row[name]) for row in rows for name in named(row, "verdict"))
    return {name for name, label in labels if label not in (None, "") and truth_of(label) is None}


@lru_cache(256)
def _possible_flags(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if meaning_of(name) in (*_FLAGS, "metadata", "chosen", "rejected")]


def flag_against(file: Opened, fields: Record, ignored: Iterable[str] = ()) -> str | None:
    """Return the name of a field which says that a record or a message is not to be learned."""
    for name in _possible_flags(tuple(fields)):
        value, meaning = fields[name], meaning_of(name)
        if meaning == "metadata" and (inner := flag_against(file, structure.lowered(value), ignored)):
            return inner
        if meaning in ("chosen", "rejected") and not structure.is_preference(fields):
            is_flag = meaning == "rejected" or isinstance(value, bool) or named(fields, "answer")
            meaning = ("verdict" if meaning == "chosen" else "skip") if is_flag else ""
        if meaning not in _FLAGS or name in ignored or (truth := truth_of(value)) is None:
            continue
        if name == "mask" and str(value)[0].isdigit():
            raise OvernightError(
                f"In {file.name}, a `mask` of {value} could mean that an answer is learned, or that it is not.",
                "Rename it: `weight` if 1 means learned, or `masked` if 1 means left out.",
            )
        if truth == (meaning == "skip"):
            return name
    return None


def record_turns(file: Opened, record: Record, columns: list[str]) -> list[Turn]:
    """Take the conversation out of a record, and count what is left."""
    if structure.is_tree(record):
        return list(chatgpt_turns(file, record))
    columns, rest = columns or _chosen_columns(file, record), dict(record)
    if len(record) == len(columns) == 2 and all(type(record.get(name)) is str for name in columns):
        # The commonest record needs none of the rest.
        return side_turns(file, "user", record[columns[0]]) + side_turns(
            file, "assistant", record[columns[1]]
        )
    thoughts = [rest.pop(name, None) for name in columns[1:-1] if meaning_of(name) == "reasoning"]
    asked, reply = [rest.pop(name) for name in columns[:-1] if name in rest], rest.pop(columns[-1], None)
    turns = [Turn("system", text_in(file, rest.pop(name)).strip()) for name in named(rest, "system")]
    for name in named(rest, "history"):
        turns += side_turns(file, "", rest.pop(name)) if isinstance(rest[name], Messages) else []
    # Earlier answers in a prompt are there to be read, and may be the very ones that the last corrects.
    prompt = unlearned([turn for each in asked for turn in side_turns(file, "user", each)])
    for name in _possible_flags(tuple(rest)) if isinstance(reply, Messages) else ():
        is_listed = meaning_of(name) in _FLAGS and isinstance(rest[name], list)
        if is_listed and len(rest[name]) == len(reply):  # There is a flag for each message.
            reply[:] = [each | {name: flag} for each, flag in zip(reply, rest[name], strict=True)]
    answer = side_turns(file, "assistant", reply)
    if isinstance(reply, Messages) and prompt:
        prompt, answer = _without_repeats(prompt, answer)
    if structure.is_preference(record):
        file.note(notes.REJECTED, count=file.conversations != "preferences")
        rest = {name: each for name, each in rest.items() if meaning_of(name) != "rejected"}
        # Only the last answer was judged.
        turns, answer = unlearned(turns), unlearned(answer[:-1]) + answer[-1:]
    has_thoughts = thoughts or named(rest, "reasoning")
    if has_thoughts and answer and role_of(answer[-1].speaker) == "assistant" and not answer[-1].reasoning:
        thoughts += [rest.pop(name) for name in named(rest, "reasoning")]
        answer[-1] = answer[-1]._replace(reasoning=text_in(file, thoughts).strip())
    turns += prompt + answer
    if rest.keys() != PROVENANCE:
        leave_out(file, rest, turns)
    return turns


def _without_repeats(prompt: list[Turn], answer: list[Turn]) -> tuple[list[Turn], list[Turn]]:
    """A list of messages in the answer's column may begin with the prompt again."""
    texts = [turn.text.strip() for turn in answer]
    if any(turn.text.strip() not in texts for turn in prompt if role_of(turn.speaker) != "system"):
        return prompt, answer
    known = {turn.text.strip() for turn in prompt}
    earlier = [turn._replace(learned=turn.learned and turn.text.strip() not in known) for turn in answer[:-1]]
    return [turn for turn in prompt if turn.text.strip() not in texts], earlier + answer[-1:]


def unlearned(turns: list[Turn]) -> list[Turn]:
    return [turn if turn.speaker == "user" else turn._replace(learned=False) for turn in turns]


def _chosen_columns(file: Opened, record: Record) -> list[str]:
    """Return the user's columns, and then the assistant's. One alone holds the whole conversation."""
    lists, questions, inputs, answers = layout_of(record)
    if len(lists) == 1:
        messages = record[lists[0]]
        is_open = messages.speaker and role_of(messages[-1].get(messages.speaker)) == "user"
        if not (answers and (is_open or structure.is_preference(record))):
            return lists
        questions, inputs = lists, []
    if "a" in answers and "b" in record:
        raise NoTextColumn(f"In {file.name}, 'a' and 'b' look like choices, not like an answer.", _NAME_THEM)
    for names, whose in [(lists, "conversation"), (questions, "user's text"), (answers, "assistant's text")]:
        if len(names) > 1:
            raise NoTextColumn(
                f"In {file.name}, {' or '.join(map(repr, names))} could be the {whose}.", _NAME_THEM
            )
    asked = sorted(questions + inputs, key=lambda name: not isinstance(record[name], Messages))
    return [*asked, answers[0] if answers else " "]


def side_turns(file: Opened, role: str, value: Any) -> list[Turn]:
    if isinstance(value, Messages):
        if value.speaker:
            classes = classes_in(value) if named(value[-1], "verdict") else set()
            return [turn for each in value for turn in _message_turns(file, each, value.speaker, classes)]
        pairs = ((record_turns(file, pair, []), flag_against(file, pair)) for pair in value)
        return [turn for turns, flag in pairs for turn in (unlearned(turns) if flag else turns)]
    text = text_in(file, value).strip()
    if role == "assistant" and "\n#### " in text and _CALCULATION.search(text):
        file.note(notes.CALCULATIONS)
        text = _CALCULATION.sub("", text)
    return [Turn(role, text)] if text else []


def _message_turns(file: Opened, message: Record, speaker_key: str, classes: set[str]) -> list[Turn]:
    rest = dict(message)
    speaker = rest.pop(speaker_key, None)
    speaker = str((speaker.get("role") if isinstance(speaker, dict) else speaker) or "")
    if file.assistant and normalized(speaker) not in ROLES:  # The turns go by people's names.
        file.note(notes.MESSENGER, repr(file.assistant))
        speaker = "assistant" if normalized(speaker) == normalized(file.assistant) else "user"
    if len(rest) == 1 and isinstance(text := rest.get("content"), str):
        return [Turn(speaker, text)]
    thoughts = [rest.pop(name) for name in named(rest, "reasoning")]
    is_call = any([rest.pop("tool_calls", None), rest.pop("function_call", None)])
    flag = flag_against(file, message, classes) if role_of(speaker) == "assistant" else None
    if flag not in (None, "weight"):
        file.note(notes.FLAGGED, repr(flag))
    keys = sorted(named(rest, "text"), key=lambda key: (not rest[key], key != "content"))
    keys = keys or sorted(
        (key for key in rest if not is_label(key) and meaning_of(key) not in _FLAGS),
        key=lambda key: (-unread_size(rest[key], ""), -len(str(rest[key]))),
    )
    content, inner = thoughts_in(rest.pop(keys[0]) if keys else None)
    text, reasoning = text_in(file, content), text_in(file, list(filter(None, thoughts + inner))).strip()
    if message.get("channel") == "analysis":
        text, reasoning = "", text
    turns = [Turn(speaker, text, not flag, reasoning)] if text.strip() or reasoning or not is_call else []
    for name, each in rest.items():
        if not is_label(name) and (size := unread_size(each, f"{reasoning}\n{text}")):
            file.note(notes.MESSAGE_FIELD, repr(name[:40]), size)
    return turns + [Turn("tool", "")] * is_call


def leave_out(file: Opened, fields: Record, turns: list[Turn]) -> None:
    """Count the text of fields that are not read. That of a field which only repeats the turns is not lost."""
    for name, value in fields.items():
        if isinstance(value, str) and value.isascii() and " " not in value:  # An id or a class, as most are.
            continue
        read = "\n".join(turn.text for turn in turns)
        if not (size := unread_size(value, read)):
            continue
        is_near = isinstance(value, str) and len(turns) > 1 and size < len(read) + _LONGEST_TEMPLATE
        if is_near and turns[0].text in value and turns[-1].text in value:
            continue  # It is the conversation in some template, as Alpaca's `text` is.
        if file.text_fields or is_label(name) or meaning_of(name) == "rejected":
            file.note(notes.OTHER_FIELDS, repr(name[:40]), size)
        elif file.conversations == "preferences":
            file.note(notes.BESIDE_PAIR, repr(name[:40]), size)
        else:
            file.note(notes.OTHER_COLUMN, repr(name[:40]), size)
            file.tally.lost += size


def _named_columns(file: Opened, sample: list[Record]) -> list[str]:
    names = [normalized(name) for name in file.text_fields]
    for name in names:
        if names.count(name) > 1:
            raise NoTextColumn(f"--text-field names {name!r} twice.", _NAME_THEM)
        if not any(name in record for record in sample):
            raise NoTextColumn(f"{file.name} has no column {name!r}. {_columns(sample)}", _NAME_THEM)
    refuse_rejected(file)
    if len(names) == 1 and not any(isinstance(record.get(names[0]), Messages) for record in sample):
        raise NoTextColumn(f"The column {names[0]!r} of {file.name} holds no lists of messages.", _NAME_THEM)
    return names


def _columns(sample: list[Record]) -> str:
    names = list(dict.fromkeys(chain.from_iterable(sample)))
    return f"Its columns: {', '.join(repr(name[:40]) for name in names[:30]) or 'none'}."
