"""Requests over HTTP, their failures explained, and tried again."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from overnight.data.sources.source import SourceFile
from overnight.errors import OvernightError

if TYPE_CHECKING:
    import httpx

Result = TypeVar("Result")

LOG_IN = "If it needs a login, accept its terms on its page, then run `hf auth login` or set HF_TOKEN."
RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)


class Transient(OvernightError):
    """A failure that another try may get past."""

    wait = 0.0


def with_retries(attempt: Callable[[], Result], progress: Callable[[], int] = int) -> Result:
    """Tries that get further than any before them do not count."""
    failures, furthest = 0, progress()
    while True:
        try:
            return attempt()
        except Transient as error:
            if progress() > furthest:
                failures, furthest = 0, progress()
            if failures == len(RETRY_SECONDS):
                raise OvernightError(
                    f"{error.cause.rstrip('.')}, after {failures + 1} tries.",
                    "Check the network, and run the command again: finished work is kept.",
                ) from None
            time.sleep(max(RETRY_SECONDS[failures], error.wait))
            failures += 1


def describe(url: str) -> tuple[int, str, bool]:
    """A file's size (0 if the server does not say), its version, and whether parts of it can be fetched."""

    def ask() -> tuple[int, str, bool]:
        with request(SourceFile(url, 0, url=url), "0-0") as response:
            version = response.headers.get("etag") or response.headers.get("last-modified", "")
            total = response.headers.get("content-range", "").rpartition("/")[2]
            if response.status_code == 206 and total.isdigit():
                return int(total), version, True
            return (
                int(response.headers.get("content-length", 0)) * (response.status_code == 200),
                version,
                False,
            )

    return with_retries(ask)


@cache
def _client() -> "httpx.Client":
    import httpx

    # httpx drops the Authorization header when a redirect leads to another host.
    return httpx.Client(follow_redirects=True, timeout=30, headers={"Accept-Encoding": "identity"})


@contextmanager
def request(file: SourceFile, byte_range: str | None) -> Iterator["httpx.Response"]:
    import httpx

    headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
    if file.on_hub:
        from huggingface_hub.utils import build_hf_headers

        headers |= build_hf_headers(library_name="overnight")
    try:
        with _client().stream("GET", file.url or "", headers=headers) as response:
            status = response.status_code
            problem = f"{file.name} cannot be fetched: HTTP {status} {response.reason_phrase}"
            if status in (408, 429) or status >= 500:
                error, wait = Transient(problem), response.headers.get("retry-after", "")
                error.wait = min(int(wait), 60) if wait.isdigit() else 0
                raise error
            if status >= 300:
                raise OvernightError(
                    f"{problem}.", LOG_IN if file.on_hub and status in (401, 403) else "Check the address."
                )
            yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise OvernightError(f"{file.name} cannot be fetched: {error}", "Check the address.") from None
    except httpx.HTTPError as error:
        raise Transient(f"{file.name} cannot be fetched: {str(error) or type(error).__name__}") from None
