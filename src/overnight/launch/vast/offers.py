"""Which machines would do, and how much training each gives for the money."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from overnight.config import VastSettings
from overnight.errors import OvernightError
from overnight.launch.vast.client import Client
from overnight.planning.forecast import Forecast
from overnight.planning.hardware import USUAL_RENTALS, Gpu, gpu_named, recognise_gpu
from overnight.planning.rental import (
    HOURS_PER_MONTH,
    IMAGE_BYTES,
    PARKED_HOURS,
    SMALLEST_DISK_GIGABYTES,
    Listing,
    RentalPricer,
    Terms,
    too_little,
)
from overnight.planning.speed import machine_with
from overnight.units import format_bytes

_PRICED_GIGABYTES = 8
_SECONDS_AFTER_TRAINING = 3600 * (PARKED_HOURS + 2)
# Older GPUs lack bf16 and flash attention, and fall far short of the speed that they would be ranked by.
_AMPERE = 800
# The service cuts a reply short at about 64 offers, and allows 10 searches a minute.
_FULL_REPLY, _MOST_SEARCHES, _ENOUGH_PER_GPU = 64, 4, 4
_SERVICE_NAMES = {
    "T4": ["Tesla T4"],
    "A100": ["A100 PCIE", "A100 SXM4"],
    "H100": ["H100 SXM"],
    "H100 PCIe": ["H100 PCIE"],
}

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Offer(BaseModel):
    """A row of the search. One that leaves out a price is dropped."""

    id: int
    machine_id: int | None = None
    gpu_name: str
    num_gpus: int
    gpu_ram: float
    dph_total: Annotated[Price, Field(gt=0)]
    dph_base: Price | None = None
    storage_cost: Price
    inet_down_cost: Price
    inet_up_cost: Price
    inet_down: Annotated[float, Field(gt=0)]
    reliability: float | None = None
    reliability2: float | None = None
    verification: str | None = None
    cpu_ram: float
    """This offer's share of the machine's memory, in MB."""
    compute_cap: int | None = None
    cuda_max_good: float
    disk_space: float
    direct_port_count: int = 1
    duration: float | None = None

    @property
    def image_dollars(self) -> float:
        return IMAGE_BYTES / 1e9 * self.inet_down_cost

    @property
    def gpu_hourly(self) -> float:
        return max(
            self.dph_base or 0, self.dph_total - _PRICED_GIGABYTES * self.storage_cost / HOURS_PER_MONTH, 1e-3
        )

    @property
    def listing(self) -> Listing:
        name, machine = f"{self.num_gpus} x {self.gpu_name}", machine_with(self.gpu, self.num_gpus)
        return Listing(
            name, machine, self.gpu_hourly, self.storage_cost, self.inet_down_cost, self.inet_up_cost
        )

    def meets(self, wanted: VastSettings) -> bool:
        """Check the filters again, since the service does not always keep to them."""
        gpu = recognise_gpu(self.gpu_name)
        named = [gpu_named(name).name for name in wanted.gpu]
        return (
            gpu is not None
            and (self.gpu.name in named if named else (self.compute_cap or _AMPERE) >= _AMPERE)
            and self.num_gpus == wanted.gpus
            and (not wanted.verified or self.verification in (None, "verified"))
            and (self.reliability or self.reliability2 or 0) > wanted.reliability
            and self.cpu_ram >= 1000 * wanted.memory
            and self.inet_down >= wanted.download
            and self.cuda_max_good >= wanted.cuda
            and self.direct_port_count >= 1
        )

    @property
    def gpu(self) -> Gpu:
        if "A100" in self.gpu_name and self.gpu_ram > 60_000:
            return gpu_named("A100 80GB")
        return gpu_named(self.gpu_name)


def search(client: Client, wanted: VastSettings) -> list[Offer]:
    if (wanted.disk or math.inf) < SMALLEST_DISK_GIGABYTES:
        raise OvernightError(
            f"vast.disk is {wanted.disk}, and Vast.ai rents at least {SMALLEST_DISK_GIGABYTES} GB.",
            "Give more, or leave it out.",
        )
    query: dict[str, Any] = {
        **({"verified": {"eq": True}} if wanted.verified else {}),
        "external": {"eq": False},
        "rentable": {"eq": True},
        "rented": {"eq": False},
        "num_gpus": {"eq": wanted.gpus},
        "reliability": {"gt": wanted.reliability},
        "cpu_ram": {"gte": 1000 * wanted.memory},
        "inet_down": {"gte": wanted.download},
        "cuda_max_good": {"gte": wanted.cuda},
        "direct_port_count": {"gte": 1},  # The proxy is slower than the allowance for copying.
        # Without this filter, one on cuda_max_good has been seen to hide the H100s.
        "compute_cap": {"gte": 1 if wanted.gpu else _AMPERE},
        "duration": {"gte": _SECONDS_AFTER_TRAINING},
        "type": "on-demand",
        "allocated_storage": _PRICED_GIGABYTES,
        "order": [["flops_per_dphtotal", "desc"]],
        "limit": 256,
    }
    offers: dict[int, Offer] = {}
    names = _service_names(wanted)
    for _ in range(_MOST_SEARCHES):
        rows, found = client.offers(query | {"gpu_name": {"in": names}}), []
        for row in rows:
            with suppress(ValidationError):
                found.append(Offer.model_validate(row))
        offers |= {offer.id: offer for offer in found}
        # The service ranks by fp32 speed, so consumer cards can fill a reply. Ask again for the others.
        counts = Counter(offer.gpu_name for offer in found)
        names = [name for name in names if counts[name] < _ENOUGH_PER_GPU]
        if len(rows) < _FULL_REPLY or not names:
            break
    return [offer for offer in offers.values() if offer.meets(wanted)]


def _service_names(wanted: VastSettings) -> list[str]:
    """Spell the wanted GPUs as the service does."""
    chosen = [gpu_named(name).name.removesuffix(" 80GB") for name in wanted.gpu] or USUAL_RENTALS
    return [spelling for name in chosen for spelling in _SERVICE_NAMES.get(name, [name])]


@dataclass(frozen=True)
class PricedOffer:
    offer: Offer
    terms: Terms
    training_seconds: float
    """What is expected. Under a budget of time or dollars, that is also the most."""
    items: dict[str, float]
    """The most that each part can cost."""
    score: float


@dataclass(frozen=True)
class OfferRanker:
    """Ranks the offers for one run."""

    pricer: RentalPricer
    done_tokens: int

    def rank(self, offers: list[Offer], money: float | None) -> list[PricedOffer]:
        """Return the offers that will do, best first. `money` is what is left of the cap, if there is one yet."""
        ranked, refusals = [], []
        for offer in sorted(offers, key=lambda offer: offer.dph_total):
            try:
                ranked.append(self._price(offer, money))
            except OvernightError as error:
                refusals.append(error)
        if not ranked and refusals:
            raise OvernightError(f"No offer will do. The cheapest: {refusals[0].cause}", refusals[0].remedy)
        return sorted(ranked, key=lambda priced: -priced.score)

    def forecast(self, priced: PricedOffer) -> Forecast:
        in_dollars = self.pricer.facts.settings.budget.cost is not None
        return self.pricer.forecast(priced.offer.listing, priced.training_seconds if in_dollars else None)

    def _price(self, offer: Offer, money: float | None) -> PricedOffer:
        pricer, listing = self.pricer, offer.listing
        budget, speed = pricer.facts.settings.budget, offer.num_gpus * offer.gpu.mfu * offer.gpu.teraflops
        if budget.cost is not None:
            assert money is not None
            made, terms, seconds = pricer.time_for_money(listing, money)
            items = terms.items(seconds)
            score = speed * (seconds - 8 * made.download_bytes / (1e6 * offer.inet_down))
        else:
            made = pricer.forecast(listing, None)
            terms = pricer.terms(listing, made)
            share_left = max(0.0, 1 - self.done_tokens / max(1, made.tokens))
            seconds = made.seconds - pricer.done_seconds if budget.time else made.seconds * share_left
            items = terms.items(seconds, slow_start=True) if budget.time else terms.cautious_items(seconds)
            if money is not None and (needed := sum(terms.items(seconds).values())) > money:
                raise too_little(listing, needed, money)
            if seconds + terms.overhead_seconds > (pricer.limit or math.inf):
                raise OvernightError(f"{terms.machine} is too slow for the time.", "Give a longer --time.")
            score = (speed if budget.time else 1) / sum(terms.items(seconds).values())
        if made.memory_bytes(offer.gpu.hardware(offer.num_gpus, offer.gpu_ram * 2**20)) is None:
            raise OvernightError(
                f"the model does not fit {terms.machine}.", "Choose a smaller model, or more vast.gpus."
            )
        if 1e9 * terms.disk_gigabytes < (least := made.download_bytes + made.cache_bytes + made.run_bytes):
            raise OvernightError(
                f"vast.disk is less than the {format_bytes(least)} that the text and the run would take.",
                "Give more, or leave it out.",
            )
        if offer.disk_space < terms.disk_gigabytes:
            raise OvernightError(f"it has no {terms.disk_gigabytes} GB of disk.", "Try again later.")
        if (offer.duration or math.inf) < terms.seconds(items["training"]) + _SECONDS_AFTER_TRAINING:
            raise OvernightError("its host takes it back too soon.", "Try again later.")
        return PricedOffer(offer, terms, seconds, items, score)
