"""The function behind `overnight plan`."""

import dataclasses
import math
from dataclasses import dataclass

from overnight.api.options import command, with_caches
from overnight.config import Budget, Settings, Use
from overnight.config.requests import PlanRequest
from overnight.data.sources.corpus import pinned_name
from overnight.errors import OvernightError
from overnight.planning.fine_tuning import FineTuningAdvice, advise_fine_tuning
from overnight.planning.forecast import Forecast, Work
from overnight.planning.hardware import NO_GPU_MEASURED, PRICES_DATE, Hardware, gpu_named
from overnight.planning.machines import machine_at
from overnight.planning.quality import Expectation, on_web_text
from overnight.planning.quote import FineTuningRow, PricedMachine, Quote, quote, ways_to_fine_tune
from overnight.planning.recommendation import Option, options_for, recommend
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import SourceResult
from overnight.setup.advice import expectation_from_sweep
from overnight.setup.mixture import Mixture
from overnight.setup.parts import expected_sources, repetitions
from overnight.setup.work import USUAL_SOURCE, WORDS_PER_PAGE, WORDS_PER_TOKEN, Request, work_for
from overnight.units import format_count

_WEB_TEXTS = {USUAL_SOURCE, "c4"}


@dataclass(frozen=True)
class GpuRow:
    gpu: str
    gpus: int
    mfu: float
    price: float
    parameters: int
    tokens: int
    hours: float
    cost: float
    fits: bool


@dataclass(frozen=True)
class Enough:
    """What the text can use, where the budget buys more."""

    epochs: float
    tokens: int
    hours: float
    cost: float | None


@dataclass(frozen=True)
class PlanResult:
    parameters: int
    tokens: int
    hours: float
    cost: float | None
    price: float | None
    hours_by_stage: dict[str, float]
    tokens_per_parameter: float
    tokens_per_second: float
    machine: str
    layers: int
    width: int
    context: int
    vocab_size: int
    download_files: int
    download_bytes: int
    disk_bytes: int
    memory_bytes: int | None
    """The peak on each device. None if the model does not fit it, or if no device is known."""
    basis: dict[str, str]
    """It says of each figure whether it is given, measured, quoted or estimated, and how."""
    comparison: list[GpuRow]
    continuing: list[FineTuningRow]
    text_tokens: int | None
    """This and `text_bytes` are None where no text is given. There is then taken to be enough for one epoch."""
    text_bytes: int | None
    epochs: float
    expected_bits_per_byte: list[float] | None
    comparable_to: str | None
    reserve: float
    """The part of `cost` that a rental keeps for its disk, its traffic and mishaps."""
    enough: Enough | None
    fine_tune: FineTuningAdvice | None
    sources: list[SourceResult]
    """What a mixture takes of each source. It is empty for one text."""


