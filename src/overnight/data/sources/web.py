"""Requests to the Hub and to other servers: their failures explained, and their responses cached.

`huggingface_hub` retries most of a whole file's download, and waits out rate limits there. `with_retries` adds
what it leaves out: `dataset_info`, a listing's first page (in its 1.x releases), a 5xx from the storage behind
the Hub, byte ranges, and other servers.
"""

import hashlib
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from overnight import files
from overnight.data.disk import writing
from overnight.data.sources.source import SourceFile
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.units import format_duration

Result = TypeVar("Result")

_RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
_LONGEST_WAIT = 310  # The Hub counts requests in windows of five minutes.
_LOG_IN = "If it needs a login, accept its terms on its page, then run `hf auth login` or set HF_TOKEN."
_reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)


def with_retries(subject: str, attempt: Callable[[], Result], reporter: Reporter) -> Result:
    """Call `attempt` until it succeeds, or raise an error that says why `subject` cannot be fetched."""
    logging.getLogger("huggingface_hub.utils._http").addFilter(_announce_library_wait)
    tries = 0
    while True:
        token, tries = _reporter.set(reporter), tries + 1
        try:
            return attempt()
        except Exception as error:  # The library's errors differ between versions, with its HTTP client.
            if isinstance(error, OvernightError) or getattr(error, "errno", None):
                raise  # It is explained already, or comes from the disk.
            if tries > len(_RETRY_SECONDS) or not _is_transient(error):
                raise _explained(subject, error, tries) from None
            if wait := _requested_wait(error):
                _announce_wait(wait, reporter)
            time.sleep(wait or _RETRY_SECONDS[tries - 1])
        finally:
            _reporter.reset(token)


@contextmanager
def request(file: SourceFile, byte_range: str | None = None) -> Iterator[Any]:
    from huggingface_hub import utils

    headers = {"Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    if file.on_hub:
        # The client drops the token when a redirect leads to another host.
        headers |= utils.build_hf_headers()
    # The library's client obeys HF_HUB_OFFLINE, which is not about other servers.
    client = utils.get_session() if file.on_hub else _client()
    with client.stream("GET", file.url or "", headers=headers, timeout=30) as response:
        if file.on_hub:
            utils.hf_raise_for_status(response)
        yield response.raise_for_status()


def describe(url: str) -> tuple[int, str, bool]:
    """Return a file's size (0 if the server does not say), its version, and whether it is served in ranges."""
    with request(SourceFile(url, 0, url=url), "0-0") as response:
        version = response.headers.get("etag") or response.headers.get("last-modified", "")
        total = response.headers.get("content-range", "").rpartition("/")[2]
        if response.status_code == 206 and total.isdigit():
            return int(total), version, True
        size = int(response.headers.get("content-length", 0)) if response.status_code == 200 else 0
        return size, version, False


def cached_response(key: str, fetch: Callable[[], Any]) -> Any:
    """Return a server's answer, which is stored so that it is asked for only once."""
    path = response_path(key)
    if path.exists():
        return json.loads(path.read_bytes())
    answer = fetch()
    with writing(path):
        files.write_text(path, json.dumps(answer))
    return answer


def response_path(key: str) -> Path:
    return files.home() / "listings" / f"{short_hash(key)}.json"


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


@cache
def _client() -> Any:
    import httpx

    return httpx.Client(follow_redirects=True)


def _is_transient(error: Exception) -> bool:
    if status := status_of(error):
        return status in (408, 429) or status >= 500
    # The library's client is httpx or httpx2, whose errors have only their names in common.
    return any(kind.__name__ in ("TransportError", "EOFError") for kind in type(error).__mro__)


def _requested_wait(error: Exception) -> int:
    from huggingface_hub.utils import parse_ratelimit_headers

    headers = getattr(getattr(error, "response", None), "headers", {})
    if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        return min(limit.reset_in_seconds + 1, _LONGEST_WAIT)
    seconds = headers.get("retry-after", "")
    return min(int(seconds), _LONGEST_WAIT) if seconds.isdecimal() else 0


def _announce_wait(seconds: int, reporter: Reporter) -> None:
    reporter.warn(f"The server's rate limit is reached. Waiting {format_duration(seconds)}.")


def _announce_library_wait(record: logging.LogRecord) -> bool:
    """The library tells of a wait only in its log, which a progress bar would draw over."""
    wait = re.match(r"Rate limited\. Waiting (\d+)", record.getMessage())
    if wait and (reporter := _reporter.get()):
        _announce_wait(int(wait[1]), reporter)
        return False
    return True


def _explained(subject: str, error: BaseException, tries: int) -> OvernightError:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):  # The library has given up, and wraps the reason.
        error = error.__cause__ or error
    if isinstance(error, errors.GatedRepoError):
        return OvernightError(f"{subject} is gated.", _LOG_IN)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return OvernightError(f"{subject} is not on this machine.", "Unset HF_HUB_OFFLINE to fetch it.")
    status = status_of(error)
    if isinstance(error, errors.HfHubHTTPError) and status in (400, 401, 403, 404):
        return OvernightError(
            f"{subject} was not found on the Hub, or is private (HTTP {status}).",
            f"Check its name. {_LOG_IN}",
        )
    problem = (
        f"HTTP {status}" if status else str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    )
    if tries > 1:
        problem += f", after {tries} tries"
    return OvernightError(
        f"{subject} cannot be fetched: {problem}.",
        "Check the address and the network, and run the command again: finished work is kept.",
    )
