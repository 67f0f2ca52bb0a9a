import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.streams import stdout_is_lost
from overnight.errors import OvernightError

if TYPE_CHECKING:
    from overnight.api.model import Model


def sample(
    model: o.ModelName,
    prompt: Annotated[
        str | None,
        typer.Argument(
            metavar="PROMPT",
            help="The text to continue. Left out, it is read from standard input, or asked for again and again.",
            show_default=False,
        ),
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", min=1, help="How many continuations to generate.")] = 1,
    max_tokens: o.MaxTokens = 200,
    temperature: o.Temperature = 0.8,
    top_k: o.TopK = None,
    top_p: o.TopP = 0.95,
    seed: o.Seed = None,
    parse_special: o.ParseSpecial = False,
    json: o.Json = False,
) -> None:
    """Continue a prompt with a trained model."""
    from dataclasses import asdict

    from overnight.cli.terminal import Terminal, print_json
    from overnight.models.generation import Sampling

    sampling = asdict(Sampling(max_tokens, temperature, top_k, top_p, seed))
    loaded = overnight.load(model, parse_special=parse_special, reporter=Terminal())
    if prompt == "-" or (prompt is None and not sys.stdin.isatty()):
        prompt = read_standard_input()
    if json:
        written = [asdict(each) for each in loaded.samples(prompt or "", samples, **sampling)]
        print_json(written[0] | {"samples": written})
    elif prompt is None:
        _converse(loaded, samples, sampling)
    else:
        _show(loaded, prompt, samples, sampling)


def read_standard_input() -> str:
    """Read standard input, without the last line break, which `echo` and editors add."""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeDecodeError as error:
        raise OvernightError(
            f"Standard input is not UTF-8: see byte {error.start:,}.", "Convert it, with iconv for example."
        ) from None


def _show(model: "Model", prompt: str, count: int, sampling: dict[str, Any]) -> None:
    from overnight.cli.terminal import printable

    if count > 1:
        texts = (printable(prompt + each.text) for each in model.samples(prompt, count, **sampling))
        print(*texts, sep="\n---\n", flush=True)
        return
    continuation = model.stream(prompt, **sampling)
    print(printable(prompt), end="", flush=True)
    print_pieces(continuation)


def print_pieces(pieces: Iterable[str], printed: list[str] | None = None) -> None:
    """Print text as it comes, for as long as anyone reads it. `printed` keeps what came before a Ctrl-C."""
    from overnight.cli.terminal import printable

    try:
        for piece in pieces:
            if printed is not None:
                printed.append(piece)
            print(printable(piece), end="", flush=True)
            if stdout_is_lost():
                return
    finally:
        print(flush=True)


def typed_lines() -> Iterator[str]:
    """Ask for one line after another, until Ctrl-D or Ctrl-C."""
    with suppress(ImportError):  # Importing it gives `input` line editing and a history.
        import readline  # noqa: F401
    while True:
        try:
            yield input("> " if sys.stdout.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            print(file=sys.stderr)
            return


def _converse(model: "Model", count: int, sampling: dict[str, Any]) -> None:
    from overnight.cli.terminal import Terminal

    terminal = Terminal()
    terminal.info("Type a prompt and press Enter. Ctrl-C cuts a sample short, and Ctrl-D leaves.")
    for prompt in typed_lines():
        try:
            with suppress(KeyboardInterrupt):
                _show(model, prompt, count, sampling)
        except OvernightError as error:
            terminal.warn(str(error))
