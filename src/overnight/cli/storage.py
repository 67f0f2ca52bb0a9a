"""`list` and `clean`."""

import sys
from typing import Any

import overnight
from overnight.cli.terminal import Terminal, print_json, printable, show
from overnight.display.storage import cleaned, listing


def list(options: dict[str, Any], json: bool) -> None:
    result = overnight.list(**options)
    if json:
        print_json(result)
    else:
        show(listing(result))


class _Asking(Terminal):
    """What can go is the command's result, so it goes to stdout."""

    def __init__(self, json: bool) -> None:
        super().__init__()
        self._json = json

    def info(self, message: str) -> None:
        print(printable(message), file=sys.stderr if self._json else sys.stdout, flush=True)

    def confirm(self, question: str) -> bool:
        agreed = super().confirm(question)
        if not sys.stdin.isatty():  # No typed answer has ended the line.
            print(file=sys.stderr)
        return agreed


def clean(options: dict[str, Any], json: bool) -> None:
    result = overnight.clean(**options, reporter=_Asking(json))
    if json:
        print_json(result)
    else:
        show(cleaned(result))
