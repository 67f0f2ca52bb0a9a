"""`sample`, `chat`, `serve` and `export`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import overnight
from overnight.cli.streams import stdout_is_lost
from overnight.cli.terminal import Terminal, print_json, printable
from overnight.config.requests import ChatRequest, SampleRequest
from overnight.errors import OvernightError
from overnight.units import format_bytes

if TYPE_CHECKING:
    from overnight.api.model import Model


def sample(options: dict[str, Any], json: bool) -> None:
    request = SampleRequest.of(**options)
    prompt, samples, sampling = request.prompt, request.samples, request.sampling
    loaded = overnight.load(request.model, parse_special=request.parse_special, reporter=Terminal())
    if prompt == "-" or (prompt is None and not sys.stdin.isatty()):
        prompt = _read_standard_input()
    if json:
        written = [asdict(each) for each in loaded.samples(prompt or "", samples, **sampling)]
        print_json(written[0] | {"samples": written})
    elif prompt is None:
        _prompt_again_and_again(loaded, samples, sampling)
    else:
        _show_samples(loaded, prompt, samples, sampling)


def _read_standard_input() -> str:
    """Read standard input, without the last line break, which `echo` and editors add."""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeDecodeError as error:
        raise OvernightError(
            f"Standard input is not UTF-8: see byte {error.start:,}.", "Convert it, with iconv for example."
        ) from None


def _show_samples(model: "Model", prompt: str, count: int, sampling: dict[str, Any]) -> None:
    if count > 1:
        texts = (printable(prompt + each.text) for each in model.samples(prompt, count, **sampling))
        print(*texts, sep="\n---\n", flush=True)
        return
    continuation = model.stream(prompt, **sampling)
    print(printable(prompt), end="", flush=True)
    _print_pieces(continuation)


def _print_pieces(pieces: Iterable[str], printed: list[str] | None = None) -> None:
    """Print text as it comes, for as long as anyone reads it. `printed` keeps what came before a Ctrl-C."""
    try:
        for piece in pieces:
            if printed is not None:
                printed.append(piece)
            print(printable(piece), end="", flush=True)
            if stdout_is_lost():
                return
    finally:
        print(flush=True)


def _typed_lines() -> Iterator[str]:
    """Ask for one line after another, until Ctrl-D or Ctrl-C."""
    with suppress(ImportError):  # Importing it gives `input` line editing and a history.
        import readline  # noqa: F401
    while True:
        try:
            yield input("> " if sys.stdout.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            print(file=sys.stderr)
            return


def _prompt_again_and_again(model: "Model", count: int, sampling: dict[str, Any]) -> None:
    terminal = Terminal()
    terminal.info("Type a prompt and press Enter. Ctrl-C cuts a sample short, and Ctrl-D leaves.")
    for prompt in _typed_lines():
        try:
            with suppress(KeyboardInterrupt):
                _show_samples(model, prompt, count, sampling)
        except OvernightError as error:
            terminal.warn(str(error))


def chat(given: dict[str, Any], json: bool) -> None:
    from overnight.api.model import load_for_chat

    request = ChatRequest.of(**given)
    message, samples, options = (
        request.message,
        request.samples,
        request.sampling | {"system": request.system},
    )
    is_conversation = message is None and sys.stdin.isatty()
    if is_conversation and (json or samples > 1):
        raise OvernightError(
            "--json and --samples are for one message, not a conversation.", "Give the MESSAGE."
        )
    loaded = load_for_chat(request.model, Terminal())
    if is_conversation:
        _converse(loaded, options)
        return
    message = _read_standard_input() if message is None or message == "-" else message
    if json:
        print_json(loaded.chat(message, samples=samples, **options))
    elif samples > 1:
        answers = loaded.chat(message, samples=samples, **options).samples
        print(*(printable(each.text) for each in answers), sep="\n---\n")
    else:
        reply = loaded.stream_chat(message, **options)
        _print_pieces(reply)
        _note_ending(reply.finish_reason, len(reply.ids), options)


def _converse(model: "Model", options: dict[str, Any]) -> None:
    terminal, history, forgotten = Terminal(), list[dict[str, str]](), 0
    terminal.info(
        "Type a message and press Enter. /new starts afresh, Ctrl-C cuts an answer short, and /exit leaves."
    )
    for line in _typed_lines():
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
                    _print_pieces(reply, said)
            except OvernightError as error:
                terminal.warn(str(error))
                continue
            _note_ending(reply.finish_reason, len(reply.ids), options)
            history = [*asked, {"role": "assistant", "content": "".join(said)}]


def _note_ending(finish_reason: str | None, tokens: int, options: dict[str, Any]) -> None:
    if finish_reason == "length":
        limit = (
            f"--max-tokens {tokens}" if tokens == options["max_tokens"] else "the end of the model's context"
        )
        Terminal().info(f"(The answer was cut off by {limit}.)")


def serve(options: dict[str, Any], json: bool) -> None:
    server = overnight.serve(**options, wait=False, reporter=Terminal())
    if json:
        print_json({"url": server.url, "models": server.models})
    else:
        print(f"Chat at {server.url}/ with {printable(', '.join(server.models))}.")
        print(f"OpenAI's API is at {server.url}/v1. Ctrl-C stops the server.")
    sys.stdout.flush()
    server.wait()


def export(options: dict[str, Any], json: bool) -> None:
    result = overnight.export_model(**options, reporter=Terminal())
    if json:
        print_json(result)
    else:
        print(f"Wrote {printable(result.path)} ({result.dtype}, {format_bytes(result.bytes)}).")
        for program, command in result.commands.items():
            print(f"Try it in {program}: {printable(command)}")
