"""A chat template: messages in, and out the ids that `transformers`' `apply_chat_template` gives."""

import json
import re
import secrets
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate, chain
from typing import Any, NamedTuple, Self

import numpy as np
import tokenizers

from overnight.data.tokenizer.examples import TEXT, Arranger, Example, without_thought
from overnight.data.tokenizer.examples import Messages as Messages
from overnight.data.tokenizer.examples import TemplateRefusal as TemplateRefusal
from overnight.data.tokenizer.fast import FastTokenizer
from overnight.errors import OvernightError

TURN_START, TURN_END = "<|im_start|>", "<|im_end|>"
_GENERATION_PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
# Ollama knows a template only by its spelling, and this is the usual one.
CHATML = (
    "{% for message in messages %}"
    "{{'<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>' + '\\n'}}"
    "{% endfor %}" + _GENERATION_PROMPT
)
# The same text, with the tags from which `transformers` makes its mask of the assistant's tokens.
CHATML_WITH_TAGS = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' }}"
    "{% if message['role'] == 'assistant' %}"
    "{% generation %}{{ message['content'] + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ message['content'] + '<|im_end|>' }}{% endif %}{{ '\\n' }}"
    "{% endfor %}" + _GENERATION_PROMPT
)

# No text holds a lone surrogate, so this can mark a special token that a message only spells out.
_SPELLED = "\udc00"
_SURROGATE = re.compile("[\ud800-\udfff]")
# What follows a prompt can change no more of its end than this.
_SEAM_CHARACTERS, _SEAM_TOKENS = 64, 4
_WORTH_GIGATOKEN = 200_000  # Characters. It has to load the vocabulary first.
_LONG_TEXT_CHARACTERS = 2**14


@dataclass(frozen=True)
class Template:
    """A template as it is stored."""

    source: str
    variables: dict[str, str] = field(default_factory=dict)
    """The special tokens by name, such as `bos_token`."""
    eos_ids: tuple[int, ...] = ()
    date: str | None = None
    """What a template that prints the date is told in training, so that a cache can be built again."""


class Encoded(NamedTuple):
    ids: np.ndarray
    learned: np.ndarray
    """For each token, whether it is part of an answer, from the end of its prompt to its end token."""


