"""`plan`."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from overnight.api.options import Sources, settings_from
from overnight.config import Settings
from overnight.errors import OvernightError
from overnight.planning.forecast import Work
from overnight.planning.hardware import GPUS, PRICES_DATE, USUAL_GPU, Gpu, Hardware, gpu_named
from overnight.planning.machines import machine_at
from overnight.planning.quote import FineTuningRow, PricedMachine, quote, ways_to_fine_tune
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.setup.dataset import Dataset
from overnight.setup.work import USUAL_SOURCE, WORDS_PER_PAGE, WORDS_PER_TOKEN, Request, work_for
from overnight.units import format_count, parse_count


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
    """On each device. None if the model does not fit it, or if no device is known."""
    basis: dict[str, str]
    """For each figure: given, measured, quoted or estimated, and how."""
    comparison: list[GpuRow]
    continuing: list[FineTuningRow]


def plan(
    sources: Sources | None = None,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    reporter: Reporter | None = None,
    **options: Any,
) -> PlanResult:
    """What a budget buys, or what a model costs. `options` are the command's flags, such as `gpu="h100"`."""
    request = _take_request(options)
    if request.parameters and not (options.get("recipe") or config or "recipe" in (settings or {})):
        options["recipe"] = "classic"  # Like most models that are known by their size, it can be sharded.
    asked = settings_from(sources, config, settings, options)
    work, exact = work_for(request, asked, reporter or Reporter())
    comparison = _compare(work, exact, request)
    name, priced, basis = _machine(request, asked, comparison)
    offer = quote(work, exact, priced)
    if len(asked.data.sources) > 1:
        Dataset(asked.data, Reporter()).refuse_unread_sources(work.settings, offer.tokens)
    made, model = offer.forecast, offer.forecast.choice.config.model
    parameters = request.parameters or model.parameters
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
        basis=_basis(request, asked, priced, offer.memory_bytes is not None) | basis,
        comparison=comparison,
        continuing=ways_to_fine_tune(model, request.gpus or 1) if request.parameters else [],
    )


def _take_request(options: dict[str, Any]) -> Request:
    """Beside --epochs, --tokens is the size of the text. Otherwise it is the budget, as for `train`."""
    names = [name for name in Request.model_fields if name != "tokens" or options.get("epochs") is not None]
    given = {name: value for name in names if (value := options.pop(name, None)) is not None}
    with suppress(KeyError, ValueError):
        given["tokens_per_second"] = parse_count(str(given["tokens_per_second"]))
    try:
        request = Request(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        flag, why = str(problem["loc"][0]).replace("_", "-"), problem["msg"].removeprefix("Value error, ")
        raise OvernightError(f"--{flag} cannot be {problem['input']!r}: {why}.") from None
    if request.measure and (request.gpu or request.tokens_per_second):
        raise OvernightError("--measure takes the speed from this machine.", "Give no other speed or GPU.")
    return request


def _compare(work: Work, exact: int | None, request: Request) -> list[GpuRow]:
    rows, count = [], request.gpus or 1
    for gpu in reversed(GPUS):
        with suppress(OvernightError):  # The budget may be too small for this one.
            offer = quote(work, exact, PricedMachine.of(gpu, count))
            parameters = request.parameters or offer.forecast.choice.config.model.parameters
            figures = offer.tokens, sum(offer.hours.values()), offer.cost or 0, offer.memory_bytes is not None
            rows.append(GpuRow(gpu.name, count, gpu.mfu, count * gpu.price, parameters, *figures))
    return rows


def _machine(
    request: Request, asked: Settings, rows: list[GpuRow]
) -> tuple[str, PricedMachine, dict[str, str]]:
    """The machine of the plan's first lines, and where its speed and price come from."""
    count, basis = request.gpus or 1, {"price": "given"} if asked.price else {}
    if request.measure:
        name, priced = _this_machine(asked, request.gpus)
        rate = format_count((priced.machine.matrix_rate or 0) / 1e9)
        return name, priced, basis | {"speed": f"estimated from a measured {rate} GFLOP/s of matrix products"}
    if request.tokens_per_second and not request.gpu:
        name, priced = "a machine of that speed", PricedMachine(Machine(), None, rented=False)
    else:
        gpu = gpu_named(request.gpu) if request.gpu else _usual_gpu(rows)
        name, priced = f"{count} x {gpu.name}", PricedMachine.of(gpu, count)
        basis = {
            "speed": f"estimated at up to {gpu.mfu:.0%} MFU of a quoted {gpu.teraflops:g} TFLOP/s a GPU",
            "price": f"estimated, as of {PRICES_DATE}",
        } | basis
    if request.tokens_per_second:
        machine = machine_at(request.tokens_per_second, priced.machine.hardware)
        priced = dataclasses.replace(priced, machine=machine, prepares=False)
        basis["speed"] = "given"
    return name, dataclasses.replace(priced, price=asked.price or priced.price), basis


def _usual_gpu(rows: list[GpuRow]) -> Gpu:
    fitting = [row for row in rows if row.fits]
    if not fitting or any(row.gpu == USUAL_GPU for row in fitting):
        return gpu_named(USUAL_GPU)
    return gpu_named(min(fitting, key=lambda row: row.cost / row.tokens).gpu)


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


def _basis(request: Request, asked: Settings, priced: PricedMachine, fits: bool) -> dict[str, str]:
    budget, sized = asked.budget, asked.model.layers and asked.model.width
    tokens = "given" if budget.tokens or request.tokens else "estimated"
    if (request.words or request.pages) and not (budget.time or budget.cost or budget.tokens or budget.steps):
        tokens += f" at {f'{WORDS_PER_PAGE} words a page and ' * bool(request.pages)}{WORDS_PER_TOKEN} words a token"
    own_text = asked.data.sources or request.tokens or request.words or request.pages
    parameters = "given; the shape is estimated" if request.parameters else "given" if sized else "estimated"
    return {
        "parameters": parameters,
        "tokens": tokens,
        "hours": "given" if budget.time and not (budget.cost or priced.rented) else "estimated",
        "cost": "given" if budget.cost else "estimated",
        "disk": "estimated" if own_text else f"estimated for web text like {USUAL_SOURCE}",
    } | ({"memory": "estimated" if fits else "estimated: it does not fit"} if priced.machine.hardware else {})
