"""The score to expect of a plan, from other trainers' published runs or from the user's own scaling law."""

import math
import statistics
from dataclasses import dataclass

from overnight.planning import constants
from overnight.planning.choices import RunPlan, best_tokens, worth_in_fresh_tokens
from overnight.planning.scaling import NoLaw, ScalingLaw

_MAX_EXTRAPOLATION = 1000
_MAX_MISFIT = math.log(20)


@dataclass(frozen=True)
class Expectation:
    bits_per_byte: tuple[float, float] | None
    basis: str
    """Where the range comes from, or why there is none."""
    like: str | None = None
    """How it compares with a model that people know."""


def on_web_text(plan: RunPlan, text_tokens: int, is_fineweb_edu: bool) -> Expectation:
    """Return a range between nanochat's runs, whose scores are flattered, and a plain run of GPT-2's shape."""
    worth = worth_in_fresh_tokens(plan.tokens, text_tokens)
    misfit = math.log(worth / best_tokens(plan.workload, 0))
    if abs(misfit) > _MAX_MISFIT:
        return Expectation(None, "the published runs have nothing like these tokens per parameter")
    flops = plan.config.model.flops_per_token() * worth * math.exp(-constants.COST_OF_MISFIT * misfit**2)
    published = constants.NANOCHAT_BITS_PER_BYTE
    reach = max(1, flops / max(published), min(published) / flops)
    if reach > _MAX_EXTRAPOLATION:
        return Expectation(None, f"the published runs are over {_MAX_EXTRAPOLATION:,} times off in compute")
    gpt2_flops, gpt2_score = constants.GPT2_SMALL_RUN
    gap = gpt2_score / _nanochat(gpt2_flops)
    # Like that plain run, a recipe without Muon is expected around the far end of the gap.
    low = _nanochat(flops) * (1 if plan.workload.uses_muon else math.sqrt(gap))
    widening = (1 + constants.WIDENING_PER_DOUBLING) ** math.log2(reach)
    low, high = low / widening, low * gap * widening
    basis = "estimated from other trainers' quoted runs on FineWeb-Edu, not measured with this one"
    if reach > 1:
        basis += f"; extrapolated {reach:,.{1 if reach < 10 else 0}f} times in compute"
    if not is_fineweb_edu:
        high *= constants.OTHER_WEB_TEXT_FACTOR
        return Expectation((low, high), f"{basis}; widened by a guess for other web text")
    verdict = "better than" if high < gpt2_score else "worse than" if low > gpt2_score else "about like"
    return Expectation((low, high), basis, f"{verdict} GPT-2 small (about {gpt2_score:.2f})")


def by_law(law: ScalingLaw, plan: RunPlan, parameters: int, flops: float) -> Expectation:
    try:
        prediction = law.predict(parameters, plan.tokens, flops)
    except NoLaw as error:
        return Expectation(None, f"the sweep cannot say. {error}".removesuffix("."))
    basis = f"estimated from the {len(law.points)} points of your sweep's scaling law"
    if flops > law.max_flops:
        basis += f"; extrapolated {flops / law.max_flops:.1f} times in compute"
    return Expectation((prediction.low, prediction.high), basis)


def _nanochat(flops: float) -> float:
    """Read a power law that is fitted to its runs by least squares."""
    published = constants.NANOCHAT_BITS_PER_BYTE
    slope, intercept = statistics.linear_regression(
        list(map(math.log, published)), list(map(math.log, published.values()))
    )
    return math.exp(intercept) * flops**slope
