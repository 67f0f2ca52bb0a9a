from pathlib import Path
from typing import Annotated, Any

import typer

import overnight
from overnight.cli import options as o
from overnight.cli.prepare import print_contents, print_sources
from overnight.units import format_amount

_SHOWN_TOKENS = 128


def inspect(
    path: Annotated[Path, typer.Argument(metavar="CACHE_OR_RUN", help="A token cache or a run.")],
    encode: Annotated[str | None, o.option("--encode", "TEXT", "Show the tokens of this text.")] = None,
    compare: Annotated[
        list[str] | None, o.option("--compare", "TOKENIZER", "Another one to compare with.")
    ] = None,
    text: Annotated[
        str | None, o.option("--text", "SOURCE", "What to compare on [default: validation text]")
    ] = None,
    encoding: o.Encoding = None,
    text_field: o.TextField = None,
    parse_special: o.ParseSpecial = False,
    json: o.Json = False,
) -> None:
    """Show a vocabulary, a cache's sizes and what a batch looks like."""
    from overnight.cli.terminal import Terminal, print_json, print_table

    facts = overnight.inspect(
        path,
        encode=encode,
        compare=compare or (),
        text=text,
        encoding=encoding,
        text_field=text_field,
        parse_special=parse_special,
        reporter=Terminal(),
    )
    if json:
        print_json(facts)
    elif "ids" in facts:
        print(facts["ids"], facts["pieces"], sep="\n")
    elif "comparison" in facts:
        print_table(
            ["Tokenizer", "Vocabulary", "Tokens", "Characters per token"],
            [
                [
                    row["tokenizer"],
                    f"{row['vocab_size']:,}",
                    f"{row['tokens']:,}",
                    f"{row['characters_per_token']:.3f}",
                ]
                for row in facts["comparison"]
            ],
        )
    else:
        _describe(facts)


def _describe(facts: dict[str, Any]) -> None:
    from overnight.cli.terminal import printable

    vocabulary = facts["vocabulary"]
    stride = -(-len(vocabulary) // _SHOWN_TOKENS)
    sampled = f"; one in {stride}:" if stride > 1 else ""
    print(f"Vocabulary: {facts['vocab_size']:,} tokens ({facts['tokenizer']}){sampled}")
    print(" ".join(map(repr, vocabulary[::stride])))
    if "cache" not in facts:
        print("\nThe run's cache is gone or changed, so there is no batch to show.")
        return
    print(
        f"\nCache: {printable(facts['cache'])}\n{format_amount(facts['documents'], 'document')},"
        f" {facts['train_tokens']:,} training tokens, {facts['valid_tokens']:,} for validation,"
        f" {facts['bytes_per_token']:.2f} bytes per token"
    )
    print_sources(facts["sources"])
    print_contents(facts["contents"])
    if facts["duplicate_examples"]:
        print(
            f"\n--dedup dropped {format_amount(facts['duplicates_dropped'], 'document')}. The first of them:"
        )
    for example in facts["duplicate_examples"]:
        earlier = (
            repr(example["earlier"])
            if example["earlier"] is not None
            else "one in another source, or in --valid"
        )
        print(printable(f"  {example['dropped']!r}\n    repeats {earlier}"))
    for note in facts["notes"]:
        print(printable(note))
    if "first_conversation" in facts:
        print(printable(f"\n{facts['first_conversation']['text']}"))
        return
    print("\nA batch. The targets are the inputs, shifted by one token:")
    for row in facts["batch"]:
        print(
            f"  inputs  {row['inputs']} {row['input_text']!r}\n  targets {row['targets']} {row['target_text']!r}"
        )
    print("\nIts first row holds these examples, as context -> next token:")
    for example in facts["examples"]:
        print(f"  {example['context']!r} -> {example['next']!r}")
