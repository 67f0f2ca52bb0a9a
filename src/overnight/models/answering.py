"""A chat model answers a conversation, of which it reads as many whole turns as fit its context."""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import ChatTemplate, Messages
from overnight.errors import OvernightError, shell_command
from overnight.models.engine import Engine
from overnight.models.generation import Continuation, Sampling

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}


class PromptTooLong(OvernightError):
    def __init__(self, what: str, tokens: int, context: int) -> None:
        super().__init__(
            f"{what} is too long: it takes {tokens:,} tokens, and the model's context is {context:,}.",
            "Shorten it, or use a model with a longer context.",
        )


class Reply(Continuation):
    """A reply is the assistant's next turn. It ends at an end token, or when it fills the context with its question.

    `dropped_messages` counts the oldest messages that the prompt lacks. A long answer displaces more as it grows.
    A last message of the assistant's is the start of the answer, of which the rest is yielded. `variables` are
    given to the chat template.
    """

    def __init__(
        self,
        engine: Engine,
        messages: Messages,
        sampling: Sampling,
        stop: Sequence[str] = (),
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        chat, context, begun = require_chat(engine.tokenizer, "MODEL"), engine.context, ""
        chat = chat.with_variables(variables) if variables else chat
        if len(messages) > 1 and messages[-1]["role"] == "assistant":
            messages, begun = messages[:-1], messages[-1]["content"]
        self._history = _History(chat, messages, begun)
        if (least := len(self._history.prompt(1))) >= context:
            raise PromptTooLong("The last message, with its template and any system prompt,", least, context)
        ids, self.dropped_messages = self._history.within(context - min(sampling.max_tokens, context // 4))
        self._lead = "" if begun else chat.lead(self._history.messages(1))
        engine.tokenizer.require_row(max(ids, default=0))
        sampling = dataclasses.replace(sampling, max_tokens=min(sampling.max_tokens, context - least))
        super().__init__(engine, ids or [engine.tokenizer.start_id], sampling, ends=chat.end_ids, stop=stop)

    def _text_of(self, ids: Iterable[int]) -> Iterator[str]:
        """Leave out what the template has every answer begin with, such as the end of an empty thought."""
        pieces, start = super()._text_of(ids), ""
        for piece in pieces:
            start += piece
            if start == self._lead or not self._lead.startswith(start):
                break
            yield ""
        yield start.removeprefix(self._lead)
        yield from pieces

    def _slid(self, window: list[int]) -> list[int]:
        return self._history.within(self._engine.context * 3 // 4 - len(self.ids))[0] + self.ids


class _History:
    """A turn begins with the user's message. The system prompt and the last turn are always kept."""

    def __init__(self, chat: ChatTemplate, messages: Messages, begun: str) -> None:
        roles = [message["role"] for message in messages]
        first = next((at for at, role in enumerate(roles) if role != "system"), len(roles))
        later = (at for at in range(first + 1, len(roles)) if roles[at] == "user" != roles[at - 1])
        self._starts = starts = [first, *later]
        self.messages = lambda turns: [*messages[:first], *messages[starts[-turns] :]]
        self.prompt = cache(lambda turns: chat.prompt_ids(self.messages(turns), begun))

    def within(self, room: int) -> tuple[list[int], int]:
        """Return the prompt of as many turns as fit, and how many messages it lacks."""
        # Doubling from the end keeps the work in proportion to the context, however long the conversation is.
        most, starts = 1, self._starts
        while most < len(starts) and len(self.prompt(most)) <= room:
            most = min(2 * most, len(starts))
        fitting = bisect_left(range(1, most + 1), True, most // 2, key=lambda n: len(self.prompt(n)) > room)
        turns = max(1, fitting)
        return self.prompt(turns), starts[-turns] - starts[0]


def require_chat(tokenizer: Tokenizer, name: str) -> ChatTemplate:
    if tokenizer.chat is None:
        tune = shell_command("overnight", "train", "dolly", "--from", name, "--time", "30m")
        raise OvernightError(
            f"{name} is a base model: it continues text, and has no chat template.",
            f"To make a chat model of it, tune it on conversations, your own or a public set: {tune}\n"
            f"To continue text: {shell_command('overnight', 'sample', name)}",
        )
    return tokenizer.chat


def plain_messages(given: Any) -> list[dict[str, str]]:
    """Check messages in OpenAI's form, and return each as a role and its text."""
    remedy = 'Give a list such as [{"role": "user", "content": "Hello"}].'
    if not (isinstance(given, list | tuple) and given):
        raise OvernightError("There are no messages to answer.", remedy)
    messages = []
    for number, message in enumerate(given):
        if not isinstance(message, Mapping) or str(message.get("role")) not in _ROLES:
            raise OvernightError(f"Message {number} has none of the roles {', '.join(_ROLES)}.", remedy)
        content = message.get("content")
        if content is None and message["role"] == "assistant":  # It called a tool instead.
            content = ""
        if isinstance(content, list) and all(map(_is_text_part, content)):
            content = "\n".join(part["text"] for part in content)
        if not isinstance(content, str):
            raise OvernightError(
                f"The content of message {number} is not text, which is all a model reads.", remedy
            )
        messages.append({"role": _ROLES[message["role"]], "content": content})
    return messages


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)