class ChatTemplate:
    """A special token that a message spells out stays text. The methods are safe in several threads."""

    def __init__(
        self, template: Template, backend: tokenizers.Tokenizer, check_text: Callable[[str], None]
    ) -> None:
        self.template, self.source = template, template.source
        self._backend, self._check_text = backend, check_text
        added = backend.get_added_tokens_decoder()
        self._special = {token.content: (number, token) for number, token in added.items() if token.special}
        spellings = "|".join(map(re.escape, sorted(self._special, key=len, reverse=True))) or "(?!)"
        self._spelling = re.compile(spellings)
        self._alias_start = start = f"<{secrets.token_hex(8)}"
        self._aliases = {content: f"{start}{number}>" for content, (number, _) in self._special.items()}
        self._marker = re.compile(f"({_SPELLED})?({spellings})")
        self._last_ids = lru_cache(256)(lambda seam: self._encode(seam)[-_SEAM_TOKENS:])

    @property
    def is_chatml(self) -> bool:
        """Tell whether this is `CHATML` or its twin with tags, perhaps after a start token."""
        return self.source.removeprefix("{{ bos_token }}") in (CHATML, CHATML_WITH_TAGS)

    @cached_property
    def end_ids(self) -> tuple[int, ...]:
        """Return the tokens that end an answer. The first is the one that the template puts after it."""
        exchange = [{"role": "user", "content": "a"}, {"role": "assistant", "content": f"a{TEXT}"}]
        after = self._render(exchange, False).rpartition(TEXT)[2]
        own = [self._special[found[0]][0]] if (found := self._spelling.search(after)) else []
        return tuple(dict.fromkeys([*own, *self.template.eos_ids]))

    @cached_property
    def drops_system_prompt(self) -> bool:
        """Tell whether the template takes a system prompt, and leaves it out."""
        messages = [{"role": "system", "content": TEXT}, {"role": "user", "content": "a"}]
        try:
            return TEXT not in self._render(messages, True)
        except TemplateRefusal:
            return False

    def with_variables(self, variables: Mapping[str, Any]) -> Self:
        """Return this template with a request's own variables, such as `enable_thinking`."""
        escaped = json.loads(self._escaped(json.dumps(variables, ensure_ascii=False)))
        changed = type(self).__new__(type(self))
        vars(changed).update(vars(self), _encoder=self._encoder, _ids=self._ids, end_ids=self.end_ids)
        vars(changed).pop("_arranger", None)  # It renders with the variables that it was made with.
        changed.template = replace(self.template, variables=self.template.variables | escaped)
        return changed

    def prompt_ids(self, messages: Messages, begun: str = "") -> list[int]:
        """Return the conversation, with any start token, and the assistant's next turn as far as it has `begun`."""
        text = self._render(self._arranger.shown(messages), True)
        if begun:
            has_thought = begun.lstrip().startswith("<think>") or without_thought(begun) != begun
            text += ("" if has_thought else self.lead(messages)) + self._escaped(begun)
        return self._ids[self._encode(self._with_aliases(text))].tolist()

    def lead(self, messages: Messages) -> str:
        """Return what the template has a model write before its answer to these, if that has no reasoning."""
        try:
            return self._arranger.lead(messages)
        except TemplateRefusal:
            return ""

    def examples(self, messages: Messages) -> list[Example]:
        """Return the texts that a conversation is trained as. Most templates need only one."""
        return self._arranger.examples(messages)

    def training_text(self, messages: Messages) -> list[str]:
        """Return the examples in parts, for people to read. The loss is on the second, the fourth and so on."""
        parts, *others = self.examples(messages)
        for prompt, *following in others:
            parts[-1:] = [
                f"{parts[-1].rstrip()}\n[The next answer is an example of its own:]\n{prompt}",
                *following,
            ]
        return [part.replace(_SPELLED, "") for part in parts]

    def training_ids(self, conversations: Sequence[Messages]) -> list[Encoded]:
        """Return the rows that these conversations are trained as."""
        examples = [example for messages in conversations for example in self.examples(messages)]
        return [row for rows in self.encode(examples) for row in rows]

    def encode(self, examples: Sequence[Example]) -> list[list[Encoded]]:
        """Return the rows of each example. That is one row, unless an answer fuses with its prompt."""
        parted = [list(map(self._with_aliases, parts)) for parts in examples]
        size = sum(map(len, chain.from_iterable(parted)))
        if size > _WORTH_GIGATOKEN and self._fast:
            with self._fast.encoder(size) as encoder:
                return [self._rows(parts, *self._by_gigatoken(encoder, parts)) for parts in parted]
        return [
            self._rows(parts, *each) for parts, each in zip(parted, self._by_tokenizers(parted), strict=True)
        ]

    def _by_tokenizers(self, parted: list[Example]) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Yield each example's ids, and the numbers of the tokens that begin its later parts.

        A token belongs to the part in which it begins.
        """
        encodings = self._encoder.encode_batch(list(map("".join, parted)), add_special_tokens=False)
        for parts, encoding in zip(parted, encodings, strict=True):
            span: Callable[[int], Any] = encoding.token_to_chars
            tokens, ends = range(len(encoding)), accumulate(map(len, parts[:-1]))
            yield np.array(encoding.ids, np.uint32), [bisect_left(tokens, (at, 0), key=span) for at in ends]

    def _by_gigatoken(self, encoder: Any, parts: Example) -> tuple[np.ndarray, list[int]]:
        """Return the same, several times as fast. gigatoken gives no offsets, but the tokens' sizes add up to them."""
        texts = [part.encode() for part in parts]
        if not (self._fast and self._fast.takes(text := b"".join(texts))):
            return next(self._by_tokenizers([parts]))
        ids = encoder.encode(text)
        ends = self._token_sizes.take(ids).cumsum()
        return ids, [at and int(ends.searchsorted(at)) + 1 for at in accumulate(map(len, texts[:-1]))]

    def _rows(self, parts: list[str], ids: np.ndarray, borders: list[int]) -> list[Encoded]:
        rows, learned = [], np.zeros(len(ids), bool)
        for number in range(1, len(parts), 2):
            start, before = borders[number - 1], parts[number - 1][-_SEAM_CHARACTERS:]
            last = self._last_ids(before[max(0, before.rfind(self._alias_start)) :])
            if ids[start - len(last) : start].tolist() == last:
                learned[start : borders[number]] = True
            else:
                rows.append(self._apart("".join(parts[:number]), parts[number]))
        return [Encoded(self._ids.take(ids), learned), *rows] if len(rows) < len(parts) // 2 else rows

    def _apart(self, prompt: str, answer: str) -> Encoded:
        """Encode an answer after the very tokens of its prompt, which it would change: two line breaks may be one."""
        asked = self._encode(prompt)
        # Encoded alone, a text may gain a space in front. So it follows whatever it does not fuse with.
        for anchor in (prompt, "\n", "0", ""):
            before, both = self._encode(anchor), self._encode(anchor + answer)
            if both[: len(before)] == before:
                break
        ids = self._ids[asked + both[len(before) :]]
        return Encoded(ids, np.arange(len(ids)) >= len(asked))

    def _encode(self, text: str) -> list[int]:
        return encode_aside(self._encoder, text)

    @cached_property
    def _arranger(self) -> Arranger:
        ends = [self._backend.id_to_token(end) or "" for end in self.end_ids]
        return Arranger(
            partial(self._render, date=self.template.date), self._escaped, ends, _cues(self.source)
        )

    def _escaped(self, text: str) -> str:
        if found := not text.isascii() and _SURROGATE.search(text):
            raise OvernightError(
                f"A message holds {found[0]!r}, which is no Unicode character.", "Give it in UTF-8."
            )
        self._check_text(text)
        return self._spelling.sub(lambda found: _SPELLED + found[0], text)

    def _render(self, messages: Messages, add_generation_prompt: bool, date: str | None = None) -> str:
        now = datetime.fromisoformat(date) if date else datetime.now()
        given = {"messages": messages, "add_generation_prompt": add_generation_prompt}
        try:
            return _compiled(self.source).render(
                self.template.variables | given, tools=None, documents=None, strftime_now=now.strftime
            )
        except Exception as error:  # A template is a stranger's program, and may fail in any way.
            raise TemplateRefusal(
                f"The model's chat template refuses these messages: {error}",
                "Give turns of the user and the assistant in alternation, perhaps without a system prompt.",
            ) from None

    # The template's markers must be read as tokens, and the same letters in a message as text. Encoding the
    # pieces apart would give other ids, so each marker is replaced by an alias that no message can know.

    @cached_property
    def _encoder(self) -> tokenizers.Tokenizer:
        encoder = tokenizers.Tokenizer.from_str(self._backend.to_str())
        encoder.encode_special_tokens, encoder.post_processor = True, None  # It may trim the offsets.
        encoder.add_tokens(
            [
                tokenizers.AddedToken(
                    self._aliases[content], lstrip=each.lstrip, rstrip=each.rstrip, normalized=each.normalized
                )
                for content, (_, each) in self._special.items()
            ]
        )
        return encoder

    @cached_property
    def _fast(self) -> FastTokenizer | None:
        return FastTokenizer.of(json.loads(self._encoder.to_str()))

    @cached_property
    def _token_sizes(self) -> np.ndarray:
        """The bytes in each token of a byte-level `_encoder`."""
        vocabulary, sizes = self._encoder.get_vocab(), np.zeros(len(self._ids), np.int64)
        sizes[list(vocabulary.values())] = list(map(len, vocabulary))
        return sizes

    @cached_property
    def _ids(self) -> np.ndarray:
        ids = np.arange(max(self._encoder.get_vocab().values()) + 1)
        for content, (number, _) in self._special.items():
            ids[self._encoder.token_to_id(self._aliases[content])] = number
        return ids

    def _with_aliases(self, text: str) -> str:
        if text.isascii():  # It has no mark, and this search is quicker.
            return self._spelling.sub(lambda found: self._aliases[found[0]], text)
        aliased = self._marker.sub(lambda found: found[2] if found[1] else self._aliases[found[2]], text)
        return _SURROGATE.sub("", aliased)


