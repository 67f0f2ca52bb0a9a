from typing import Annotated

import typer

import overnight
from overnight.cli import options as o


def sample(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run's folder.")],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The text to continue.")] = "",
    max_tokens: Annotated[int, typer.Option(metavar="N", help="The most tokens to write.")] = 200,
    temperature: Annotated[float, typer.Option(metavar="T", help="0 is greedy; higher is wilder.")] = 0.8,
    top_k: Annotated[int | None, o.option("--top-k", "K", "Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[
        float, typer.Option(metavar="P", help="Draw from the likeliest that add up to P.")
    ] = 0.95,
    seed: Annotated[int | None, o.option("--seed", "N", "Makes the sample repeatable.")] = None,
    json: o.Json = False,
) -> None:
    """Continue a prompt with a trained model."""
    from overnight.cli.terminal import print_json, printable

    continuation = overnight.load(model).stream(
        prompt, max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
    )
    if json:
        print_json({"text": "".join(continuation), "ids": continuation.ids})
        return
    print(prompt, end="", flush=True)
    for piece in continuation:
        print(printable(piece), end="", flush=True)
    print()
