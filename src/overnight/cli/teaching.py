"""`questions`."""

from typing import Any

import overnight
from overnight.cli.terminal import Terminal, print_json, printable
from overnight.errors import shell_command
from overnight.units import format_amount


def questions(options: dict[str, Any], json: bool) -> None:
    result = overnight.questions(**options, reporter=Terminal())
    if json:
        print_json(result)
        return
    train = shell_command("overnight", "train", result.path, "--from", "MODEL", "--epochs", "3")
    amounts = format_amount(result.conversations, "conversation"), format_amount(result.passages, "passage")
    print(printable(f"{result.path}\n{' from '.join(amounts)}. Read and edit them, then: {train}"))
