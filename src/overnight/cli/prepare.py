from typing import Annotated, Any

import typer

import overnight
from overnight.cli import options as o
from overnight.config.requests import PrepareRequest
from overnight.errors import OvernightError
from overnight.units import format_amount, format_bytes


@o.command(PrepareRequest)
def prepare(
    options: dict[str, Any],
    listing: Annotated[bool, typer.Option("--list", help="List the catalogue of named sources.")] = False,
    json: o.Json = False,
) -> None:
    from overnight.cli.terminal import Terminal, print_json, printable

    if listing:
        if options:
            raise OvernightError("--list prepares nothing.", "Give it alone, or leave it out.")
        _list_catalogue(json)
        return
    result = overnight.prepare(**options, reporter=Terminal())
    if json:
        print_json(result)
    else:
        print(
            f"{printable(result.cache)}\n{format_amount(result.documents, 'document')}:"
            f" {result.train_tokens:,} tokens to train on and {result.valid_tokens:,} for validation."
            f" Vocabulary {result.vocab_size:,}, {result.bytes_per_token:.2f} bytes per token."
        )
        print_sources(result.sources)
        print_contents(result.contents)


def print_sources(sources: list[dict[str, Any]]) -> None:
    from overnight.cli.terminal import print_table
    from overnight.setup.parts import percent

    if len(sources) > 1:
        print_table(
            ["Source", "Weight", "Documents", "Tokens"],
            [
                [
                    each["source"],
                    percent(each["share"]),
                    f"{each['documents']:,}",
                    f"{each['train_tokens']:,}",
                ]
                for each in sources
            ],
        )


def print_contents(contents: list[dict[str, Any]]) -> None:
    """Show what a cache was read from. The first caches do not record that."""
    from overnight.cli.terminal import print_table

    if contents:
        print_table(
            ["Read from", "Documents", "Share of the tokens"],
            [[each["kind"], f"{each['documents']:,}", f"{each['share']:.1%}"] for each in contents],
        )


def _list_catalogue(json: bool) -> None:
    from overnight.cli.terminal import print_json, print_table
    from overnight.data.sources.catalogue import catalogue

    entries = catalogue().items()
    if json:
        fields = ("description", "size", "licence")
        print_json(
            {
                "catalogue": [
                    {"name": name} | {f: getattr(entry, f) for f in fields} for name, entry in entries
                ]
            }
        )
    else:
        print_table(
            ["Name", "Download", "Licence", "What it is"],
            [
                [name, format_bytes(e.size) if e.size else "none", e.licence, e.description]
                for name, e in entries
            ],
        )
