"""`prepare` and `inspect`."""

import shutil
from collections.abc import Iterable
from typing import Any

import overnight
from overnight.cli.terminal import Terminal, print_json, print_table, printable
from overnight.errors import OvernightError
from overnight.units import format_amount, format_bytes

_SHOWN_TOKENS, _SHOWN_CONVERSATION_TOKENS = 128, 64


def prepare(options: dict[str, Any], json: bool) -> None:
    if options.pop("list", False):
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
        _print_sources(result.sources)
        _print_contents(result.contents)


def _print_sources(sources: list[dict[str, Any]]) -> None:
    from overnight.setup.components import percent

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


def _print_contents(contents: list[dict[str, Any]]) -> None:
    """Show what a cache was read from. The first caches do not record that."""
    if contents:
        print_table(
            ["Read from", "Documents", "Share of the tokens"],
            [[each["kind"], f"{each['documents']:,}", f"{each['share']:.1%}"] for each in contents],
        )


def _list_catalogue(json: bool) -> None:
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


def inspect(options: dict[str, Any], json: bool) -> None:
    facts = overnight.inspect(**options, reporter=Terminal())
    if json:
        print_json(facts)
    elif "ids" in facts:
        print(facts["ids"], end="\n\n")
        _print_lined_up({"piece": map(repr, facts["labels"]), "id": facts["ids"]})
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
    _describe_vocabulary(facts)
    if "cache" not in facts:
        print("\nThe run's cache is gone or changed, so there is no batch to show.")
    else:
        _describe_cache(facts)
        (_describe_conversation if "first_conversation" in facts else _describe_batch)(facts)
    if "step_shape" in facts:
        rows, context = facts["step_shape"]
        print(
            f"\nEach step of this run takes a batch of shape [{rows}, {context}]: {rows * context:,} tokens."
        )


def _describe_vocabulary(facts: dict[str, Any]) -> None:
    shown = facts["vocabulary"]
    if is_sample := len(shown) > _SHOWN_TOKENS:
        shown = [piece for piece in shown if piece.isprintable() and "\ufffd" not in piece]
        shown = shown[:: 1 + len(shown) // _SHOWN_TOKENS]
    print(f"Vocabulary: {facts['vocab_size']:,} tokens ({facts['tokenizer']}){', such as:' * is_sample}")
    print(" ".join(map(repr, shown)))
    if facts["merges"]:
        print(
            "\nThe first merges. Each made a new token of the pair that was then the commonest in the text:"
        )
        merges = ([repr(label) for label in each["labels"]] + each["ids"] for each in facts["merges"])
        print_table(
            ["Pair", "Token", "Ids"],
            [[f"{a} + {b}", joined, f"{i} + {j} -> {k}"] for a, b, joined, i, j, k in merges],
        )
    if (longest := facts["longest_tokens"])["ids"]:
        print("\nThe longest tokens. Each is one step for the model, however many characters it has:")
        pairs = zip(longest["ids"], longest["labels"], strict=True)
        print_table(["Id", "Token"], [[str(token), repr(label)] for token, label in pairs])


def _describe_cache(facts: dict[str, Any]) -> None:
    print(
        f"\nCache: {printable(facts['cache'])}\n{format_amount(facts['documents'], 'document')},"
        f" {facts['train_tokens']:,} training tokens, {facts['valid_tokens']:,} for validation,"
        f" {facts['bytes_per_token']:.2f} bytes per token"
    )
    _print_sources(facts["sources"])
    _print_contents(facts["contents"])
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


def _describe_conversation(facts: dict[str, Any]) -> None:
    first, count = facts["first_conversation"], _SHOWN_CONVERSATION_TOKENS
    print(printable(f"\n{first['text']}"))
    print(f"\nIts {f'first {count} ' * (len(first['ids']) > count)}tokens. Those with a * are learned:")
    _print_lined_up(
        {
            "piece": map(repr, first["labels"][:count]),
            "id": first["ids"][:count],
            "loss": ["*" if learned else "" for learned in first["learned"][:count]],
        }
    )


def _describe_batch(facts: dict[str, Any]) -> None:
    rows, context = facts["batch_shape"]
    print(
        f"\nA small batch, of shape [{rows}, {context}]: {rows} sequences of {format_amount(context, 'token')}."
        " The targets are the inputs, shifted by one token:"
    )
    for row in facts["batch"]:
        print()
        _print_lined_up(
            {
                "pieces": map(repr, row["input_labels"]),
                "inputs": row["inputs"],
                "targets": row["targets"],
            }
        )
    print("\nIts first row holds these examples, as context -> next token:")
    for example in facts["examples"]:
        print(f"  {example['context']!r} -> {example['next']!r}")
    print(
        f"\nThe model scores every token of the vocabulary at every place, so its logits have the shape"
        f" [{rows}, {context}, {facts['vocab_size']}]."
    )


def _print_lined_up(rows: dict[str, Iterable[object]]) -> None:
    """Print labelled rows with a column for each token, in as many blocks as the terminal's width calls for."""
    from rich.cells import cell_len, set_cell_size

    def padded(cells: Iterable[object]) -> list[str]:
        texts = list(map(str, cells))
        return [set_cell_size(text, max(map(cell_len, texts))) for text in texts]

    blocks, room = [[headings := padded(rows)]], shutil.get_terminal_size((120, 0)).columns
    for column in map(padded, zip(*rows.values(), strict=True)):
        if len(blocks[-1]) > 1 and sum(2 + cell_len(each[0]) for each in [*blocks[-1], column]) > room:
            blocks.append([headings])
        blocks[-1].append(column)
    lines = ((f"  {'  '.join(cells)}".rstrip() for cells in zip(*block, strict=True)) for block in blocks)
    print("\n\n".join(map("\n".join, lines)))
