"""The function behind `overnight plan`."""

import dataclasses
import math
from dataclasses import dataclass

from overnight.api.best_route import Route, best_route
from overnight.api.options import command
from overnight.config import Budget, Settings, Use
from overnight.config.requests import PlanRequest
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.planning.budgets import require_budget
from overnight.planning.costs import (
    CostEstimate,
    PricedMachine,
    compare_gpus,
    estimate_cost,
    recommend,
    rentable_among,
)
from overnight.planning.facts import Facts
from overnight.planning.fine_tuning import (
    FineTuningAdvice,
    FineTuningRow,
    advise_fine_tuning,
    is_web_text,
    ways_to_fine_tune,
)
from overnight.planning.forecast import Forecast
from overnight.planning.hardware import NO_GPU_MEASURED, PRICES_DATE, Gpu, Hardware, gpu_named
from overnight.planning.quality import Expectation, on_web_text
from overnight.planning.rental import at_usual_price
from overnight.planning.speed import FASTEST, Machine, machine_at
from overnight.reporter import Displayed
from overnight.run import SourceResult
from overnight.setup import what_if
from overnight.setup.advice import expectation_from_sweep
from overnight.setup.base_config import read_outline
from overnight.setup.components import expected_sources, repetitions
from overnight.setup.documents import is_for_reference
from overnight.setup.inheritance import is_chat_model
from overnight.setup.mixture import Mixture
from overnight.setup.request import OpenRequest, open_request
from overnight.setup.what_if import USUAL_SOURCE, WORDS_PER_PAGE, WORDS_PER_TOKEN
from overnight.units import format_count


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
    train_stops: bool
    """Whether `train` ends there by itself, on any machine. A new model of a given size trains on."""

    @classmethod
    def of(cls, estimate: CostEstimate, asked: Forecast) -> "Enough":
        made = estimate.forecast
        epochs = made.facts.settings.budget.epochs or 0
        stops = asked.plan.config.training.max_epochs == epochs
        return cls(epochs, made.tokens, estimate.hours, estimate.cost, stops)


@dataclass(frozen=True)
class StageRow:
    name: str
    tokens: int
    batch_tokens: int
    context: int
    hours: float


@dataclass(frozen=True)
class PlanResult(Displayed):
    """The model and its tokens are those of the first stage. Time and money are for all of them."""

    _view = "plan.plan"

    best: Route | None
    base: str | None
    """The model that is tuned, or None for a new one."""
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
    batch_tokens: int
    stages: list[StageRow]
    download_files: int
    download_bytes: int
    disk_bytes: int
    memory_bytes: int | None
    """The peak on each device. None if the model does not fit it, or if no device is known."""
    basis: dict[str, str]
    """For each figure: whether it is given, counted, measured, quoted or estimated, and how."""
    comparison: list[GpuRow]
    continuing: list[FineTuningRow]
    text_tokens: int | None
    """The text's tokens and bytes are None where none is given. There is then taken to be enough of it."""
    text_bytes: int | None
    epochs: float
    expected_bits_per_byte: list[float] | None
    comparable_to: str | None
    reserve: float
    """The part of `cost` that a rental keeps for its disk, its traffic and mishaps."""
    enough: Enough | None
    fine_tune: FineTuningAdvice | None
    sources: list[SourceResult]
    """What a mixture takes of each source. The list is empty for one text."""


@command(PlanRequest)
def plan(request: PlanRequest) -> PlanResult:
    asked = what_if.completed(request)
    if request.on is not None:
        _check_place(request.on, request, asked)
    if asked.vast.gpus > 1 and not request.gpus:
        request = dataclasses.replace(request, gpus=asked.vast.gpus)
    use = Use.DEVICE if request.measure else Use.RENTAL if asked.budget.cost else Use.PLAN
    request.warn_of_unused("`plan`", Use.PLAN | use, *["--dry-run"] * request.dry_run)
    outline = read_outline(asked.base) if asked.base else None
    if outline and not request.settings.data.sources and is_chat_model(Tokenizer.named(outline.tokenizer)):
        request = dataclasses.replace(request, as_text=True)  # Imagined text has no passages.
        asked = what_if.completed(request)
    opened = open_request(at_usual_price(asked), outline, request.reporter)
    here = _this_machine(asked, request.gpus) if request.measure else None
    if isinstance(opened, OpenRequest) and (request.parameters or not request.settings.data.sources):
        facts = what_if.imagined(request, opened)
    else:
        facts = opened.counted(here.machine if here else FASTEST)
    if cost := asked.budget.cost:  # Each GPU has its own price, so the time that one price buys is no limit.
        facts = facts.with_settings(
            budget=Budget(cost=cost, time=request.flags.get("time") or asked.time_limit)
        )
    facts = facts.with_settings(price=None)
    compared = compare_gpus(facts, request.gpus)
    priced, basis = _machine(request, here, facts, compared)
    mixture = opened.mixture if isinstance(opened, OpenRequest) else None
    return _result(request, mixture, estimate_cost(facts, priced), compared, basis)


