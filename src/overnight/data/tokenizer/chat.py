"""A chat template: messages in, and out the ids that `transformers`' `apply_chat_template` gives."""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from overnight.errors import OvernightError

Messages = Sequence[Mapping[str, Any]]  # Each has a `role` and a `content`. A `weight` of 0 is not learned.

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

# No text holds a lone surrogate, so these can mark places in a message on its way through the template.
_SPELLED, _ANSWER_START, _ANSWER_END = "\udc00", "\udc01", "\udc02"
_SURROGATE = re.compile("[\ud800-\udfff]")
_EMPTY_THOUGHT = re.compile(r"<think>\s*</think>\s*")


class TemplateRefusal(OvernightError):
    """The template does not take these messages: some allow no system prompt, or only turns that alternate."""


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
    """For each token, whether it is the assistant's text or the end token after that."""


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
        secret = secrets.token_hex(8)
        self._aliases = {content: f"<{secret}{number}>" for content, (number, _) in self._special.items()}
        self._marker = re.compile(f"({_SPELLED})?({spellings})")

    @property
    def is_chatml(self) -> bool:
        """Tell whether this is `CHATML` or its twin with tags, perhaps after a start token."""
        return self.source.removeprefix("{{ bos_token }}") in (CHATML, CHATML_WITH_TAGS)

    @cached_property
    def end_ids(self) -> tuple[int, ...]:
        """Return the tokens that end an answer. The first is the one that the template puts after it."""
        exchange = [{"role": "user", "content": "a"}, {"role": "assistant", "content": f"a{_ANSWER_END}"}]
        after = self._render(exchange, False).rpartition(_ANSWER_END)[2]
        own = [self._special[found[0]][0]] if (found := self._spelling.search(after)) else []
        return tuple(dict.fromkeys([*own, *self.template.eos_ids]))

    def prompt_ids(self, messages: Messages) -> list[int]:
        """Return the conversation and the header of the assistant's next turn, with any start token."""
        text = self._with_aliases(self._render(self._escaped(messages), True))
        return self._ids[self._encoder.encode(text, add_special_tokens=False).ids].tolist()

    def training_text(self, messages: Messages) -> list[str]:
        """Return the conversation in parts. The loss is on the second, the fourth and so on."""
        return [part.replace(_SPELLED, "") for part in self._parts(messages)]

    def training_ids(self, conversations: Sequence[Messages]) -> list[Encoded]:
        """Encode whole conversations, on all cores."""
        parted = [list(map(self._with_aliases, self._parts(messages))) for messages in conversations]
        rows = self._encoder.encode_batch(list(map("".join, parted)), add_special_tokens=False)
        encoded = []
        for parts, row in zip(parted, rows, strict=True):
            # A token belongs to the part in which it ends.
            borders = np.cumsum(list(map(len, parts)))
            ends = np.fromiter((end for _, end in row.offsets), np.int64, len(row))
            encoded.append(Encoded(self._ids[row.ids], np.searchsorted(borders, ends) % 2 == 1))
        return encoded

    def _parts(self, messages: Messages) -> list[str]:
        marked = self._escaped(messages)
        for message, given in zip(marked, messages, strict=True):
            if message["role"] == "assistant" and given.get("weight") != 0:
                message["content"] = _marked(message["content"])
        *turns, rest = self._render(marked, False, self.template.date).split(_ANSWER_END)
        if not turns:
            raise TemplateRefusal("The chat template leaves out the assistant's answers.")
        parts: list[str] = []
        taken = 0
        for turn, following in zip(turns, [*turns[1:], rest], strict=True):
            before, found, answer = turn[taken:].partition(_ANSWER_START)
            earlier, header, inserted = before.rpartition(self._header)
            # Qwen3's template cuts an answer up at `</think>`, or puts an empty thought before it. No prompt
            # holds that, so the model must learn to write it.
            if not found or _EMPTY_THOUGHT.fullmatch(inserted):
                before, answer = earlier + header, inserted + answer
            end = self._spelling.match(following, len(following) - len(following.lstrip()))
            taken = end.end() if end else 0
            parts += [before, answer + following[:taken]]
        if not taken and self.end_ids:  # Without one, the model would never learn to stop.
            parts[-1] += self._backend.id_to_token(self.end_ids[0]) or ""
        return [*parts, rest[taken:]]

    @cached_property
    def _header(self) -> str:
        question = [{"role": "user", "content": "a"}]
        added = self._render(question, True).removeprefix(self._render(question, False))
        return added.partition("<think>")[0] or "\n"

    def _escaped(self, messages: Messages) -> list[dict[str, str]]:
        escaped = []
        for message in messages:
            role, content = message["role"], message["content"]
            if found := _SURROGATE.search(role + content):
                raise OvernightError(
                    f"A message holds {found[0]!r}, which is no Unicode character.", "Give it in UTF-8."
                )
            self._check_text(f"{role}\n{content}")
            role, content = (self._spelling.sub(_SPELLED + r"\g<0>", text) for text in (role, content))
            escaped.append({"role": role, "content": content})
        return escaped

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
    def _ids(self) -> np.ndarray:
        ids = np.arange(max(self._encoder.get_vocab().values()) + 1)
        for content, (number, _) in self._special.items():
            ids[self._encoder.token_to_id(self._aliases[content])] = number
        return ids

    def _with_aliases(self, text: str) -> str:
        aliased = self._marker.sub(lambda found: found[2] if found[1] else self._aliases[found[2]], text)
        return _SURROGATE.sub("", aliased)


def _marked(answer: str) -> str:
    """Mark an answer's ends, inside the white space that a template may trim."""
    text = answer.strip()
    before, _, after = answer.partition(text) if text else (answer, "", "")
    return f"{before}{_ANSWER_START}{text}{_ANSWER_END}{after}"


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
    return environment.from_string(source)