def encode_aside(backend: tokenizers.Tokenizer, text: str) -> list[int]:
    """Encode a text, and let other threads run meanwhile if it is long. Only the batch methods release the GIL."""
    if len(text) < _LONG_TEXT_CHARACTERS:
        return backend.encode(text, add_special_tokens=False).ids
    return backend.encode_batch_fast([text], add_special_tokens=False)[0].ids


def _cues(source: str) -> set[str]:
    """Return the words that a template looks for in a text, such as `/no_think`."""
    from jinja2 import nodes

    tree, sought = _compiled(source).environment.parse(source), []
    for test in tree.find_all(nodes.Compare):
        # `'content' in message` asks for a key.
        is_key = (
            isinstance(test.ops[0].expr, nodes.Name) and str(getattr(test.expr, "value", "")).isidentifier()
        )
        if test.ops[0].op in ("in", "notin") and not is_key:
            sought.append(test.expr)
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in ("startswith", "endswith"):
            sought += call.args
    return {each.value for each in sought if isinstance(each, nodes.Const) and isinstance(each.value, str)}


@cache
def _compiled(source: str) -> Any:
    """Compile a template in jinja2's sandbox, with the tags, filters and options of `transformers`."""
    from jinja2 import TemplateError, ext, sandbox

    class Generation(ext.Extension):
        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def raise_exception(message: str) -> None:
        raise TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    template = environment.from_string(source)
    template.globals = dict(template.globals)  # Each rendering copies them, which is slow for a ChainMap.
    return template
