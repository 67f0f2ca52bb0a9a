"""Conversations in any kind of file, recognised by their content. docs/chat.md lists the layouts."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Literal

from overnight.data.conversations import Conversation, as_document
from overnight.data.documents import PIECE_BYTES, DocumentBatch, batches_of
from overnight.data.formats import explain_read_errors, kind_by_content, messengers, notes
from overnight.data.formats.columns import NoTextColumn, normalized, text_size
from overnight.data.formats.json_layout import SAMPLE_RECORDS, find_records
from overnight.data.formats.json_parser import JsonParser
from overnight.data.formats.kinds import TABLES, kind_of
from overnight.data.formats.opened import Opened, check_file_signature
from overnight.data.formats.records import read_records
from overnight.data.formats.turns import ROLES, Turn, chatgpt_turns, conversation_of, text_in
from overnight.errors import OvernightError

_LISTS = ("messages", "conversations", "conversation")
_QUESTIONS = ("instruction", "prompt", "question", "questions", "query", "problem", "user", "human", "q")
_INPUTS = ("input", "context")
_ANSWERS = ("output", "response", "completion", "answer", "answers", "reply", "solution", "assistant", "a")
_SYSTEMS = ("system", "system_prompt")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_KNOWN = [*_LISTS, *_QUESTIONS, *_INPUTS, *_ANSWERS, *_SYSTEMS, "history", "author", "content"]
_NAME_THEM = "Name both columns, the user's first: --conversations --text-field QUESTION --text-field ANSWER"
APART = (
    "Give text and conversations apart: `train TEXT --chat CONVERSATIONS` takes one after the other, and"
    " `train CONVERSATIONS --replay TEXT` mixes them."
)
_CALCULATION = re.compile(r"<<[^<>=]*=[^<>]*>>")

Record = dict[str, Any]  # Its keys are in lower case.


def conversation_batches(file: Opened) -> Iterator[DocumentBatch]:
    def documents() -> Iterator[bytes]:
        taken = 0
        for document in map(as_document, read_conversations(file)):
            if len(document) <= PIECE_BYTES:
                taken += 1
                yield document
            else:
                file.note(notes.HUGE_CONVERSATION)
        if not taken:
            causes = (
                message for message, is_warning in notes.messages({file.name: file.findings}) if is_warning
            )
            raise NoTextColumn(
                " ".join([f"No conversation in {file.name} can be trained on.", *causes]),
                "Each needs a turn of the user's, and after it an answer.",
            )

    return batches_of(documents())


def read_conversations(file: Opened) -> Iterator[Conversation]:
    """Yield the file's conversations. What is left out of them is noted on `file`."""
    with explain_read_errors(file):
        for place, turns in _turn_lists(file):
            if conversation := conversation_of(file, place, turns):
                yield conversation


def holds(file: Opened) -> Literal["conversations", "log"] | None:
    """Tell from a file's start whether it could be read as conversations, perhaps with --assistant."""
    file = replace(file, findings={})
    with suppress(OvernightError), explain_read_errors(file):
        if _kind(file) not in TABLES:
            return "log" if _kind(file) == "plain" and messengers.is_whatsapp(file) else None
        for _, record in islice(_records(file), 5):
            if _logs(record) or ("date" in record and messengers.is_message(record)):
                return "log"
            if _is_conversation(record):
                return "conversations"
    return None


def _kind(file: Opened) -> str:
    return kind_of(file.name) or kind_by_content(file)


def _turn_lists(file: Opened) -> Iterator[tuple[str, list[Turn]]]:
    if _kind(file) not in TABLES:
        if _kind(file) != "plain" or not (log := messengers.whatsapp_log(file)):
            raise NoTextColumn(
                f"{file.name} holds no conversations: it is no table, and no log of WhatsApp's.",
                APART,
            )
        yield from (("Its start", turns) for turns in messengers.split_logs(file, [log]))
        return
    records = _records(file)
    first = list(islice(records, SAMPLE_RECORDS))
    sample, everything = [record for _, record in first], chain(first, records)
    if not file.text_fields and not any(map(_is_conversation, sample)):
        if any(map(_logs, sample)):
            logs = [messengers.log_of(file, log) for _, record in everything for log in _logs(record)]
        elif any(map(messengers.is_message, sample)):
            logs = [messengers.log_of(file, (record for _, record in everything))]
        else:
            raise NoTextColumn(f"{file.name} holds no conversations. {_columns(sample)}", _NAME_THEM)
        yield from (("Its start", turns) for turns in messengers.split_logs(file, logs))
        return
    if file.text_fields:
        names = _named_columns(file, sample)
        yield from ((place, _pair(file, record, names)) for place, record in everything)
        return
    _note_other_columns(file, sample)
    for place, record in everything:
        if "completion" in record and str(record.get("label")).casefold() == "false":
            file.note(notes.UNWANTED_ANSWER)  # TRL's unpaired preferences hold bad answers too.
        else:
            yield place, _turns(file, record)


