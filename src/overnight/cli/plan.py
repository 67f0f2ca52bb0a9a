from typing import TYPE_CHECKING, Annotated

import typer

import overnight
from overnight.cli import options as o
from overnight.units import format_amount, format_bytes, format_count, format_dollars, format_duration

if TYPE_CHECKING:
    from overnight.api.planning import PlanResult

_STAGES = {"training": "training", "boot": "boot", "set_up": "set-up", "copying": "copying home"}


def plan(
    sources: o.Sources = None,
    time: o.Time = None,
    cost: o.Cost = None,
    tokens: Annotated[
        str | None, o.option("--tokens", "2B", "Tokens to train on; with --epochs, the size of the text.")
    ] = None,
    steps: o.Steps = None,
    epochs: o.Epochs = None,
    parameters: Annotated[str | None, o.option("--parameters", "7B", "The size of the model.")] = None,
    words: Annotated[str | None, o.option("--words", "N", "The size of the text, in words.")] = None,
    pages: Annotated[str | None, o.option("--pages", "N", "The size of the text, in pages.")] = None,
    tokens_per_second: Annotated[
        str | None, o.option("--tokens-per-second", "N", "The speed of the whole machine.")
    ] = None,
    gpu: Annotated[
        str | None, o.option("--gpu", "NAME", "A GPU, or a Mac's chip such as m2-pro [default: rtx4090]")
    ] = None,
    gpus: Annotated[str | None, o.option("--gpus", "N", "How many of them [default: 1]")] = None,
    measure: Annotated[bool, typer.Option("--measure", help="Take the speed from this machine.")] = False,
    price: o.Price = None,
    valid: o.Valid = None,
    tokenizer: o.Tokenizer = None,
    encoding: o.Encoding = None,
    text_field: o.TextField = None,
    documents: o.Documents = None,
    recipe: o.Recipe = None,
    config: o.Config = None,
    assignments: o.Set = None,
    json: o.Json = False,
) -> None:
    """Work out what a budget buys, or what a model costs."""
    from overnight.cli.terminal import Terminal, print_json

    result = overnight.plan(
        sources,
        config=config,
        settings=o.parse_set(assignments),
        reporter=Terminal(),
        time=time,
        cost=cost,
        tokens=tokens,
        steps=steps,
        epochs=epochs,
        parameters=parameters,
        words=words,
        pages=pages,
        tokens_per_second=tokens_per_second,
        gpu=gpu,
        gpus=gpus,
        measure=measure,
        price=price,
        valid=valid,
        tokenizer=tokenizer,
        encoding=encoding,
        text_field=text_field,
        documents=documents,
        recipe=recipe,
    )
    if json:
        print_json(result)
    else:
        _print_figures(result)
        _print_comparison(result)
        _print_fine_tuning(result)


def _print_figures(plan: "PlanResult") -> None:
    from overnight.planning.constants import CHINCHILLA

    def line(label: str, text: str, figure: str) -> None:
        print(f"{label:<10}{text}  [{plan.basis[figure]}]")

    shape = (
        f"{format_amount(plan.layers, 'layer')}, width {plan.width}, context {plan.context},"
        f" vocabulary {plan.vocab_size:,}"
    )
    line("Model", f"{format_count(plan.parameters)} parameters: {shape}", "parameters")
    ratio = f"{plan.tokens_per_parameter:,.{2 if plan.tokens_per_parameter < 10 else 0}f}"
    line(
        "Tokens",
        f"{format_count(plan.tokens)}: {ratio} per parameter, against Chinchilla's {CHINCHILLA}",
        "tokens",
    )
    line("Speed", f"{format_count(plan.tokens_per_second)} tokens/s on {plan.machine}", "speed")
    stages = [
        f"{_STAGES[name]} {format_duration(3600 * hours)}" for name, hours in plan.hours_by_stage.items()
    ]
    line("Time", _hours(plan.hours) + (f": {', '.join(stages)}" if len(stages) > 1 else ""), "hours")
    if plan.cost is None or plan.price is None:
        print("Cost      not known: add --price with the dollars per hour")
    else:
        line("Price", f"${plan.price:g}/h", "price")
        line("Cost", format_dollars(plan.cost), "cost")
    if plan.download_files:
        files = format_amount(plan.download_files, "file")
        line("Download", f"{files}, {format_bytes(plan.download_bytes)}", "disk")
    line("Disk", format_bytes(plan.disk_bytes), "disk")
    if "memory" in plan.basis:
        peak = (
            f"{format_bytes(plan.memory_bytes)} per device"
            if plan.memory_bytes
            else "more than the device has"
        )
        line("Memory", peak, "memory")


def _print_comparison(plan: "PlanResult") -> None:
    from overnight.cli.terminal import print_table
    from overnight.planning.hardware import NO_GPU_MEASURED, PRICES_DATE

    if not plan.comparison:
        return
    print("\nOn rented GPUs, with boot, set-up and copying home")
    print(f"[estimated, at prices of {PRICES_DATE}; {NO_GPU_MEASURED}]")
    print_table(
        ["GPU", "MFU", "$/h", "Parameters", "Tokens", "Time", "Cost", "Fits"],
        [
            [
                f"{row.gpus} x {row.gpu}" if row.gpus > 1 else row.gpu,
                f"{row.mfu:.0%}",
                format_dollars(row.price),
                format_count(row.parameters),
                format_count(row.tokens),
                _hours(row.hours),
                format_dollars(row.cost),
                "yes" if row.fits else "no",
            ]
            for row in plan.comparison
        ],
    )


def _print_fine_tuning(plan: "PlanResult") -> None:
    from overnight.cli.terminal import print_table
    from overnight.planning.hardware import GPUS

    if not plan.continuing:
        return
    print(f"\nTo fine-tune such a model, one sequence of {plan.context:,} tokens at a time  [estimated]")
    print_table(
        ["Method", "GPUs", "Memory of each", "Fits"],
        [
            [
                way.method,
                str(way.gpus),
                format_bytes(way.memory_bytes),
                "all" if len(way.fits) == len(GPUS) else ", ".join(way.fits) or "none",
            ]
            for way in plan.continuing
        ],
    )
    print(
        "\nNot counted: collecting and cleaning the data, runs that fail, alignment, and serving the model."
    )


def _hours(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1 else format_duration(3600 * hours)
