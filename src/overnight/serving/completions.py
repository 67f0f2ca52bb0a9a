"""A checked request becomes a job: the text to generate, and how OpenAI's API spells it, whole or in chunks."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from overnight.models.answering import PromptTooLong, Reply, plain_messages, require_chat
from overnight.models.engine import Engine
from overnight.models.generation import Continuation, encode_prompt, last_ids
from overnight.serving.bodies import MAX_TOKENS, Body, ChatBody, CompletionBody
from overnight.serving.logprobs import logprobs_of
from overnight.serving.refusal import Refusal
from overnight.serving.scheduler import Scheduler

_OPENAI_COMPLETION_TOKENS = 16


@dataclass(frozen=True)
class Served:
    id: str
    name: str  # The user typed this.
    engine: Engine


@dataclass(frozen=True)
class Piece:
    """A piece is more text for one choice. Its last piece says why it ended."""

    index: int
    text: str
    finish_reason: str | None = None
    logprobs: dict[str, Any] | None = None


class Job(ABC):
    """Building a job checks its prompt. `pieces` follows its rows, one after another, while the engine runs them."""

    id_prefix: str
    whole_object: str
    chunk_object: str
    rows: list[Continuation]

    def __init__(self, served: Served, body: Body) -> None:
        self.body, self.engine = body, served.engine
        identity = self.id_prefix + secrets.token_hex(12)
        self.header: dict[str, Any] = {"id": identity, "created": int(time.time()), "model": served.id}

    @abstractmethod
    def pieces(self, scheduler: Scheduler) -> AsyncIterator[Piece]: ...

    @abstractmethod
    def _content(self, text: str, is_first: bool) -> dict[str, Any]: ...

    async def whole(self, pieces: AsyncIterator[Piece]) -> dict[str, Any]:
        choices, text = [], ""
        async for piece in pieces:
            text += piece.text
            if piece.finish_reason:
                choices.append(self._choice(piece, text, True))
                text = ""
        return self.header | {"object": self.whole_object, "choices": choices, "usage": self._usage()}

    async def events(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[str]:
        header, is_first = self.header | {"object": self.chunk_object}, True
        try:
            async for piece in pieces:
                if piece.text or piece.finish_reason or is_first:
                    yield _event(header | {"choices": [self._choice(piece, piece.text, is_first)]})
                is_first = piece.finish_reason is not None
        except Refusal as refusal:  # The status has been sent already.
            yield _event(refusal.body())
            return
        if self.body.stream_options.include_usage:
            yield _event(header | {"choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _choice(self, piece: Piece, text: str, is_first: bool) -> dict[str, Any]:
        ending = {"logprobs": piece.logprobs, "finish_reason": piece.finish_reason}
        return {"index": piece.index} | self._content(text, is_first) | ending

    def _usage(self) -> dict[str, int]:
        prompt = sum(len(row.prompt_ids) for row in self.rows[:: self.body.n])
        completion = sum(len(row.ids) for row in self.rows)
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


class ChatJob(Job):
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, served: Served, body: ChatBody) -> None:
        super().__init__(served, body)
        require_chat(self.engine.tokenizer, served.name)
        messages, sampling = plain_messages(body.messages), body.sampling(MAX_TOKENS)
        reply = Reply(self.engine, messages, sampling, body.stop, body.chat_template_kwargs)
        self.rows = [*reply.siblings(body.n)]
        self.header["dropped_messages"] = reply.dropped_messages

    async def pieces(self, scheduler: Scheduler) -> AsyncIterator[Piece]:
        for index, row in enumerate(self.rows):
            yield Piece(index, "")
            async for text in scheduler.text_of(row):
                yield Piece(index, text)
            yield Piece(index, "", row.finish_reason)

    def _content(self, text: str, is_first: bool) -> dict[str, Any]:
        message = ({"role": "assistant"} if is_first else {}) | {"content": text}
        return {"delta" if self.body.stream else "message": message}


class CompletionJob(Job):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"
    body: CompletionBody

    def __init__(self, served: Served, body: CompletionBody) -> None:
        super().__init__(served, body)
        engine, sampling = self.engine, body.sampling(_OPENAI_COMPLETION_TOKENS)
        self._prompts: list[str | list[int]] = []
        self.rows = []
        for prompt in body.prompts(engine.vocab_size):
            ids = encode_prompt(engine, prompt) if isinstance(prompt, str) else prompt
            if (most := body.truncate_prompt_tokens) and len(ids) > most:
                prompt = ids = last_ids(ids, most, engine.bos_ids if isinstance(prompt, str) else ())
            self._prompts.append(prompt)
            if len(ids) > engine.context:
                raise PromptTooLong("The prompt", len(ids), engine.context)
            self.rows += Continuation(engine, ids, sampling, stop=body.stop).siblings(body.n)

    async def pieces(self, scheduler: Scheduler) -> AsyncIterator[Piece]:
        body, tokenizer = self.body, self.engine.tokenizer
        for index, row in enumerate(self.rows):
            prompt, logprobs = self._prompts[index // body.n], None
            if body.echo:
                yield Piece(index, prompt if isinstance(prompt, str) else tokenizer.decode(prompt))
            async for text in scheduler.text_of(row):
                yield Piece(index, text)
            if body.logprobs is not None:
                added = len(row.prompt_ids) - len(
                    tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
                )
                logprobs = await scheduler.call(
                    partial(logprobs_of, self.engine, row, added, body.echo, body.logprobs)
                )
            yield Piece(index, "", row.finish_reason, logprobs)

    def _content(self, text: str, is_first: bool) -> dict[str, Any]:
        return {"text": text}


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
