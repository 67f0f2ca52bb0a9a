"""The view of a plan."""

import textwrap
from collections.abc import Iterator

from overnight.api.planning import PlanResult
from overnight.display.blocks import Block, Figure, Table, Verbatim
from overnight.units import (
    format_amount,
    format_bytes,
    format_count,
    format_dollars,
    format_duration,
    format_epochs,
)

_LONG_HOURS = 36
_STAGES = {"training": "training", "boot": "boot", "set_up": "set-up", "copying": "copying home"}


def plan(plan: PlanResult) -> Iterator[Block]:
    for part in (_best, _figures, _advice, _fine_tuning, _comparison):
        yield from part(plan)


def _best(plan: PlanResult) -> Iterator[Block]:
    if (best := plan.best) is None:
        return
    cost = f" and {format_dollars(best.cost)}" if best.cost else ""
    memory = f", in {format_bytes(best.memory_bytes)} of memory" if best.memory_bytes else ""
    yield Verbatim(best.command)
    yield f"That takes {_hours(best.hours)}{cost} on {best.machine}{memory}  [estimated]"
    yield textwrap.fill(best.reason, 110, break_on_hyphens=False) + "\n"
    if not best.as_asked:
        yield "The run that you asked about would be:"


def _figures(plan: PlanResult) -> Iterator[Block]:
    from overnight.planning.constants import CHINCHILLA
    from overnight.setup.components import describe_source

    def line(label: str, text: str, figure: str) -> Figure:
        return Figure(label, text, plan.basis[figure])

    if plan.basis.get("machine", "given") != "given":
        yield Figure("Rent", f"{plan.machine}: {plan.basis['machine']}", "estimated")
    if plan.expected_bits_per_byte:
        low, high = plan.expected_bits_per_byte
        like = f": {plan.comparable_to}" if plan.comparable_to else ""
        yield line("Quality", f"{low:.2f} to {high:.2f} bits per byte{like}", "quality")
    shape = (
        f"{format_amount(plan.layers, 'layer')}, width {plan.width}, context {plan.context},"
        f" vocabulary {plan.vocab_size:,}"
    )
    yield line("Model", f"{format_count(plan.parameters)} parameters: {shape}", "parameters")
    ratio = f"{plan.tokens_per_parameter:,.{2 if plan.tokens_per_parameter < 10 else 0}f}"
    ratio = f": {ratio} per parameter, against Chinchilla's {CHINCHILLA}" if plan.base is None else ""
    yield line("Tokens", format_count(plan.tokens) + ratio, "tokens")
    if plan.text_tokens and plan.text_bytes:
        size = f"{format_bytes(plan.text_bytes)}, {format_count(plan.text_tokens)} tokens"
        yield line("Text", f"{size}: {format_epochs(plan.epochs)}", "text")
    for source in plan.sources:
        yield Figure("", describe_source(source))
    for stage in plan.stages if len(plan.stages) > 1 else []:
        sizes = f"{format_count(stage.tokens)} tokens"
        sizes += f", context {stage.context}, batch {stage.batch_tokens:,}" if stage.batch_tokens else ""
        yield Figure("Stage", f"{stage.name}: {sizes}, {_hours(stage.hours)}", "estimated")
    yield line("Speed", f"{format_count(plan.tokens_per_second)} tokens/s on {plan.machine}", "speed")
    stages = [
        f"{_STAGES[name]} {format_duration(3600 * hours)}" for name, hours in plan.hours_by_stage.items()
    ]
    yield line("Time", _hours(plan.hours) + (f": {', '.join(stages)}" if len(stages) > 1 else ""), "hours")
    if plan.cost is None or plan.price is None:
        yield Figure("Cost", "not known: add --price with the dollars per hour")
    else:
        yield line("Price", f"${plan.price:g}/h", "price")
        reserve = f", of which {format_dollars(plan.reserve)} is kept for disk, traffic and mishaps"
        yield line("Cost", format_dollars(plan.cost) + (reserve if plan.reserve else ""), "cost")
    if plan.download_files:
        files = format_amount(plan.download_files, "file")
        yield line("Download", f"{files}, {format_bytes(plan.download_bytes)}", "disk")
    yield line("Disk", format_bytes(plan.disk_bytes), "disk")
    if "memory" in plan.basis:
        peak = (
            f"{format_bytes(plan.memory_bytes)} per device"
            if plan.memory_bytes
            else "more than the device has"
        )
        yield line("Memory", peak, "memory")


def _advice(plan: PlanResult) -> Iterator[Block]:
    notes = []
    if enough := plan.enough:
        cost = f" and {format_dollars(enough.cost)}" if enough.cost else ""
        ending = "`train --on vast` rents no more than that."
        if enough.train_stops:
            ending = "`train` stops there, so those are the figures above."
        notes.append(
            f"The text cannot use this budget: --epochs {enough.epochs:g} is enough, in about"
            f" {_hours(enough.hours)}{cost}. {ending}"
        )
    elif plan.hours > _LONG_HOURS and plan.basis["cost"] == "given":
        notes.append(
            f"That is {plan.hours / 24:.1f} days. For the best model by tomorrow, on more or faster GPUs,"
            " add --time 24h."
        )
    if plan.fine_tune and not (plan.best and plan.best.base):
        notes.append(f"{plan.fine_tune.reason}:\n  {plan.fine_tune.command}")
    if not plan.expected_bits_per_byte:
        notes.append(f"No quality is given: {plan.basis['quality']}.")
    if notes:
        yield "\n".join(["", *notes])


def _comparison(plan: PlanResult) -> Iterator[Block]:
    from overnight.planning.hardware import NO_GPU_MEASURED, PRICES_DATE

    if not plan.comparison:
        return
    yield "\nOn rented GPUs, with boot, set-up and copying home"
    yield f"[estimated, at prices of {PRICES_DATE}; {NO_GPU_MEASURED}]"
    yield Table(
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


def _fine_tuning(plan: PlanResult) -> Iterator[Block]:
    from overnight.planning.hardware import GPUS

    if not plan.continuing:
        return
    yield f"\nTo fine-tune such a model, one sequence of {plan.context:,} tokens at a time  [estimated]"
    yield Table(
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
    yield (
        "\nNot counted: collecting and cleaning the data, runs that fail, alignment, and serving the model."
    )


def _hours(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1 else format_duration(3600 * hours)
