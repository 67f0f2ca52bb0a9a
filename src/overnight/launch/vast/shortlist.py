"""The ranked offers for a launch request, and the cap that the user is asked to agree to."""

from dataclasses import dataclass

from overnight.config import Budget, Settings, flatten, load_settings
from overnight.errors import OvernightError
from overnight.launch.place import LaunchRequest
from overnight.launch.ssh.bundle import run_bundle
from overnight.launch.vast.bill import Bill
from overnight.launch.vast.client import Client
from overnight.launch.vast.offers import Offer, OfferRanker, PricedOffer, search
from overnight.planning.rental import PARKED_HOURS, RentalPricer
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.documents import reopen_documents
from overnight.setup.request import OpenRequest, reopen
from overnight.units import format_bytes, format_count, format_dollars, format_duration

_OTHERS_SHOWN = 3


@dataclass(frozen=True)
class Shortlist:
    ranker: OfferRanker
    ranked: list[PricedOffer]
    cap: float
    settled: float
    longest_seconds: float | None
    """A run resumed without more money gets no more time than it had: that would restart its schedule."""

    @classmethod
    def of(cls, request: LaunchRequest, settings: Settings, bill: Bill, client: Client) -> "Shortlist":
        if (request.procs or 1) > settings.vast.gpus:
            raise OvernightError(
                f"--procs {request.procs} needs as many GPUs, and vast.gpus is {settings.vast.gpus}.",
                f"Give --set vast.gpus={request.procs}, or leave --procs out.",
            )
        budget = settings.budget
        new_budget = any(key.startswith("budget.") for key, _ in flatten(request.changes))
        if budget.time and budget.time == bill.bought_seconds and not (new_budget or budget.cost):
            budget = Budget(cost=bill.cap)
        longest = _time_to_keep(request.run, bill, budget.cost)
        base = request.run.current.base if Run.is_run(request.run.path) else request.base
        asked = settings.replace(budget=budget)
        opened = (
            reopen_documents(asked, base, Reporter())
            if base and asked.teaching.teacher
            else reopen(asked, base, Reporter())
        )
        has_begun = Run.is_run(request.run.path) and any(
            each.plan for each in (request.run, *request.run.stages)
        )
        facts = opened.counted() if budget == settings.budget and not has_begun else opened.facts
        typed = load_settings(None, {k: v for k, v in flatten(request.changes) if k.startswith("budget.")})
        limit = typed.time_limit if new_budget else settings.time_limit
        done_seconds, done_tokens = _done(request.run.current)
        upload_bytes = run_bundle(request.run, settings, "").size
        ranker = OfferRanker(RentalPricer(facts, limit, upload_bytes, done_seconds), done_tokens)
        offers = search(client, settings.vast)
        if not offers:
            raise OvernightError(
                "Vast.ai has no offer that meets the vast.* settings.",
                "Try again later, or loosen vast.gpu, vast.reliability, vast.memory or vast.download.",
            )
        ranked = ranker.rank(offers, budget.cost and budget.cost - bill.settled)
        cap = budget.cost or bill.settled + sum(ranked[0].items.values())
        shortlist = cls(ranker, ranked, cap, bill.settled, longest)
        if has_begun:
            return shortlist
        if isinstance(opened, OpenRequest):
            opened.mixture.refuse_unread_sources(settings, ranker.forecast(ranked[0]).tokens)
        return shortlist if settings.vast.spend_all else shortlist._cut_to_text(offers, request.reporter)

    def _cut_to_text(self, offers: list[Offer], reporter: Reporter) -> "Shortlist":
        """Rent no more than the text can use, and never more than was asked for."""
        pricer, whole = self.ranker.pricer, self.ranker.forecast(self.ranked[0])
        if (enough := whole.cut_to_text()) is None:
            return self
        time = pricer.facts.settings.budget.time
        limit = time + self.ranked[0].terms.overhead_seconds if time and not self.in_dollars else pricer.limit
        ranker = OfferRanker(RentalPricer(enough, limit, pricer.upload_bytes), 0)
        try:
            ranked = ranker.rank(offers, self.money)
        except OvernightError:  # The whole budget is already about the least that can be rented.
            return self
        reporter.warn(
            f"The budget would cover this text about {whole.epochs:,.0f} times, and"
            f" {enough.settings.budget.epochs:g} epochs are enough, so only those are rented."
            " To spend it all, add --set vast.spend_all=true."
        )
        cap = min(self.cap, self.settled + sum(ranked[0].items.values()))
        return Shortlist(ranker, ranked, cap, self.settled, None)

    @property
    def in_dollars(self) -> bool:
        return self.ranker.pricer.facts.settings.budget.cost is not None

    @property
    def money(self) -> float:
        return self.cap - self.settled

    def describe(self, credit: float) -> str:
        priced, made = self.ranked[0], self.ranker.forecast(self.ranked[0])
        items = priced.items | ({"earlier rentals": self.settled} if self.settled else {})
        lines = [
            f"Offer     {_name(priced)}, with {priced.terms.disk_gigabytes} GB of disk",
            f"Model     about {format_count(made.size.parameters)} parameters,"
            f" {format_count(made.tokens)} tokens in {format_duration(priced.training_seconds)} (estimated)",
            f"Traffic   {format_bytes(self.ranker.pricer.upload_bytes)} from here,"
            f" {format_bytes(made.download_bytes + made.base_bytes)} from the web",
            f"At most   {format_dollars(self.cap)}, of your {format_dollars(credit)} of credit:",
            *(f"{format_dollars(dollars):>18}  {name}" for name, dollars in items.items()),
        ]
        others = [_name(other) for other in self.ranked[1 : 1 + _OTHERS_SHOWN]]
        if others:
            lines.append(f"Next best {'; '.join(others)}")
        return "\n".join(lines)

    @property
    def caveat(self) -> str:
        return (
            f"A model that is not fetched within {PARKED_HOURS} hours of the end is never destroyed:"
            f" its disk then goes on costing {format_dollars(24 * self.ranked[0].terms.disk_hourly)}/day,"
            " past the cap."
        )

    @property
    def question(self) -> str:
        return f"{self.caveat}\nRent this offer, or the next best, for at most {format_dollars(self.money)}?"


def _name(priced: PricedOffer) -> str:
    return f"{priced.terms.machine} at ${priced.terms.hourly:.3f}/h (offer {priced.offer.id})"


def _time_to_keep(run: Run, bill: Bill, cost: float | None) -> float | None:
    """Return the time budget of an unfinished run that has already been given this much money."""
    if cost is None or not Run.is_run(run.path) or run.current.plan is None or run.finished:
        return None
    stored = run.settings.budget
    given = stored.cost or (bill.cap if stored.time == bill.bought_seconds else 0.0)
    return stored.time if cost <= given else None


def _done(run: Run) -> tuple[float, int]:
    """Return the seconds and tokens of the last checkpoint. Tuning begins with pretraining's seconds."""
    if not any(run.checkpoints_path.glob("step-*")):
        if Run.is_run(run.path) and run.result:
            raise OvernightError(
                f"{run.path} has no checkpoint to extend it from.", "Start a new run --from it."
            )
        return run.earlier_seconds, 0
    from overnight.training.checkpoints import read_train_state, saved_checkpoints

    position = read_train_state(list(saved_checkpoints(run).values())[-1])
    return position.seconds, position.step * (run.settings.training.batch_tokens or 0)
