"""A teacher is a chat model that replies to prompts: here, on our engine, or at an address."""

import time
from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, eq=False)
class Prompt:
    messages: list[dict[str, str]]
    request: str
    """A teacher at an address is asked for all questions at once, by this addition to the last message."""
    lines: tuple[tuple[str, tuple[str, ...]], ...]
    """A local teacher samples each question apart: from a beginning, and kept from some words."""
    line_tokens: int
    seed: int


Replies = Generator[tuple[Prompt, str], None, None]


class Teacher:
    def __init__(self, name: str) -> None:
        self.name = name
        self.failures = Counter[str]()
        """The prompts that got no reply are counted by the reason."""

    def replies(self, prompts: Iterable[Prompt], deadline: float | None) -> Replies:
        """Yield each reply as it is finished, roughly in order, until `time.time()` reaches the deadline."""
        raise NotImplementedError

    def close(self) -> None:
        """Free the model. It is loaded again if it is needed."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_past(deadline: float | None) -> bool:
    return deadline is not None and time.time() >= deadline