def _records(file: Opened) -> Iterator[tuple[str, Record]]:
    known = [normalized(name) for name in file.text_fields] or _KNOWN
    if _kind(file) != "json":
        return ((place, _with_lists(record)) for place, record in read_records(file, known))
    check_file_signature(file.name, file.start(), may_be_markup=False)
    return ((place, _lowered(value)) for place, value in _json_records(file, known))


def _json_records(file: Opened, known: list[str]) -> Iterator[tuple[str, Any]]:
    """The search for text would take a list of messages for the records, so known layouts come first."""

    def is_record(value: Any) -> bool:
        record = _lowered(value)
        named = file.text_fields and all(isinstance(record.get(name), str | float) for name in known)
        return bool(named or _is_conversation(record) or _logs(record))

    values = JsonParser(file).values()
    first = list(islice(values, 5))
    if any(is_record(parsed.value) for parsed in first):
        return ((f"Line {parsed.line}", parsed.as_written()) for parsed in chain(first, values))
    if len(first) == 1 and isinstance(first[0].value, dict):
        lists = [each for each in first[0].as_written().values() if isinstance(each, list)]
        if wrapped := [each for each in lists if any(map(is_record, each[:5]))]:
            return ((f"Record {number}", value) for number, value in enumerate(chain(*wrapped), 1))
    return find_records(file, known)[1]


def _lowered(value: Any) -> Record:
    return {normalized(key): each for key, each in value.items()} if isinstance(value, dict) else {}


def _with_lists(record: Record) -> Record:
    """A table's cell may spell a list of messages, in JSON or as pandas prints it."""
    for name, cell in record.items():
        if isinstance(cell, str) and re.match(r"""\s*\[\s*\{\s*["']""", cell):
            record[name] = messages if _are_messages(messages := _spelled_list(cell)) else cell
    return record


def _spelled_list(cell: str) -> Any:
    """Return the list that the cell spells, or else the cell."""
    for parse in (json.loads, ast.literal_eval) if cell.lstrip().startswith("[") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell.strip())
    return cell


def _are_messages(value: Any) -> bool:
    keys = _lowered(value[0]).keys() if isinstance(value, list) and value else set()
    return "role" in keys or ("from" in keys and not messengers.is_message(value[0]))


def _logs(record: Record) -> list[list[Any]]:
    """Return the logs in an export of one chat, or in Telegram's of a whole account."""
    chats = _lowered(record.get("chats")).get("list")
    lists = (_lowered(chat).get("messages") for chat in (chats if isinstance(chats, list) else [record]))
    return [each for each in lists if isinstance(each, list) and any(map(messengers.is_message, each[:5]))]


def _is_conversation(record: Record) -> bool:
    def has(names: tuple[str, ...]) -> bool:
        values = (record.get(name) for name in names)
        return any(isinstance(value, str | int | float) or _are_messages(value) for value in values)

    is_pair = has((*_QUESTIONS, "input")) and has(_ANSWERS)
    return _is_tree(record) or is_pair or _list_column(record) is not None


def _is_tree(record: Record) -> bool:
    return isinstance(record.get("mapping"), dict) and "current_node" in record


def _list_column(record: Record) -> str | None:
    return next((name for name in _LISTS if _are_messages(record.get(name))), None)


def _turns(file: Opened, record: Record) -> list[Turn]:
    if _is_tree(record):
        return list(chatgpt_turns(file, record))
    if listed := _list_column(record):
        return _system(file, record) + _listed_turns(file, record[listed])
    return _pair(file, record, _pair_columns(file, record))


def _pair_columns(file: Opened, record: Record) -> list[str]:
    """Return the user's columns, and then the assistant's."""
    questions, answers = ([name for name in names if name in record] for names in (_QUESTIONS, _ANSWERS))
    if "user" in questions and (len(questions) > 1 or ("input" in record and "assistant" not in record)):
        questions.remove("user")  # It says who asked.
    if "a" in answers and "b" in record:
        raise NoTextColumn(f"In {file.name}, 'a' and 'b' look like choices, not like an answer.", _NAME_THEM)
    if len(questions) > 1 or len(answers) > 1:
        doubtful = " or ".join(map(repr, questions if len(questions) > 1 else answers))
        whose = "user" if len(questions) > 1 else "assistant"
        raise NoTextColumn(f"In {file.name}, {doubtful} could be the {whose}'s text.", _NAME_THEM)
    return [*questions, *(name for name in _INPUTS if name in record), answers[0] if answers else ""]


