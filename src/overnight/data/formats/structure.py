"""Conversations are known by their structure: a role and a text, in order, whatever the keys or the container."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from overnight.data.formats.names import meaning_of, normalized, role_of, truth_of

Record = dict[str, Any]  # Its keys are in lower case.

_SIDES = ("question", "input", "context", "answer", "chosen", "rejected")
_LISTS = ("messages", "history")
_LOOKED_AT = 60
_SPELLED = re.compile(r"""\s*(\[\s*\{\s*["']|\{\s*["'](messages|conversations?)["'])""")
_SPELLED_MESSAGE = re.compile(r"\s*\{")
_TRANSCRIPT = re.compile(r"\n\n(Human|Assistant): ")
# In a table of texts by people and by models, these say who wrote each.
_CLASS = re.compile(r"label|source|class|category|origin|model|generat.*")


class Messages(list[Record]):
    """A list of messages, whose `speaker` key says who talks. Without one, each is a question with its answer."""

    def __init__(self, rows: Sequence[Record], speaker: str | None) -> None:
        super().__init__(rows)
        self.speaker = speaker


_FILLED = (str, int, float, Messages)


class Layout(NamedTuple):
    """The fields of a record that could hold each part of a conversation."""

    lists: list[str]
    questions: list[str]
    inputs: list[str]
    answers: list[str]


def lowered(value: Any) -> Record:
    return {key.strip().casefold(): each for key, each in value.items()} if isinstance(value, dict) else {}


def named(record: Record, meaning: str) -> list[str]:
    """Return the record's names that have this meaning. The list is shared, and must not be changed."""
    return _by_meaning(tuple(record))[meaning]


@lru_cache(256)
def _by_meaning(names: tuple[str, ...]) -> dict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for name in names:
        found[meaning_of(name)].append(name)
    return found


def as_record(value: Any) -> Record:
    """Return the value's fields, with `Messages` for each that holds or spells some."""
    if isinstance(value, str) and _SPELLED.match(value):
        value = _spelled(value)
    if isinstance(value, list):
        return {"messages": messages} if (messages := messages_in(value)) else {}
    record = lowered(value)
    for name, each in record.items():
        # Only what begins with a bracket or a line break can spell messages.
        if type(each) is not str or each[:1] in "[{ \n":
            record[name] = messages_in(each, meaning_of(name)) or each
    return record


def messages_in(value: Any, meaning: str = "") -> Messages | None:
    """Return the messages that a field holds. Under a name that promises some, less proof is needed."""
    if isinstance(value, str):
        if meaning in ("chosen", "rejected") and _TRANSCRIPT.match(value):
            parts = _TRANSCRIPT.split(value)
            value = list(zip(parts[1::2], parts[2::2], strict=True))
        elif (
            meaning in ("chosen", "rejected")
            and _SPELLED_MESSAGE.match(value)
            and _is_answer(message := _spelled(value))
        ):
            value = [message]
        elif _SPELLED.match(value) or (meaning in _LISTS and value.lstrip().startswith("[")):
            value = _spelled(value)
            # An answer may be JSON that only looks like messages: [{"role": "cook", "name": "Ann"}]
            meaning = meaning if meaning in _LISTS or _has_roles(value) else ""
        else:
            return None
    if isinstance(value, dict):
        if named(fields := lowered(value), "rejected"):  # Two sides of equal length are no table's columns.
            return None
        inner = named(fields, "messages") if meaning in _SIDES else None
        value = fields[inner[0]] if inner else transposed(value)
    if not (value and isinstance(value, list)) or isinstance(value[0], str):
        return None
    is_promised = meaning in _LISTS or meaning in _SIDES
    rows = list(map(_as_message, value[:_LOOKED_AT]))
    if (speaker := _speaker_key(rows, is_promised)) or (meaning in _LISTS and is_conversation(rows[0])):
        return Messages([*rows, *map(_as_message, value[_LOOKED_AT:])], speaker)
    return None


def _is_answer(value: Any) -> bool:
    """ShareGPT's sides are single messages, which a table spells out."""
    fields = lowered(value)
    return _has_text(fields) and any(
        role_of(fields[name]) == "assistant" for name in named(fields, "speaker")
    )


def _has_roles(value: Any) -> bool:
    first = value[0] if value and isinstance(value, list) else {}
    return isinstance(value, dict) or any(map(role_of, lowered(first).values()))


def _spelled(cell: str) -> Any:
    """Return what the cell spells in JSON or as pandas prints it, or else the cell."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=str, parse_float=str)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy prints no commas between the items of an array.
        return json.loads(json.dumps(ast.literal_eval(re.sub(r"\}\n *\{", "},{", cell.strip()))))
    return cell


def transposed(columns: dict[str, Any]) -> list[Record]:
    """Return the rows of a table that is stored by columns, or none if this is no such thing."""
    if not all(isinstance(each, list | dict) for each in columns.values()):
        return []
    if len(set(map(len, columns.values()))) != 1:
        return []
    cells = (each.values() if isinstance(each, dict) else each for each in columns.values())
    is_table = all(isinstance(each, list) or "".join(each).isdecimal() for each in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)] if is_table else []


def _as_message(item: Any) -> Record:
    """A message may also be `["user", "Hi"]` or `{"user": "Hi"}`, and an exchange `["Hi", "Hello"]`."""
    if isinstance(item, dict):
        if len(item) != 1 or not role_of(next(iter(item))):
            fields = lowered(item)
            if "role" not in fields and (flags := named(fields, "by user")):
                fields["role"] = "user" if truth_of(fields[flags[0]]) else "assistant"
            return fields
        (item,) = item.items()
    if not (isinstance(item, list | tuple) and len(item) == 2):
        return {"": item}
    return dict(zip(("role", "content") if role_of(item[0]) else ("question", "answer"), item, strict=True))


def _speaker_key(rows: list[Record], is_promised: bool) -> str | None:
    if is_promised and "role" in rows[0]:
        return "role"
    keys = dict.fromkeys(chain.from_iterable(rows))
    for key in sorted(keys, key=lambda key: meaning_of(key) != "speaker"):
        roles = [role for row in rows if (role := role_of(row.get(key)))]
        if 2 * len(roles) <= len(rows) or _CLASS.fullmatch(key):
            continue
        is_named, sides = (
            meaning_of(key) == "speaker",
            [role for role in roles if role in ("user", "assistant")],
        )
        changes = sum(one != other for one, other in pairwise(sides))
        # Chance would make every second pair differ.
        alternates = changes and (key == "role" or changes >= (0.3 if is_named else 0.8) * (len(sides) - 1))
        if (is_named and is_promised) or (alternates and any(_has_words(row, key) for row in rows)):
            return key
    return _key_of_names(rows, is_promised)


def _key_of_names(rows: list[Record], is_promised: bool) -> str | None:
    """The turns may go by other names, such as patient and doctor. With their times too, they are a log."""
    key = next((key for key in ("role", "speaker", "from") if key in rows[0]), None)
    if not (key and named(rows[0], "text")) or (key != "role" and named(rows[0], "time")):
        return None
    names = [str(row.get(key)) for row in rows]
    changes = sum(one != other for one, other in pairwise(names))
    alternates = len(set(names)) == 2 and changes >= max(3, 0.8 * len(names) - 1)
    return key if is_promised or (key != "from" and (alternates or named(rows[0], "group"))) else None


def _has_words(row: Record, speaker: str) -> bool:
    others = (each for key, each in row.items() if key != speaker and meaning_of(key) != "label")
    return any(isinstance(each, str | list | dict) for each in others)


def is_logged_message(value: Any) -> bool:
    """Tell whether this is one message of a log, in which the speakers are people."""
    record = lowered(value)
    if record.keys() >= {"date", "text", "type"}:  # Telegram's notices have no speaker.
        return True
    has_speaker = named(record, "speaker") or named(record, "asker")
    return bool(has_speaker and named(record, "text"))


def log_in(record: Record) -> list[Any] | None:
    lists = (record[name] for name in named(record, "messages") if type(record[name]) is list)
    return next((each for each in lists if any(map(is_logged_message, each[:5]))), None)


def layout_of(record: Record) -> Layout:
    lists = tuple([name for name, each in record.items() if type(each) is Messages])
    layout = _layout(tuple(record), lists, is_preference(record))
    if layout.questions and meaning_of(layout.questions[0]) == "text":
        # The text is the question, and `user` says who asked, unless the text only repeats the row.
        others, text = named(record, "asker") + layout.inputs, str(record[layout.questions[0]])
        if others and all(str(record[name]) in text for name in others + layout.answers):
            return layout._replace(questions=named(record, "asker"))
    return layout


@lru_cache(256)
def _layout(names: tuple[str, ...], with_messages: tuple[str, ...], has_rejected: bool) -> Layout:
    def first_of(*meanings: str) -> list[str]:
        return next(filter(None, map(_by_meaning(names).get, meanings)), [])

    questions, answers = (
        first_of("question", "foreign question"),
        first_of("answer", "foreign answer", "chosen"),
    )
    inputs, contexts, askers = first_of("input"), first_of("context"), first_of("asker")
    texts = [name for name in first_of("text") if name != "value" and name not in with_messages][:1]
    if has_rejected:
        answers = first_of("chosen") or answers
    if not answers:
        answers = (texts if questions else []) if texts else first_of("answerer")
    if answers and not questions:
        is_asker = askers and (answers == ["assistant"] or not (inputs or texts))
        questions = askers if is_asker else [] if inputs else texts
    if usual := [name for name in first_of("messages") if name in with_messages]:
        lists = usual[:1]
    elif answers and (questions or inputs or contexts):
        lists = []
    else:
        lists = [name for name in with_messages if name not in answers + first_of("rejected")]
    return Layout(lists, questions, inputs + contexts, answers)


def is_conversation(record: Record) -> bool:
    lists, questions, inputs, answers = layout_of(record)
    if lists or is_tree(record):
        return True
    filled = {name for name, each in record.items() if isinstance(each, _FILLED)}
    if filled.isdisjoint(questions + inputs):
        return any(isinstance(record[name], Messages) for name in answers)
    return (
        not filled.isdisjoint(answers)
        or is_preference(record)
        or any(_has_text(record[name]) for name in answers)
    )


def _has_text(value: Any) -> bool:
    fields = lowered(value)
    return any(isinstance(fields[name], str) for name in named(fields, "text"))


def is_tree(record: Record) -> bool:
    return isinstance(record.get("mapping"), dict) and "current_node" in record


def is_preference(record: Record) -> bool:
    """Tell whether a record has a rejected answer. Alone, `rejected` may be a flag instead."""
    if not (rejected := named(record, "rejected")):
        return False
    values = [record[name] for name in rejected if not isinstance(record[name], bool)]
    return any(named(record, "chosen") or (each and truth_of(each) is None) for each in values)


def children(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield what a wrapper holds, each with its key, which is empty in a list."""
    if isinstance(value, dict):
        return ((normalized(key), each) for key, each in value.items())
    return (("", each) for each in (value if isinstance(value, list) else ()))


def first_inside(value: Any, is_record: Callable[[Record], bool]) -> Record | None:
    """Find a record in a wrapper of any depth, looking only at the start of each list."""
    if is_record(record := as_record(value)):
        return record
    inner = (each for _, each in islice(children(value), 5 if isinstance(value, list) else _LOOKED_AT))
    return next(filter(None, (first_inside(each, is_record) for each in inner)), None)
