"""What servers said of their files. It is asked again for a new request, and remembered for when it cannot be."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from overnight import addresses, files
from overnight.data.disk import writing
from overnight.data.sources.web import is_offline, with_retries
from overnight.reporter import Reporter

_kept_versions: ContextVar[Collection[str] | None] = ContextVar("kept_versions", default=None)


@contextmanager
def keeping_to(versions: Collection[str]) -> Iterator[None]:
    """Have addresses mean what they did for a run: one of these `versions`, or else what was last seen."""
    token = _kept_versions.set(versions)
    try:
        yield
    finally:
        _kept_versions.reset(token)


def current_answer(
    key: str, subject: str, ask: Callable[[], Any], version_of: Callable[[Any], str], reporter: Reporter
) -> Any:
    """Return an answer that can change, such as a branch's commit."""
    last, kept = remembered(key), _kept_versions.get()
    if kept is not None:
        earlier = (remembered(f"{key} {version}") for version in kept)
        if answer := next(filter(None, earlier), last):
            return answer
    if last and addresses.full_address(key) is None:
        reporter.info(f"Using {subject} as it was last seen: asking again needs its credentials.")
        return last

    def attempt() -> Any:
        try:
            return ask()
        except Exception as error:
            if not (last and is_offline(error)):
                raise
            reporter.warn(f"{subject} cannot be reached, so it is used as it was last seen.")
            return last

    if (answer := with_retries(subject, attempt, reporter)) != last:
        for each in filter(None, (last, answer)):
            _remember(f"{key} {version_of(each)}", each)
        _remember(key, answer)
    return answer


def fixed_answer(key: str, ask: Callable[[], Any]) -> Any:
    """Return an answer that never changes, such as a commit's files. It is asked for only once."""
    if (answer := remembered(key)) is None:
        _remember(key, answer := ask())
    return answer


def remembered(key: str) -> Any:
    path = answer_path(key)
    return json.loads(path.read_bytes()) if path.exists() else None


def answer_path(key: str) -> Path:
    return files.home() / "listings" / f"{short_hash(key)}.json"


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _remember(key: str, answer: Any) -> None:
    with writing(path := answer_path(key)):
        files.write_text(path, json.dumps(answer))
