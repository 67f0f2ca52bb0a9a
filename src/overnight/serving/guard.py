"""Every request passes here first: who may ask, how much they may send, and whether they are still there."""

import asyncio
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from overnight.serving.refusal import Refusal

MAX_BODY_BYTES = 2 * 2**20


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """The app finds the whole body in `scope["body"]`, and is cancelled as soon as its client leaves."""

    def __init__(self, app: ASGIApp, api_key: str | None, on_loopback: bool) -> None:
        self._app, self._api_key, self._on_loopback = app, api_key, on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._check_site(request.headers)
            if self._api_key and scope["path"].startswith("/v1"):
                _check_key(request.headers, self._api_key)
            scope["body"] = await _read_body(request)
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)
        except ClientDisconnect:
            return None
        # After the body, all that can be received is the news that the client has left, or has been answered.
        left = asyncio.ensure_future(receive())
        answering = asyncio.ensure_future(self._app(scope, asyncio.Future, send))
        left.add_done_callback(lambda _: answering.cancel())
        try:
            await asyncio.wait([answering])
        finally:
            left.cancel()
        return None if answering.cancelled() else answering.result()

    def _check_site(self, headers: Headers) -> None:
        """Any web page can make a browser call this machine: directly, or under its own name (DNS rebinding)."""
        host = headers.get("host", "").lower()
        if self._on_loopback and not is_loopback(_host_name(host)):
            raise Refusal(
                403,
                "foreign_host",
                f"This server answers to localhost, not to {host[:100]!r}."
                " To reach it by another name, start it with --host 0.0.0.0 --api-key KEY.",
            )
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "foreign_origin", f"Pages of {origin[:100]!r} may not call this server.")


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
        raise Refusal(
            401, "invalid_api_key", "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        )


async def _read_body(request: Request) -> bytes:
    too_large = Refusal(413, "body_too_large", f"A request may have at most {MAX_BODY_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)