@command(PlanRequest)
def plan(given: PlanRequest) -> PlanResult:
    asked, reporter = with_caches(given.settings), given.reporter
    request = Request(
        tokens=given.text_tokens,
        **{name: getattr(given, name) for name in Request.model_fields.keys() - {"tokens"}},
    )
    use = Use.DEVICE if given.measure else Use.RENTAL if asked.budget.cost else Use.PLAN
    given.warn_of_unused("`plan`", Use.PLAN | use, *given.idle)
    work, exact = work_for(request, asked, reporter)
    # The other GPUs have prices of their own, so the time that --price buys is no limit to them.
    budget = work.settings.budget
    if budget.cost:
        budget = Budget(cost=budget.cost, time=given.flags.get("time") or asked.time_limit)
    work = dataclasses.replace(work, settings=work.settings.replace(budget=budget, price=None))
    gpus = options_for(work, exact, request.gpus)
    name, priced, basis = _machine(request, asked, work, gpus)
    offer = quote(work, exact, priced)
    made, model = offer.forecast, offer.forecast.choice.config.model
    parameters = request.parameters or made.size.parameters
    has_text = bool(asked.data.sources or request.tokens or request.words or request.pages)
    text_tokens = max(1, work.text.tokens(model.vocab_size)) if has_text else None
    expected, text_bytes = _expectation(request, work, made), work.text.bytes
    epochs, shown = offer.tokens / text_tokens if text_tokens else 1.0, []
    if len(asked.data.sources) > 1 or asked.training.replay:
        mixture = Mixture(work.settings, Reporter())
        mixture.refuse_unread_sources(work.settings, offer.tokens)
        if len(mixture.parts) > 1:
            texts = mixture.texts()
            sizes, own = [text.tokens(model.vocab_size) for text in texts], len(mixture.own)
            shown = expected_sources(mixture.parts, sizes, offer.tokens)
            text_tokens, text_bytes = sum(sizes[:own]), sum(text.bytes for text in texts[:own])
    for warning in repetitions(shown):
        reporter.warn(" ".join(warning))
    return PlanResult(
        parameters=parameters,
        tokens=offer.tokens,
        hours=sum(offer.hours.values()),
        cost=offer.cost,
        price=priced.price,
        hours_by_stage=offer.hours,
        tokens_per_parameter=offer.tokens / parameters,
        tokens_per_second=offer.tokens / offer.hours["training"] / 3600,
        machine=name,
        layers=model.layers,
        width=model.width,
        context=model.context,
        vocab_size=model.vocab_size,
        download_files=made.download_files,
        download_bytes=made.download_bytes,
        disk_bytes=made.disk_bytes,
        memory_bytes=offer.memory_bytes,
        basis=_basis(request, asked, priced, offer) | basis | {"quality": expected.basis},
        comparison=[_row(option, request) for option in gpus],
        continuing=ways_to_fine_tune(model, request.gpus or 1) if request.parameters else [],
        text_tokens=text_tokens,
        text_bytes=round(text_bytes) if has_text else None,
        epochs=epochs,
        expected_bits_per_byte=[round(end, 3) for end in ends] if (ends := expected.bits_per_byte) else None,
        comparable_to=expected.like,
        reserve=offer.reserve,
        enough=_enough(work, priced, offer),
        fine_tune=advise_fine_tuning(
            made.choice.config, work.text.bytes, offer.tokens, priced.machine.hardware
        ),
        sources=shown,
    )


def _row(option: Option, request: Request) -> GpuRow:
    gpu, offer = option.gpu, option.quote
    return GpuRow(
        gpu=gpu.name,
        gpus=option.count,
        mfu=gpu.mfu,
        price=option.count * (gpu.price or 0),
        parameters=request.parameters or offer.forecast.size.parameters,
        tokens=offer.tokens,
        hours=sum(offer.hours.values()),
        cost=offer.cost or 0,
        fits=offer.memory_bytes is not None,
    )


def _machine(
    request: Request, asked: Settings, work: Work, options: list[Option]
) -> tuple[str, PricedMachine, dict[str, str]]:
    """Return the machine of the plan's first lines, and where its speed and price come from."""
    count, basis = request.gpus or 1, {"price": "given"} if asked.price else {}
    if request.measure:
        name, priced = _this_machine(asked, request.gpus)
        rate = format_count((priced.machine.matrix_rate or 0) / 1e9)
        speed = f"estimated from a measured {rate} GFLOP/s of matrix products"
        return (
            name,
            priced,
            basis | {"speed": speed if priced.machine.kind == "cpu" else f"{speed}; {NO_GPU_MEASURED}"},
        )
    if request.tokens_per_second and not request.gpu:
        name, priced = "a machine of that speed", PricedMachine(Machine(), None, rented=False)
    else:
        gpu, why = (gpu_named(request.gpu), "given") if request.gpu else recommend(options, work)
        if not asked.price:  # A given price is that of a given number of GPUs.
            count = next((option.count for option in options if option.gpu == gpu), count)
        if count > 1 and gpu.kind != "cuda":
            raise OvernightError(f"An {gpu.name} has one GPU.", "Leave out --gpus.")
        name, priced = f"{count} x {gpu.name}", PricedMachine.of(gpu, count)
        basis = {
            "speed": f"estimated at up to {gpu.mfu:.0%} MFU of a quoted {gpu.teraflops:g} TFLOP/s per GPU;"
            f" {NO_GPU_MEASURED}",
            "price": f"estimated, as of {PRICES_DATE}",
            "machine": why,
        } | basis
    if request.tokens_per_second:
        machine = machine_at(request.tokens_per_second, priced.machine.hardware)
        priced = dataclasses.replace(priced, machine=machine, prepares=False)
        basis["speed"] = "given"
    return name, dataclasses.replace(priced, price=asked.price or priced.price), basis


