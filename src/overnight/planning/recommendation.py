"""Which GPUs to rent for some work, and why."""

from contextlib import suppress
from dataclasses import dataclass

from overnight.errors import OvernightError
from overnight.planning.forecast import Work
from overnight.planning.hardware import GPUS, USUAL_GPU, USUAL_RENTALS, Gpu, gpu_named
from overnight.planning.quote import PricedMachine, Quote, quote

_COUNTS = (1, 2, 4, 8)
# Several GPUs are taken to scale without loss, so a small gain from more of them is not believed.
_GAIN_PER_DOUBLING = 1.05


@dataclass(frozen=True)
class Option:
    gpu: Gpu
    count: int
    quote: Quote

    @property
    def compute(self) -> float:
        return self.quote.flops / _GAIN_PER_DOUBLING ** (self.count.bit_length() - 1)


def best_of(gpu: Gpu, work: Work, exact_tokens: int | None, count: int | None) -> Option:
    """Quote one kind of GPU. Inside both a cost and a time, their number is chosen too."""
    budget, counts = work.settings.budget, [count or 1]
    if count is None and budget.cost and (limit := work.settings.time_limit) and gpu.price:
        # The best is the most that the dollars keep busy for the whole time, or the next.
        busy = sum(each * gpu.price * limit / 3600 <= budget.cost for each in _COUNTS)
        counts = list(_COUNTS[max(0, busy - 1) : busy + 1])
    options = [Option(gpu, counts[0], quote(work, exact_tokens, PricedMachine.of(gpu, counts[0])))]
    for each in counts[1:]:
        with suppress(OvernightError):
            options.append(Option(gpu, each, quote(work, exact_tokens, PricedMachine.of(gpu, each))))
    return max(options, key=lambda option: option.compute)


def options_for(work: Work, exact_tokens: int | None, count: int | None) -> list[Option]:
    options = []
    for gpu in reversed(GPUS):
        with suppress(OvernightError):  # The budget may be too small for this one.
            options.append(best_of(gpu, work, exact_tokens, count))
    return options


def recommend(options: list[Option], work: Work) -> tuple[Gpu, str]:
    """Return a GPU among those that `--on vast` looks for, and the reason."""
    usual, budget = gpu_named(USUAL_GPU), work.settings.budget
    rentable = [each for each in options if each.gpu.name in USUAL_RENTALS] or options
    fitting = [each for each in rentable if each.quote.memory_bytes is not None]
    if not fitting:
        return usual, "none of these GPUs holds the model, so this is only the usual one"
    if work.settings.time_limit:
        return max(
            fitting, key=lambda each: each.compute
        ).gpu, "the most training inside the cost and the time"
    roomy = [each for each in fitting if not each.quote.forecast.choice.limited_by_memory]
    if not roomy:
        largest = max(fitting, key=lambda each: each.gpu.gigabytes)
        return largest.gpu, "the most memory, since the budget suits a larger model than any holds"
    among = "" if len(roomy) == len(rentable) else ", of those that hold the model"
    if budget.cost:
        return max(roomy, key=lambda each: each.compute).gpu, f"the most training for the money{among}"
    cheapest = min(roomy, key=lambda each: (each.gpu.price or 0) / (each.gpu.mfu * each.gpu.teraflops))
    return cheapest.gpu, f"the lowest price per FLOP{among}"
