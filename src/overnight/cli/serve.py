import sys
from typing import Annotated

import typer

import overnight
from overnight.cli import options as o


def serve(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="Run folders, `transformers` folders or names on the Hub."),
    ],
    port: Annotated[int, typer.Option(metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any other than loopback needs --api-key.")
    ] = "127.0.0.1",
    api_key: Annotated[
        str | None, o.option("--api-key", "KEY", "What clients must send [default: $OVERNIGHT_API_KEY]")
    ] = None,
    json: o.Json = False,
) -> None:
    """Serve a chat page, and OpenAI's API."""
    from overnight.cli.terminal import Terminal, print_json, printable

    server = overnight.serve(models, port=port, host=host, api_key=api_key, wait=False, reporter=Terminal())
    if json:
        print_json({"url": server.url, "models": server.models})
    else:
        print(f"Chat at {server.url}/ with {printable(', '.join(server.models))}.")
        print(f"OpenAI's API is at {server.url}/v1. Ctrl-C stops the server.")
    sys.stdout.flush()
    server.wait()