def _enough(work: Work, priced: PricedMachine, offer: Quote) -> Enough | None:
    if (less := work.cut_to_text(offer.forecast.choice)) is None:
        return None
    try:
        short = quote(less, None, priced)
    except OvernightError:  # The text is too short for one batch.
        return None
    return Enough(less.settings.budget.epochs or 0, short.tokens, sum(short.hours.values()), short.cost)


def _expectation(request: Request, work: Work, made: Forecast) -> Expectation:
    if request.sweep:
        return expectation_from_sweep(request.sweep.expanduser(), work, made)
    sources = work.settings.data.sources
    if not (sources or request.tokens or request.words or request.pages):
        sources = [USUAL_SOURCE]
    names = set(map(pinned_name, sources))
    if work.base or not names or not names <= _WEB_TEXTS:
        return Expectation(None, "no published run is like this one; --sweep takes a sweep of your own")
    text_tokens = work.text.tokens(made.choice.config.model.vocab_size)
    return on_web_text(made.choice, text_tokens, names == {USUAL_SOURCE})


def _this_machine(asked: Settings, count: int | None) -> tuple[str, PricedMachine]:
    from overnight.launch.torchrun import default_processes
    from overnight.models.device import Device
    from overnight.training.probe import LONGEST_SECONDS, probe

    device = Device.find(asked.training.device, asked.training.precision)
    if count and device.kind != "cuda":
        raise OvernightError("--gpus counts GPUs, and this machine trains without.", "Leave it out.")
    count = count or default_processes(device.kind)
    hardware = Hardware(device.name, device.kind, device.precision, device.memory, count)
    machine = dataclasses.replace(probe(device, count, LONGEST_SECONDS), hardware=hardware)
    return hardware.label, PricedMachine(machine, asked.price, rented=False)


def _basis(request: Request, asked: Settings, priced: PricedMachine, offer: Quote) -> dict[str, str]:
    budget, sized = asked.budget, asked.model.layers and asked.model.width
    tokens = "given" if budget.tokens or request.tokens else "estimated"
    if (request.words or request.pages) and not (budget.time or budget.cost or budget.tokens or budget.steps):
        pages = f"{WORDS_PER_PAGE} words per page and " if request.pages else ""
        tokens += f" at {pages}{WORDS_PER_TOKEN} words per token"
    own_text = asked.data.sources or request.tokens or request.words or request.pages
    parameters = "given; the shape is estimated" if request.parameters else "given" if sized else "estimated"
    if asked.base:
        parameters = "estimated from the base's configuration"
    if offer.forecast.choice.limited_by_memory:
        parameters += "; the budget suits a larger model than fits"
    return {
        "parameters": parameters,
        "tokens": tokens,
        "text": "given" if request.tokens else "estimated",
        "hours": "given" if budget.time and not (budget.cost or priced.rented) else "estimated",
        "cost": "given" if budget.cost and math.isclose(offer.cost or 0, budget.cost) else "estimated",
        "disk": "estimated" if own_text else f"estimated for web text like {USUAL_SOURCE}",
    } | (
        {"memory": "estimated" if offer.memory_bytes else "estimated: it does not fit"}
        if priced.machine.hardware
        else {}
    )