def _note_other_columns(file: Opened, sample: list[Record]) -> None:
    """A column that rivals the questions in size, such as their choices, may be needed to answer them."""
    asked, sizes = 0, Counter[str]()
    for record in sample:
        if _is_conversation(record) and not _is_tree(record):
            # Beside a list of messages, `prompt` repeats the first.
            listed = _list_column(record)
            read = [listed, "prompt"] if listed else [*_pair_columns(file, record), "history"]
            asked += text_size(record[read[0]])
            others = (name for name in record if name not in (*read, *_SYSTEMS, "text"))
            sizes.update({name: text_size(record[name]) for name in others})
    if large := [name for name, size in sizes.items() if 2 * size > asked]:
        file.note(notes.OTHER_COLUMN, repr(large[0][:40]))


def _pair(file: Opened, record: Record, columns: list[str]) -> list[Turn]:
    *questions, answer = columns
    rest = {name: value for name, value in record.items() if name not in columns}
    turns = _system(file, rest) + _history(file, rest.get("history"))
    for role, name in [*(("user", name) for name in questions), ("assistant", answer)]:
        if _are_messages(value := record.get(name)):
            turns += _listed_turns(file, record[name])
        elif text := text_in(file, value).strip():
            if role == "assistant" and "\n#### " in text and _CALCULATION.search(text):
                file.note(notes.CALCULATIONS)
                text = _CALCULATION.sub("", text)
            turns.append(Turn(role, text))
    return turns


def _history(file: Opened, history: Any) -> list[Turn]:
    """Read the earlier exchanges: messages, or LLaMA-Factory's pairs."""
    history = _spelled_list(history) if isinstance(history, str) else history
    if _are_messages(history):
        return _listed_turns(file, history)
    turns = []
    for pair in history if isinstance(history, list) else [history]:
        if isinstance(pair, list | tuple) and len(pair) == 2:
            turns += [Turn("user", text_in(file, pair[0])), Turn("assistant", text_in(file, pair[1]))]
        elif text_in(file, pair).strip():
            file.note(notes.OTHER_COLUMN, "'history'")
    return turns


def _system(file: Opened, record: Record) -> list[Turn]:
    return [Turn("system", text_in(file, record[name]).strip()) for name in _SYSTEMS if name in record]


def _listed_turns(file: Opened, messages: list[Any]) -> list[Turn]:
    turns = []
    for message in map(_lowered, messages):
        speaker = str(message.get("role") or message.get("from") or "")
        if file.assistant and normalized(speaker) not in ROLES:  # The turns go by people's names.
            file.note(notes.MESSENGER, repr(file.assistant))
            speaker = "assistant" if normalized(speaker) == normalized(file.assistant) else "user"
        contents = (
            message[key] for key in ("content", "value", "text", "parts") if message.get(key) is not None
        )
        text = text_in(file, next(contents, None))
        if any(message.get(key) for key in _REASONING):
            file.note(notes.REASONING)
        is_call = bool(message.get("tool_calls") or message.get("function_call"))
        if text.strip() or not is_call:
            turns.append(Turn(speaker, text, message.get("weight") not in (0, "0", "0.0")))
        if is_call:
            turns.append(Turn("tool", ""))
    return turns


def _named_columns(file: Opened, sample: list[Record]) -> list[str]:
    names = [normalized(name) for name in file.text_fields]
    for name in names:
        if names.count(name) > 1:
            raise NoTextColumn(f"--text-field names {name!r} twice.", _NAME_THEM)
        if not any(name in record for record in sample):
            raise NoTextColumn(f"{file.name} has no column {name!r}. {_columns(sample)}", _NAME_THEM)
    if len(names) == 1 and not any(_are_messages(record.get(names[0])) for record in sample):
        raise NoTextColumn(f"The column {names[0]!r} of {file.name} holds no lists of messages.", _NAME_THEM)
    return names


def _columns(sample: list[Record]) -> str:
    names = list(dict.fromkeys(chain.from_iterable(sample)))
    return f"Its columns: {', '.join(repr(name[:40]) for name in names[:30]) or 'none'}."
