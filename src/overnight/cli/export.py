from pathlib import Path
from typing import Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.units import format_bytes


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run, a transformers folder or a name on the Hub.")
    ],
    hf: Annotated[Path | None, o.option("--hf", "DIR", "Write a folder for transformers.")] = None,
    gguf: Annotated[
        Path | None, o.option("--gguf", "FILE", "Write a file for llama.cpp, Ollama or LM Studio.")
    ] = None,
    dtype: Annotated[
        str | None, o.option("--dtype", "TYPE", "For --gguf: f32, f16 (default), bf16 or q8_0.")
    ] = None,
    adapter: Annotated[
        bool, typer.Option("--adapter", help="For --hf: write the LoRA adapter alone, for peft.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
    json: o.Json = False,
) -> None:
    """Write a model in a format that other tools load."""
    from overnight.cli.terminal import Terminal, print_json, printable

    result = overnight.export_model(
        model, hf=hf, gguf=gguf, dtype=dtype, adapter=adapter, overwrite=overwrite, reporter=Terminal()
    )
    if json:
        print_json(result)
    else:
        print(f"Wrote {printable(result.path)} ({result.dtype}, {format_bytes(result.bytes)}).")
        for program, command in result.commands.items():
            print(f"Try it in {program}: {printable(command)}")
