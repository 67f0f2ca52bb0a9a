"""From `--teacher` and `--teacher-model` to a teacher."""

import re
from pathlib import Path

from overnight.addresses import is_address
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.teaching.teachers import Teacher


def check_teacher(name: str, model: str | None) -> None:
    """Refuse what cannot be a teacher, without torch or the network."""
    if is_address(name):
        if not re.match(r"https?://([^/?#]*@)?([\w.-]+|\[[\da-f:.]+\])(:\d+)?([/?#]|$)", name, re.I):
            raise OvernightError(
                "--teacher is no address of HTTP.", "Give one such as http://localhost:11434/v1"
            )
    elif re.match(r"([^/]*@)?[\w.-]+:\d{2,5}(/|$)|https?[:/]", name) and not Path(name).exists():
        # It is not repeated, for the sake of any password in it.
        raise OvernightError(
            "--teacher looks like an address, but is none.", "Begin it with http:// or https://"
        )
    elif model:
        raise OvernightError(
            "--teacher-model names a model at an address, and --teacher is no address.",
            "Leave it out, or give an address such as --teacher http://localhost:11434/v1",
        )


def open_teacher(name: str, model: str | None, reporter: Reporter) -> Teacher:
    """Nothing is loaded or sent before the first prompt."""
    check_teacher(name, model)
    if is_address(name):
        from overnight.teaching.remote import RemoteTeacher

        return RemoteTeacher(name, model, reporter)
    from overnight.teaching.local import LocalTeacher

    return LocalTeacher(name)