def _check_place(on: str, request: PlanRequest, asked: Settings) -> None:
    """Refuse what `train` would refuse of the command that the plan leads with."""
    from overnight.api.elsewhere import check_place
    from overnight.launch import places

    check_place(place := places.named(on), request, priced=asked.price is not None)
    if places.kind_of(place) != "vast":
        require_budget(asked)


def _result(
    request: PlanRequest,
    mixture: Mixture | None,
    estimate: CostEstimate,
    compared: dict[Gpu, CostEstimate],
    basis: dict[str, str],
) -> PlanResult:
    less = _enough(estimate)
    machines = _machines_to_choose(request, estimate, compared)
    best = best_route(request, estimate, less, machines, mixture is not None and is_for_reference(mixture))
    enough = Enough.of(less, estimate.forecast) if less else None
    if less and enough and enough.train_stops:  # The figures are those of the run that would be made.
        estimate, compared = less, compare_gpus(less.forecast.facts, request.gpus)
        best = best and dataclasses.replace(best, as_asked=best.base == less.forecast.facts.settings.base)
    made, priced = estimate.forecast, estimate.priced
    config, text = made.plan.config, made.facts.text
    model, parameters = config.model, request.parameters or made.size.parameters
    has_text = bool(request.settings.data.sources or what_if.text_tokens(request))
    text_tokens, text_bytes, sources = max(1, text.tokens(model.vocab_size)), text.bytes, []
    if mixture and request.settings.data.sources:
        mixture.refuse_unread_sources(config, made.tokens)
    if mixture and len(mixture.components) > 1:
        texts, own = made.facts.sources, len(mixture.own)
        sizes = [each.tokens(model.vocab_size) for each in texts]
        sources = expected_sources(mixture.components, sizes, made.tokens)
        text_tokens, text_bytes = sum(sizes[:own]), sum(each.bytes for each in texts[:own])
    for warning in repetitions(sources):
        request.reporter.warn(" ".join(warning))
    expected = _expectation(request, made)
    # A command is shown with the sources as they were typed.
    typed = config.replace(data=request.settings.data.replace(conversations=config.data.conversations))
    return PlanResult(
        best=best,
        base=request.settings.base,
        parameters=parameters,
        tokens=made.tokens,
        hours=estimate.hours,
        cost=estimate.cost,
        price=priced.price,
        hours_by_stage=estimate.hours_by_stage,
        tokens_per_parameter=made.tokens / parameters,
        tokens_per_second=made.tokens / made.stage_seconds[0],
        machine=priced.name,
        layers=model.layers,
        width=model.width,
        context=model.context,
        vocab_size=model.vocab_size,
        batch_tokens=config.training.batch_tokens,
        stages=_stage_rows(made),
        download_files=made.download_files,
        download_bytes=made.download_bytes,
        disk_bytes=made.disk_bytes,
        memory_bytes=estimate.memory_bytes,
        basis=_basis(request, estimate) | basis | {"quality": expected.basis},
        comparison=[_gpu_row(gpu, each, request) for gpu, each in compared.items()],
        continuing=ways_to_fine_tune(model, request.gpus or 1) if request.parameters else [],
        text_tokens=text_tokens if has_text else None,
        text_bytes=round(text_bytes) if has_text else None,
        epochs=made.epochs if has_text else 1.0,
        expected_bits_per_byte=[round(end, 3) for end in ends] if (ends := expected.bits_per_byte) else None,
        comparable_to=expected.like,
        reserve=estimate.reserve,
        enough=enough,
        fine_tune=advise_fine_tuning(typed, text.bytes, made.tokens, priced.machine.hardware),
        sources=sources,
    )


def _stage_rows(made: Forecast) -> list[StageRow]:
    rows = [
        StageRow(
            name=stage.name,
            tokens=stage.facts.exact_tokens or stage.plan.tokens,
            batch_tokens=stage.plan.config.training.batch_tokens,
            context=stage.plan.config.model.context,
            hours=seconds / 3600,
        )
        for stage, seconds in zip(made.stages, made.stage_seconds, strict=True)
    ]
    if writing := made.stages[0].writing:
        hours, (tuning,) = writing.seconds / 3600, rows
        rows = [
            StageRow("questions", writing.tokens, 0, 0, hours),
            dataclasses.replace(tuning, hours=tuning.hours - hours),
        ]
    return rows


def _gpu_row(gpu: Gpu, estimate: CostEstimate, request: PlanRequest) -> GpuRow:
    return GpuRow(
        gpu=gpu.name,
        gpus=estimate.priced.count,
        mfu=gpu.mfu,
        price=estimate.priced.price or 0,
        parameters=request.parameters or estimate.forecast.size.parameters,
        tokens=estimate.forecast.tokens,
        hours=estimate.hours,
        cost=estimate.cost or 0,
        fits=estimate.memory_bytes is not None,
    )


