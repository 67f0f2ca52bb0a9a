"""Requests to the Hub and to other servers: tried again, and their failures explained.

`huggingface_hub` retries most of a whole file's download, and waits out rate limits there. `with_retries` adds
what it leaves out: `dataset_info`, a listing's first page (in its 1.x releases), a 5xx from the storage behind
the Hub, a failed Xet transfer, byte ranges, and other servers.
"""

import hashlib
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import Any, TypeVar

from overnight import addresses
from overnight.data.sources.source import SourceFile
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.units import format_duration

Result = TypeVar("Result")

# A smaller file on the web is taken whole, like a local one.
STREAMED_BYTES = 64_000_000
_RETRY_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
_LONGEST_WAIT = 310  # The Hub counts requests in windows of five minutes.
_LOG_IN = "If it needs a login, accept its terms on its page, then run `hf auth login` or set HF_TOKEN."
_reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)


def with_retries(subject: str, attempt: Callable[[], Result], reporter: Reporter) -> Result:
    """Call `attempt` until it succeeds, or raise an error that says why `subject` cannot be fetched."""
    logging.getLogger("huggingface_hub.utils._http").addFilter(_announce_library_wait)
    for name in ("httpx", "httpx2", "huggingface_hub.utils._http", "huggingface_hub.file_download"):
        logging.getLogger(name).addFilter(addresses.redact_record)
    tries = 0
    while True:
        token, tries = _reporter.set(reporter), tries + 1
        try:
            return attempt()
        except Exception as error:  # The library's errors differ between versions, with its HTTP client.
            if isinstance(error, OvernightError) or _is_from_disk(error):
                raise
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

    if (url := addresses.full_address(file.url or "")) is None:
        raise OvernightError(
            f"{file.url} must be downloaded again, and its password or token is never stored."
            f" Set {addresses.VARIABLE} to the whole address, as you first gave it."
        )
    headers = {"Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    if file.on_hub:
        # The client drops the token when a redirect leads to another host.
        headers |= utils.build_hf_headers()
    # The library's client obeys HF_HUB_OFFLINE, which is not about other servers.
    client = utils.get_session() if file.on_hub else _client()
    with client.stream("GET", url, headers=headers, timeout=30) as response:
        if file.on_hub:
            utils.hf_raise_for_status(response)
        yield response.raise_for_status()


def describe(url: str, last: list[Any] | None) -> list[Any]:
    """Return a file's size (0 if the server does not say), its version, and whether it is served in ranges.

    The version has a hash of the content too, where the server's word or the `last` answer leaves a doubt.
    """
    file = SourceFile(url, 0, url=url)
    with request(file, "0-0") as response:
        headers = response.headers
        total = headers.get("content-range", "").rpartition("/")[2]
        has_ranges = response.status_code == 206 and total.isdigit()
        length = headers.get("content-length", 0) if response.status_code == 200 else 0
    size = int(total if has_ranges else length)
    version = headers.get("etag") or headers.get("last-modified", "")
    was_in_doubt = last and last[1].startswith(version) and last[:2] != [size, version]
    if size <= STREAMED_BYTES and (was_in_doubt or not (headers.get("etag") or _is_settled(headers))):
        version = f"{version} {_content_hash(file)}"
    return [size, version, has_ranges]


def _is_settled(headers: Any) -> bool:
    """A time of modification is in whole seconds, so a file that has only just changed may do so again unseen."""
    now, modified = (parsedate_tz(headers.get(name, "")) for name in ("date", "last-modified"))
    return bool(now and modified and mktime_tz(now) - mktime_tz(modified) > 1)


def _content_hash(file: SourceFile) -> str:
    digest, size = hashlib.sha256(), 0
    with request(file) as response:
        for chunk in response.iter_bytes(1 << 20):
            digest.update(chunk)
            if (size := size + len(chunk)) > STREAMED_BYTES:
                break
    return digest.hexdigest()[:16]


def is_offline(error: BaseException | None) -> bool:
    """Tell whether the server was never reached."""
    return _is_a(error, "ConnectError", "ConnectTimeout", "ProxyError", "OfflineModeIsEnabled")


def status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


@cache
def _client() -> Any:
    import httpx

    return httpx.Client(follow_redirects=True)


def _is_transient(error: Exception) -> bool:
    if status := status_of(error):
        return status in (408, 429) or status >= 500
    return _is_a(error, "TransportError", "EOFError") or _is_from_xet(error)


def _is_a(error: BaseException | None, *names: str) -> bool:
    """The library's client is httpx or httpx2, whose errors have only their names in common."""
    return any(kind.__name__ in names for kind in type(error).__mro__)


def _is_from_xet(error: BaseException) -> bool:
    """Xet raises Python's own errors, with no status or number. Its access token can expire on the way."""
    return type(error) in (ConnectionError, TimeoutError, RuntimeError) or _is_a(
        error, "XetAuthenticationError"
    )


def _is_from_disk(error: Exception) -> bool:
    return bool(getattr(error, "errno", None)) and not isinstance(error, ConnectionError | TimeoutError)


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
    remedy = "Check the address and the network, and run the command again: finished work is kept."
    if status in (401, 403):
        remedy = "Give the address with a password or token that the server accepts."
    elif _is_from_xet(error):
        remedy += " HF_HUB_DISABLE_XET=1 has the Hub's files fetched by plain HTTP."
    return OvernightError(f"{subject} cannot be fetched: {problem}.", remedy)
