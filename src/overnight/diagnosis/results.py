"""What the doctor found, in a form that is safe to paste into a bug report."""

import getpass
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_SECRET_NAME = re.compile("TOKEN|KEY|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8


@dataclass
class Check:
    name: str
    ok: bool
    detail: str
    remedy: str = ""
    """What to do about it. Empty if the check passed."""

    def __post_init__(self) -> None:
        self.detail = _redact(self.detail)
        self.remedy = "" if self.ok else _redact(self.remedy)


@dataclass
class DoctorResult:
    """The figures are None where no step was timed."""

    versions: dict[str, str]
    can_train: bool = False
    device: str | None = None
    precision: str | None = None
    checks: list[Check] = field(default_factory=list)
    tokens_per_second: float | None = None
    mfu: float | None = None
    peak_memory_bytes: int | None = None
    estimated_tokens_per_second: float | None = None
    estimated_mfu: float | None = None
    estimated_memory_bytes: int | None = None


def _redact(text: str) -> str:
    """Remove what other programs' error messages may quote: secrets, the home folder and the user's name."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${name}")
    text = re.sub(r"://[^/@\s]+@", "://", text)
    with suppress(KeyError, OSError, RuntimeError):  # A container's user may have neither name nor home.
        if (home := Path.home()) != home.parent:
            for spelling in str(home), home.as_posix(), repr(str(home))[1:-1]:
                text = re.sub(rf"{re.escape(spelling)}(?!\w)", "~", text)
        text = re.sub(rf"(?<=[/\\_]){re.escape(getpass.getuser())}(?![\w.-])", "USER", text)
    return text