def _machine(
    request: PlanRequest, here: PricedMachine | None, facts: Facts, compared: dict[Gpu, CostEstimate]
) -> tuple[PricedMachine, dict[str, str]]:
    """Return the machine that the plan is for, and where its speed and price come from."""
    count, price = request.gpus or 1, request.settings.price
    basis = {"price": "given"} if price else {}
    if here:
        rate = format_count((here.machine.matrix_rate or 0) / 1e9)
        speed = f"estimated from a measured {rate} GFLOP/s of matrix products"
        return here, basis | {"speed": speed if here.machine.kind == "cpu" else f"{speed}; {NO_GPU_MEASURED}"}
    if request.tokens_per_second and not request.gpu:
        priced = PricedMachine("a machine of that speed", Machine(), None)
    else:
        gpu, why = (gpu_named(request.gpu), "given") if request.gpu else recommend(compared, facts)
        if gpu in compared and not price:  # A given price is that of a given number of GPUs.
            count = compared[gpu].priced.count
        if count > 1 and gpu.kind != "cuda":
            raise OvernightError(f"An {gpu.name} has one GPU.", "Leave out --gpus.")
        priced = PricedMachine.of(gpu, count)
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
    return dataclasses.replace(priced, price=price or priced.price), basis


def _machines_to_choose(
    request: PlanRequest, estimate: CostEstimate, compared: dict[Gpu, CostEstimate]
) -> list[PricedMachine]:
    """Dollars may rent any usual GPU. Other budgets, and a machine that is given, keep to the plan's."""
    asked = request.settings
    if not asked.budget.cost or asked.price or request.gpu or request.measure or request.tokens_per_second:
        return [estimate.priced]
    return [
        PricedMachine.of(gpu, count)
        for gpu in rentable_among(compared, estimate.forecast.facts)
        for count in sorted({request.gpus or 1, compared[gpu].priced.count})
    ]


def _enough(estimate: CostEstimate) -> CostEstimate | None:
    less = estimate.forecast.cut_to_text()
    try:
        return estimate_cost(less, estimate.priced) if less else None
    except OvernightError:  # The text is too short for one batch.
        return None


def _expectation(request: PlanRequest, made: Forecast) -> Expectation:
    if request.sweep:
        return expectation_from_sweep(request.sweep.expanduser(), made)
    data = made.facts.settings.data
    if made.facts.base or what_if.text_tokens(request) or not is_web_text(data):
        return Expectation(None, "no published run is like this one; --sweep takes a sweep of your own")
    text_tokens = made.facts.text.tokens(made.plan.config.model.vocab_size)
    return on_web_text(made.plan, text_tokens, data.sources == [USUAL_SOURCE])


def _this_machine(asked: Settings, count: int | None) -> PricedMachine:
    from overnight.launch.torchrun import default_processes
    from overnight.models.device import Device
    from overnight.training.probe import LONGEST_SECONDS, probe

    device = Device.find(asked.training.device, asked.training.precision)
    if count and device.kind != "cuda":
        raise OvernightError("--gpus counts GPUs, and this machine trains without.", "Leave it out.")
    count = count or default_processes(device.kind)
    hardware = Hardware(device.name, device.kind, device.precision, device.memory, count)
    machine = dataclasses.replace(probe(device, count, LONGEST_SECONDS), hardware=hardware)
    return PricedMachine(hardware.label, machine, asked.price)


def _basis(request: PlanRequest, estimate: CostEstimate) -> dict[str, str]:
    asked, priced, made = request.settings, estimate.priced, estimate.forecast
    budget, sized = asked.budget, asked.model.layers and asked.model.width
    is_timed = budget.time and made.facts.settings.budget.time
    tokens = "given" if budget.tokens or request.text_tokens else "estimated"
    if (request.words or request.pages) and not (budget.time or budget.cost or budget.tokens or budget.steps):
        pages = f"{WORDS_PER_PAGE} words per page and " if request.pages else ""
        tokens += f" at {pages}{WORDS_PER_TOKEN} words per token"
    has_text = asked.data.sources or what_if.text_tokens(request)
    is_counted = asked.data.sources and made.facts.text.bytes_per_token and not made.facts.documents
    parameters = "given; the shape is estimated" if request.parameters else "given" if sized else "estimated"
    if asked.base:
        parameters = "estimated from the base's configuration"
    if made.plan.limited_by_memory:
        parameters += "; the budget suits a larger model than fits"
    memory = "estimated" if estimate.memory_bytes else "estimated: it does not fit"
    return {
        "parameters": parameters,
        "tokens": tokens,
        "text": "given" if request.text_tokens else "counted" if is_counted else "estimated",
        "hours": "given" if is_timed and not (budget.cost or priced.rented) else "estimated",
        "cost": "given" if budget.cost and math.isclose(estimate.cost or 0, budget.cost) else "estimated",
        "disk": "estimated" if has_text else f"estimated for web text like {USUAL_SOURCE}",
    } | ({"memory": memory} if priced.machine.hardware else {})
