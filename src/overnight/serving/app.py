"""The routes: the page's files, and OpenAI's API under /v1."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import resources
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from overnight.errors import OvernightError
from overnight.models.answering import PromptTooLong
from overnight.reporter import Reporter
from overnight.serving.bodies import Body, ChatBody, CompletionBody
from overnight.serving.completions import ChatJob, CompletionJob, Job, Served
from overnight.serving.refusal import Refusal
from overnight.serving.scheduler import Scheduler

# The types are named here because Windows' registry, which `mimetypes` reads, often has the script's wrong.
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_MOST_FIELDS_WARNED_OF = 50
_LARGE_BODY_BYTES = 2**17
_PATIENCE_SECONDS = 120  # A client that reads nothing for so long loses its place.


def build_app(models: list[Served], scheduler: Scheduler, reporter: Reporter) -> Starlette:
    api = _Api(models, scheduler, reporter)
    routes = [
        *(Route(path, _page_file) for path in _PAGE),
        Route("/v1/models", api.list_models),
        Route("/v1/models/{name:path}", api.show_model),
        Route("/v1/chat/completions", api.chat, methods=["POST"]),
        Route("/v1/completions", api.complete, methods=["POST"]),
    ]
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys([Refusal, OvernightError, HTTPException], _refuse)
    )


async def _page_file(request: Request) -> Response:
    name, media_type = _PAGE[request.scope["path"]]
    content = (resources.files(__package__) / "page" / name).read_bytes()
    return Response(content, headers=_PAGE_HEADERS, media_type=media_type)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        known = "GET /v1/models, POST /v1/chat/completions and POST /v1/completions"
        asked = f"{request.method} {request.scope['path'][:100]}"
        error = Refusal(error.status_code, "unknown_url", f"There is no {asked}. The API has {known}.")
    elif not isinstance(error, Refusal):
        code = "context_length_exceeded" if isinstance(error, PromptTooLong) else "invalid_value"
        error = Refusal(400, code, str(error))
    return error.response()


class _Api:
    def __init__(self, models: list[Served], scheduler: Scheduler, reporter: Reporter) -> None:
        self._models, self._scheduler, self._reporter = models, scheduler, reporter
        self._started = int(time.time())
        self._warned_of: set[str] = set()
        # Tokenizing a large prompt takes seconds and much memory, so those take turns, apart from the others.
        self._large_prompts = ThreadPoolExecutor(1, "overnight-prompts")

    async def list_models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._described(model) for model in self._models]})

    async def show_model(self, request: Request) -> Response:
        return JSONResponse(self._described(self._named(request.path_params["name"])))

    async def chat(self, request: Request) -> Response:
        body = ChatBody.read(request.scope["body"])
        return self._answer(request, partial(ChatJob, self._model_for(body), body))

    async def complete(self, request: Request) -> Response:
        body = CompletionBody.read(request.scope["body"])
        return self._answer(request, partial(CompletionJob, self._model_for(body), body))

    def _answer(self, request: Request, build: Callable[[], Job]) -> Response:
        is_large = len(request.scope["body"]) > _LARGE_BODY_BYTES
        return _Answer(build, self._large_prompts if is_large else None, self._scheduler)

    def _model_for(self, body: Body) -> Served:
        for name in sorted(body.unread - self._warned_of)[: _MOST_FIELDS_WARNED_OF - len(self._warned_of)]:
            self._warned_of.add(name)
            self._reporter.warn(f"A client sent {name[:60]!r}, which this server does not read.")
        return self._named(body.model) if body.model else self._models[0]

    def _named(self, name: str) -> Served:
        known = {model.name: model for model in self._models} | {model.id: model for model in self._models}
        if name not in known:
            served = ", ".join(model.id for model in self._models)
            raise Refusal(
                404, "model_not_found", f"There is no model {name[:100]!r}. Choose from: {served}.", "model"
            )
        return known[name]

    def _described(self, model: Served) -> dict[str, Any]:
        ours = {"chat": model.engine.tokenizer.chat is not None, "context_length": model.engine.context}
        return {"id": model.id, "object": "model", "created": self._started, "owned_by": "overnight"} | ours


class _Answer(Response):
    """An answer holds a place, and its rows run, until it is sent or its client has left."""

    def __init__(self, build: Callable[[], Job], builder: Executor | None, scheduler: Scheduler) -> None:
        self._build, self._builder, self._scheduler = build, builder, scheduler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._scheduler.place():
            job = await asyncio.get_running_loop().run_in_executor(self._builder, self._build)
            with self._scheduler.running(job.engine, job.rows):
                pieces, response = job.pieces(self._scheduler), Response()
                if job.body.stream:
                    # The second header keeps nginx from holding the stream back.
                    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
                    response = StreamingResponse(
                        job.events(pieces), headers=headers, media_type="text/event-stream"
                    )
                else:
                    response = JSONResponse(await job.whole(pieces))
                with suppress(TimeoutError):
                    await response(scope, receive, partial(_send_in_time, send))


async def _send_in_time(send: Send, message: Message) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        await send(message)
