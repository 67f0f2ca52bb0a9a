"""What a sweep will cost, said before it starts."""

from collections.abc import Sequence

from overnight.comparison.folder import SweepFolder
from overnight.planning.speed import Machine
from overnight.sweeping.text import Planned
from overnight.units import format_amount, format_count, format_dollars, format_duration

_DEVICES = {"cpu": "CPU", "cuda": "GPU", "mps": "Apple GPU"}


def describe_cost(
    folder: SweepFolder, planned: Sequence[Planned], machine: Machine, workers: int | None, devices: int = 1
) -> str:
    """A run that was interrupted counts whole. `workers` is None where the machine is not yet known."""
    trials = folder.read().trials
    refused = sum(trial.state == "refused" for trial in trials)
    counts = {"done": len(trials) - len(planned) - refused, "refused": refused, "to train": len(planned)}
    runs = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    if workers:
        runs += f", {workers} side by side" if workers > 1 else ", one at a time"
    plans = [stage.plan for each in planned for stage in each.stages]
    tokens = sum(plan.tokens for plan in plans)
    flops = sum(plan.tokens * plan.config.model.flops_per_token() for plan in plans)
    seconds = dollars = 0.0
    for each in planned:
        taken = each.seconds(machine, devices)
        seconds += taken
        dollars += taken / 3600 * (each.plan.config.price or 0)
    cost = format_duration(max(1, seconds)) + (f" and {format_dollars(dollars)}" if dollars else "")
    if all(each.plan.config.budget.time for each in planned):
        cost = f"{cost} in all, for roughly {format_count(tokens)} tokens"
    else:
        cost = (
            f"{format_count(tokens)} tokens and {flops:.2g} FLOPs in all:"
            f" roughly {cost} of steps on a typical {_DEVICES[machine.kind]}"
        )
    return f"Sweep     {format_amount(len(trials), 'run')}: {runs}\nCost      {cost}"
