"""A checked request becomes a job: the text to generate, and how OpenAI's API spells it, whole or in chunks."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from overnight.models.answering import PromptTooLong, Reply, plain_messages, require_chat
from overnight.models.generation import Continuation, encode_prompt, last_ids
from overnight.models.loading import LoadedModel
from overnight.serving.bodies import MAX_TOKENS, Body, ChatBody, CompletionBody
from overnight.serving.logprobs import Logprobs
from overnight.serving.refusal import Refusal

_OPENAI_COMPLETION_TOKENS = 16


@dataclass(frozen=True)
class Served:
    id: str
    name: str  # The user typed this.
    loaded: LoadedModel


@dataclass(frozen=True)
class Piece:
    """This is more text for one choice. Its last piece says why it ended."""

    index: int
    text: str
    finish_reason: str | None = None
    logprobs: dict[str, Any] | None = None


class Job(ABC):
    """Building one checks the prompt. Only `pieces` runs the model."""

    id_prefix: str
    whole_object: str
    chunk_object: str
    rows: list[Continuation]

    def __init__(self, served: Served, body: Body) -> None:
        self.body = body
        identity = self.id_prefix + secrets.token_hex(12)
        self.header: dict[str, Any] = {"id": identity, "created": int(time.time()), "model": served.id}

    @abstractmethod
    def pieces(self) -> Iterator[Piece]: ...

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
        require_chat(served.loaded.tokenizer, served.name)
        reply = Reply(served.loaded, plain_messages(body.messages), body.sampling(MAX_TOKENS), stop=body.stop)
        self.rows = [*reply.siblings(body.n)]
        self.header["dropped_messages"] = reply.dropped_messages

    def pieces(self) -> Iterator[Piece]:
        for index, row in enumerate(self.rows):
            yield Piece(index, "")
            yield from (Piece(index, text) for text in row)
            yield Piece(index, "", row.finish_reason)

    def _content(self, text: str, is_first: bool) -> dict[str, Any]:
        message = ({"role": "assistant"} if is_first else {}) | {"content": text}
        return {"delta" if self.body.stream else "message": message}


class CompletionJob(Job):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"
    body: CompletionBody

    def __init__(self, served: Served, body: CompletionBody) -> None:
        super().__init__(served, body)
        loaded = self._loaded = served.loaded
        sampling = body.sampling(_OPENAI_COMPLETION_TOKENS)
        self._prompts: list[str | list[int]] = []
        self.rows = []
        for prompt in body.prompts(loaded.model.vocab_size):
            ids = encode_prompt(loaded, prompt) if isinstance(prompt, str) else prompt
            if (most := body.truncate_prompt_tokens) and len(ids) > most:
                prompt = ids = last_ids(ids, most, loaded.model.bos_ids if isinstance(prompt, str) else ())
            self._prompts.append(prompt)
            if len(ids) > loaded.model.context:
                raise PromptTooLong("The prompt", len(ids), loaded.model.context)
            self.rows += Continuation(loaded, ids, sampling, stop=body.stop).siblings(body.n)

    def pieces(self) -> Iterator[Piece]:
        body, loaded = self.body, self._loaded
        for index, row in enumerate(self.rows):
            prompt, logprobs = self._prompts[index // body.n], None
            if body.echo:
                yield Piece(index, prompt if isinstance(prompt, str) else loaded.tokenizer.decode(prompt))
            if body.logprobs is not None:
                own = loaded.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
                added = len(row.prompt_ids) - len(own)
                logprobs = Logprobs(loaded, row.prompt_ids, added, body.echo, body.logprobs)
            yield from (Piece(index, text) for text in row.pieces(logprobs.observe if logprobs else None))
            yield Piece(index, "", row.finish_reason, logprobs.as_json() if logprobs else None)

    def _content(self, text: str, is_first: bool) -> dict[str, Any]:
        return {"text": text}


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
