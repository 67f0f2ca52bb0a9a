"""`plan`."""

from typing import Any

import overnight
from overnight.cli.terminal import Terminal, print_json, show
from overnight.display import plan as views


def plan(options: dict[str, Any], json: bool) -> None:
    result = overnight.plan(**options, reporter=Terminal())
    if json:
        print_json(result)
    else:
        show(views.plan(result))
