"""A teacher at an OpenAI-compatible address. Nothing goes anywhere else: redirects are not followed."""

import ipaddress
import logging
import math
import os
import queue
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import httpx

from overnight.addresses import VARIABLE, full_address, public_name, redact_record
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.teaching.teachers import Prompt, Replies, Teacher, is_past

KEY_VARIABLE = "OVERNIGHT_TEACHER_KEY"
_REQUESTS_AT_ONCE = 4  # Ollama and llama-server queue those that they have no slot for.
_FIRST_TIMEOUT, _LAST_TIMEOUT = (
    60.0,
    480.0,
)  # It doubles with each time-out, since a slow machine is no fault.
_RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
_LONGEST_WAIT = 120
_MOST_FAILURES_IN_A_ROW = 8
_REPLY_TOKENS = 2048  # A reasoning model thinks within this limit too.
_OPTIONAL = ("max_tokens", "temperature", "seed")


class _Failure(Exception):
    """One request has failed. `wait` is None if it would fail again."""

    def __init__(self, reason: str, wait: float | None = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class RemoteTeacher(Teacher):
    def __init__(self, address: str, model: str | None, reporter: Reporter) -> None:
        self._public, self._model, self._reporter = public_name(address), model, reporter
        self._shown = self._public.partition("#")[0]
        super().__init__(f"{model} at {self._shown}" if model else self._shown)
        self._refused: set[str] = set()  # The optional fields that this server does not take.
        self._is_announced = False
        self._retries, self._timeout = 0, _FIRST_TIMEOUT

    def replies(self, prompts: Iterable[Prompt], deadline: float | None) -> Replies:
        self._prepare()
        waiting, done, stopped = iter(prompts), queue.SimpleQueue[tuple[Prompt, Any]](), threading.Event()
        running = failures = 0
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        # A proxy that the environment names may only carry what it cannot read, and what is meant for another machine.
        client = httpx.Client(headers=headers, auth=self._login, trust_env=self._may_use_proxy)

        def ask(prompt: Prompt) -> None:
            try:
                done.put((prompt, self._reply(client, prompt, stopped)))
            except Exception as error:
                done.put((prompt, error))

        try:
            while not is_past(deadline):
                while running < _REQUESTS_AT_ONCE and (prompt := next(waiting, None)):
                    # An executor's threads would keep Ctrl-C and the deadline waiting for their replies.
                    threading.Thread(target=ask, args=[prompt], daemon=True).start()
                    running += 1
                if not running:
                    break
                try:
                    prompt, reply = done.get(timeout=0.1)
                except queue.Empty:
                    continue
                running -= 1
                if isinstance(reply, str):
                    failures = 0
                    yield prompt, reply
                    continue
                if not isinstance(reply, _Failure):
                    raise reply
                self.failures[str(reply)] += 1
                failures, last = failures + 1, reply
                if failures >= _MOST_FAILURES_IN_A_ROW and (reply.wait is not None or not self._has_replied):
                    raise self._gave_up(last)
            if failures and not (running or self._has_replied):
                raise self._gave_up(last)
        finally:
            stopped.set()
            client.close()
        if self._retries:
            self._reporter.info(f"Requests to the teacher that were tried again: {self._retries:,}.")
            self._retries = 0

    def _prepare(self) -> None:
        if self._is_announced:
            return
        if (address := full_address(self._public)) is None:
            raise OvernightError(
                f"The credentials of {self._shown} were not stored.",
                f"Set {VARIABLE} to the whole address, as you first gave it.",
            )
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL:
            raise OvernightError("--teacher is no valid address.", "Check its host and port.") from None
        self._login = (url.username, url.password) if url.userinfo else None
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        paths = [path] if path.endswith("/v1") else [f"{path}/v1", path]
        self._urls = [url.copy_with(userinfo=b"", path=f"{each}/chat/completions") for each in paths]
        is_local = url.host == "localhost"
        with suppress(ValueError):
            is_local = ipaddress.ip_address(url.host).is_loopback
        self._key, self._may_use_proxy = _key_for(url), url.scheme == "https" and not is_local
        logging.getLogger("httpx").addFilter(redact_record)
        if not (self._key.isascii() and self._key.isprintable()):
            raise OvernightError(f"{KEY_VARIABLE} holds characters that no key has.", "Set it again.")
        self._secrets = [
            self._key,
            url.password or url.username,
            *(v for v in url.params.values() if len(v) > 11),
        ]
        plainly = ", unencrypted" if url.scheme == "http" and not is_local else ""
        self._reporter.warn(
            f"The text of your documents will be sent to {self._shown}{plainly}, and nowhere else."
        )
        self._is_announced, self._has_replied = True, False

    def _reply(self, client: httpx.Client, prompt: Prompt, stopped: threading.Event) -> str:
        for pause in _RETRY_SECONDS:
            try:
                return self._request(client, prompt)
            except _Failure as failure:
                if failure.wait is None or stopped.wait(max(pause, failure.wait)):
                    raise
                self._retries += 1
        return self._request(client, prompt)

    def _request(self, client: httpx.Client, prompt: Prompt) -> str:
        *earlier, last = prompt.messages
        messages = [*earlier, last | {"content": f"{last['content']}\n\n{prompt.request}".strip()}]
        optional = dict(zip(_OPTIONAL, (_REPLY_TOKENS, 0.9, prompt.seed % 2**31), strict=True))
        body: dict[str, Any] = {"model": self._model} if self._model else {}
        body |= {"messages": messages} | {key: optional[key] for key in _OPTIONAL if key not in self._refused}
        urls, timeout = self._urls, self._timeout
        try:
            response = client.post(urls[0], json=body, timeout=httpx.Timeout(timeout, connect=10))
        except httpx.ReadTimeout:
            if timeout >= _LAST_TIMEOUT:
                raise self._gave_up(_Failure(f"no reply within {timeout:g} seconds")) from None
            self._timeout = max(self._timeout, 2 * timeout)
            raise _Failure("timed out") from None
        except httpx.HTTPError as error:
            reason = self._without_secrets(str(error) or type(error).__name__)
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_replied:
                raise OvernightError(
                    f"The teacher at {self._shown} cannot be reached: {reason}.",
                    "Start it, or check the address.",
                ) from None
            raise _Failure(reason) from None
        if response.is_success:
            return self._content(response)
        status, said = response.status_code, self._complaint(response)
        if status in (404, 405) and len(urls) > 1 and "model" not in said.lower():
            self._urls = urls[1:]
            return self._request(client, prompt)
        if status in (400, 422) and (named := {key for key in _OPTIONAL if key in body and key in said}):
            self._refused |= named
            return self._request(client, prompt)
        if status in (408, 409, 429) or status >= 500:
            raise _Failure(f"HTTP {status}: {said}", _requested_wait(response))
        if status in (400, 413, 422):  # This prompt may be too long, and the next one not.
            raise _Failure(f"HTTP {status}: {said}", None)
        remedy = "Check the address, and name one of its models with --teacher-model."
        if response.is_redirect:
            said, remedy = (
                "a redirect, which is not followed",
                "If you trust where it leads, give that address.",
            )
        elif status in (401, 403):
            remedy = f"Put its key in {KEY_VARIABLE}. OPENAI_API_KEY is sent only to OpenAI, or to OPENAI_BASE_URL."
        raise OvernightError(f"The teacher at {self._shown} answered HTTP {status}: {said}", remedy)

    def _content(self, response: httpx.Response) -> str:
        try:
            content = response.json()["choices"][0]["message"]["content"] or ""
            text = (
                content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _Failure("a reply that is no chat completion") from None
        self._has_replied = True
        return text.encode(errors="replace").decode()

    def _complaint(self, response: httpx.Response) -> str:
        said = response.text
        with suppress(ValueError, LookupError, TypeError):
            said = response.json()["error"]
            said = said["message"]
        return " ".join(self._without_secrets(str(said)).split())[:200] or response.reason_phrase

    def _without_secrets(self, text: str) -> str:
        """Some servers repeat the key that they refuse."""
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text

    def _gave_up(self, failure: _Failure) -> OvernightError:
        return OvernightError(
            f"The teacher at {self._shown} keeps failing: {failure}",
            "Check it, and --teacher-model. What it has written is kept, for `questions` or `resume` to go on from.",
        )


def _key_for(url: httpx.URL) -> str:
    """Many people keep OPENAI_API_KEY set for other programs, so it goes only where those would send it."""
    usual = httpx.URL(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com")
    is_usual = (url.scheme, url.netloc) == (usual.scheme, usual.netloc)
    return (os.environ.get(KEY_VARIABLE) or os.environ.get("OPENAI_API_KEY", "") * is_usual).strip()


def _requested_wait(response: httpx.Response) -> float:
    with suppress(ValueError):
        if math.isfinite(seconds := float(response.headers.get("retry-after", ""))):
            return min(seconds, _LONGEST_WAIT)
    return 0
