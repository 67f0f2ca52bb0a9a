import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from overnight.cli import options as o
from overnight.cli.sample import print_pieces, read_standard_input, typed_lines
from overnight.errors import OvernightError

if TYPE_CHECKING:
    from overnight.api.model import Model


def chat(
    model: o.ModelName,
    message: Annotated[
        str | None,
        typer.Argument(
            metavar="MESSAGE",
            help="What to answer. Left out, it is read from standard input, or a conversation begins.",
            show_default=False,
        ),
    ] = None,
    system: Annotated[str | None, o.option("--system", "TEXT", "A system prompt.")] = None,
    samples: Annotated[int, typer.Option(metavar="N", min=1, help="How many answers to generate.")] = 1,
    max_tokens: o.MaxTokens = 512,
    temperature: o.Temperature = 0.8,
    top_k: o.TopK = None,
    top_p: o.TopP = 0.95,
    seed: o.Seed = None,
    json: o.Json = False,
) -> None:
    """Talk to a chat model."""
    from dataclasses import asdict

    from overnight.api.model import load_for_chat
    from overnight.cli.terminal import Terminal, print_json, printable
    from overnight.models.generation import Sampling

    options = asdict(Sampling(max_tokens, temperature, top_k, top_p, seed)) | {"system": system}
    is_conversation = message is None and sys.stdin.isatty()
    if is_conversation and (json or samples > 1):
        raise OvernightError(
            "--json and --samples are for one message, not a conversation.", "Give the MESSAGE."
        )
    loaded = load_for_chat(model, Terminal())
    if is_conversation:
        _converse(loaded, options)
        return
    message = read_standard_input() if message is None or message == "-" else message
    if json:
        print_json(loaded.chat(message, samples=samples, **options))
    elif samples > 1:
        answers = loaded.chat(message, samples=samples, **options).samples
        print(*(printable(each.text) for each in answers), sep="\n---\n")
    else:
        reply = loaded.stream_chat(message, **options)
        print_pieces(reply)
        _note_ending(reply.finish_reason, len(reply.ids), options)


def _converse(model: "Model", options: dict[str, Any]) -> None:
    from overnight.cli.terminal import Terminal

    terminal, history, forgotten = Terminal(), list[dict[str, str]](), 0
    terminal.info(
        "Type a message and press Enter. /new starts afresh, Ctrl-C cuts an answer short, and /exit leaves."
    )
    for line in typed_lines():
        if line.strip() in ("/exit", "/quit", "/bye"):
            break
        if line.strip() == "/new":
            history, forgotten = [], 0
        elif line.strip():
            asked, said = [*history, {"role": "user", "content": line}], list[str]()
            try:
                reply = model.stream_chat(asked, **options)
                if reply.dropped_messages > forgotten:
                    forgotten = reply.dropped_messages
                    terminal.info(f"(The first {forgotten:,} messages no longer fit the context.)")
                with suppress(KeyboardInterrupt):
                    print_pieces(reply, said)
            except OvernightError as error:
                terminal.warn(str(error))
                continue
            _note_ending(reply.finish_reason, len(reply.ids), options)
            history = [*asked, {"role": "assistant", "content": "".join(said)}]


def _note_ending(finish_reason: str | None, tokens: int, options: dict[str, Any]) -> None:
    from overnight.cli.terminal import Terminal

    if finish_reason == "length":
        limit = (
            f"--max-tokens {tokens}" if tokens == options["max_tokens"] else "the end of the model's context"
        )
        Terminal().info(f"(The answer was cut off by {limit}.)")
