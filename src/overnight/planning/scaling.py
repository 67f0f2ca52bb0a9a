"""Scaling laws: fit bits per byte to finished runs, and predict a larger one.

Where sizes and tokens vary apart, the law is E + A / N^alpha + B / D^beta, of parameters N and tokens D (Hoffmann
et al. 2022, their third approach). Otherwise it is E + A / C^alpha, of the FLOPs C of the runs that no cheaper
one beats.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from overnight.planning.constants import LAW_DRIFT_PER_DOUBLING, LAW_PRIOR_ERROR, LAW_PRIOR_RUNS

CONFIDENCE = 0.9
MAX_EXTRAPOLATION = 100
"""A law says nothing of more than this many times the compute of its largest run."""
_MIN_LEVELS = 3
_MIN_SPAN = 3
_MAX_CORRELATION = 0.9
_MAX_ERROR = 0.05
_EXPONENTS = (0.02, 2.0)


class NoLaw(ValueError):
    """The points cannot support a law or a prediction. The text is a sentence that says why."""


@dataclass(frozen=True)
class Point:
    """One size trained on one number of tokens. Give the mean of its seeds."""

    parameters: float
    tokens: float
    flops: float
    bits_per_byte: float


@dataclass(frozen=True)
class Prediction:
    flops: float
    bits_per_byte: float
    low: float
    high: float
    parameters: int | None = None
    """The parameters and the tokens are None where the law is of compute alone."""
    tokens: int | None = None


@dataclass(frozen=True)
class Term:
    """coefficient / x^exponent, where x is the `of` of a `Point`."""

    of: str
    coefficient: float
    exponent: float


@dataclass(frozen=True)
class ScalingLaw:
    floor: float
    terms: tuple[Term, ...]
    points: tuple[Point, ...]
    """The points that the law was fitted to."""
    error: float
    """The root mean square of the law's relative errors at those points."""
    _covariance: np.ndarray = field(repr=False, compare=False)
    _variance: float = field(repr=False, compare=False)

    @property
    def knows_sizes(self) -> bool:
        return len(self.terms) > 1

    @property
    def max_flops(self) -> float:
        return max(point.flops for point in self.points)

    @property
    def formula(self) -> str:
        names = {"parameters": "parameters", "tokens": "tokens", "flops": "FLOPs"}
        terms = (f"{term.coefficient:.4g} / {names[term.of]}^{term.exponent:.3f}" for term in self.terms)
        return " + ".join([f"{self.floor:.3f}", *terms])

    def predict(self, parameters: float, tokens: float, flops: float | None = None) -> Prediction:
        """Predict the score of a given size and tokens. A law of compute alone reads only their FLOPs."""
        flops = flops or self._flops_per_token(parameters) * tokens
        score, low, high = self._interval(Point(parameters, tokens, flops, math.nan))
        return Prediction(flops, score, low, high, round(parameters), round(tokens))

    def best_for(self, flops: float) -> Prediction:
        """Predict the score that this much compute buys, and the size that gets it if the law knows sizes."""
        if not self.knows_sizes:
            return Prediction(flops, *self._interval(Point(math.nan, math.nan, flops, math.nan)))
        from scipy.optimize import minimize_scalar

        def at(log_size: float) -> Point:
            size = math.exp(log_size)
            return Point(size, flops / self._flops_per_token(size), flops, math.nan)

        # A size far from those tried has no support, however much the law likes it.
        sizes = [point.parameters for point in self.points]
        bounds = math.log(min(sizes) / 2), math.log(2 * max(sizes) * max(1, flops / self.max_flops))
        best = at(minimize_scalar(lambda x: self._score(at(x)), bounds=bounds, method="bounded").x)
        return self.predict(best.parameters, best.tokens, flops)

    def _score(self, point: Point) -> float:
        return self.floor + sum(t.coefficient / getattr(point, t.of) ** t.exponent for t in self.terms)

    def _flops_per_token(self, parameters: float) -> float:
        """A token costs near 6 FLOPs a parameter in a large model, but a small one is mostly its embedding."""
        sizes, costs = np.log([(p.parameters, p.flops / p.tokens) for p in self.points]).T
        slope = np.polyfit(sizes, costs, 1)[0] if np.ptp(sizes) > 0.1 else 1
        return math.exp(costs.mean() + slope * (math.log(parameters) - sizes.mean()))

    def _interval(self, point: Point) -> tuple[float, float, float]:
        """Return the score and its prediction interval by the delta method, widened beyond the largest run."""
        from scipy.special import stdtrit

        reach = point.flops / self.max_flops
        if reach > MAX_EXTRAPOLATION:
            raise NoLaw(
                f"That is {reach:,.0f} times the compute of the largest run, and a law is trusted to"
                f" {MAX_EXTRAPOLATION} times."
            )
        gradient = _log_gradient(self.floor, self.terms, point, self.points)
        variance = self._variance + float(gradient @ self._covariance @ gradient)
        freedom = len(self.points) - len(gradient) + LAW_PRIOR_RUNS
        half = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(variance)
        half += LAW_DRIFT_PER_DOUBLING * math.log2(max(1, reach))
        if half > math.log(2):
            raise NoLaw("The runs leave the score of that budget open by more than a factor of two.")
        score = self._score(point)
        return score, score * math.exp(-half), score * math.exp(half)


def fit_scaling_law(points: Iterable[Point]) -> ScalingLaw:
    """Fit the law that the points can support, or raise `NoLaw`."""
    usable = [p for p in points if all(math.isfinite(value) and value > 0 for value in vars(p).values())]
    if _sizes_and_tokens_vary_apart(usable):
        law = _fit(usable, ("parameters", "tokens"))
        if law.error <= _MAX_ERROR and all(_matters(term, law) for term in law.terms):
            return law
    flops = [point.flops for point in usable]
    if _levels(flops) < _MIN_LEVELS or max(flops) < _MIN_SPAN * min(flops):
        raise NoLaw(
            f"A law needs runs of at least {_MIN_LEVELS} amounts of compute, the largest {_MIN_SPAN} times the"
            " smallest or more."
        )
    frontier = _frontier(usable)
    if _levels([point.flops for point in frontier]) < _MIN_LEVELS:
        raise NoLaw(f"The score does not fall over {_MIN_LEVELS} amounts of compute, as a law needs.")
    if frontier[-1].flops < max(flops) / 2:
        raise NoLaw("The runs with the most compute are not the best, as when a text is too short for them.")
    law = _fit(frontier, ("flops",))
    if law.error > _MAX_ERROR:
        raise NoLaw(f"No power law fits these runs: the nearest is off by {law.error:.0%}.")
    return law


def _levels(values: Sequence[float]) -> int:
    """Count the values that are clearly apart: the seeds of a time budget differ a little."""
    ordered = sorted(values)
    return len(ordered[:1]) + sum(high > 1.1 * low for low, high in itertools.pairwise(ordered))


def _sizes_and_tokens_vary_apart(points: Sequence[Point]) -> bool:
    sizes, tokens = [p.parameters for p in points], [p.tokens for p in points]
    if len(points) < 6 or min(_levels(sizes), _levels(tokens)) < _MIN_LEVELS:
        return False
    return abs(np.corrcoef(np.log(sizes), np.log(tokens))[0, 1]) <= _MAX_CORRELATION


def _matters(term: Term, law: ScalingLaw) -> bool:
    """Whether the term moves the score by more than the law's error. If not, it cannot choose a size."""
    values = [term.coefficient / getattr(point, term.of) ** term.exponent for point in law.points]
    return max(values) - min(values) > max(law.error, 1e-3) * min(p.bits_per_byte for p in law.points)


def _frontier(points: Sequence[Point]) -> list[Point]:
    """Return the points that none beats with less compute or about the same, cheapest first."""
    return [
        point
        for point in sorted(points, key=lambda point: point.flops)
        if not any(p.bits_per_byte < point.bits_per_byte and p.flops <= 1.1 * point.flops for p in points)
    ]


def _centre(points: Sequence[Point], of: str) -> float:
    return math.exp(np.log([getattr(point, of) for point in points]).mean())


def _log_gradient(floor: float, terms: Sequence[Term], point: Point, points: Sequence[Point]) -> np.ndarray:
    """Differentiate the log of the score by the floor, then by each term's value at the centre and its exponent."""
    score, gradient = floor, [1.0]
    for term in terms:
        x = getattr(point, term.of)
        value, scaled = term.coefficient / x**term.exponent, x / _centre(points, term.of)
        score += value
        gradient += [scaled**-term.exponent, -value * math.log(scaled)]
    return np.array(gradient) / score


def _fit(points: Sequence[Point], variables: Sequence[str]) -> ScalingLaw:
    """Minimise the squared errors of the log of the score."""
    from scipy.optimize import least_squares, nnls

    centres = np.array([_centre(points, of) for of in variables])
    x = np.array([[getattr(point, of) for of in variables] for point in points]) / centres
    scores = np.array([point.bits_per_byte for point in points])

    def linear_fit(exponents: tuple[float, ...]) -> tuple[float, np.ndarray]:
        """With the exponents fixed, the rest is linear."""
        columns = np.column_stack([np.ones(len(x)), x ** -np.array(exponents)])
        (floor, *values), misfit = nnls(columns / scores[:, None], np.ones(len(x)))
        return misfit, np.array([floor, *itertools.chain(*zip(values, exponents, strict=True))])

    grid = itertools.product(np.geomspace(0.03, 1.9, 12), repeat=len(variables))
    _, start = min(map(linear_fit, grid), key=lambda fit: fit[0])
    lower, upper = (
        [0, *[0, _EXPONENTS[0]] * len(variables)],
        [np.inf, *[np.inf, _EXPONENTS[1]] * len(variables)],
    )
    fit = least_squares(
        lambda p: np.log((p[0] + (p[1::2] * x ** -p[2::2]).sum(axis=1)) / scores),
        start,
        bounds=(lower, upper),
    )
    floor, values, exponents = float(fit.x[0]), fit.x[1::2], fit.x[2::2]
    terms = tuple(map(Term, variables, (values * centres**exponents).tolist(), exponents.tolist()))
    squares = float(fit.fun @ fit.fun)
    # A few points can fit exactly and still be noisy, so the noise is pooled with what runs usually have.
    variance = (squares + LAW_PRIOR_RUNS * LAW_PRIOR_ERROR**2) / (len(points) - len(start) + LAW_PRIOR_RUNS)
    jacobian = np.array([_log_gradient(floor, terms, point, points) for point in points])
    covariance = variance * np.linalg.pinv(jacobian.T @ jacobian, rcond=1e-13, hermitian=True)
    return ScalingLaw(floor, terms, tuple(points), math.sqrt(squares / len(points)), covariance, variance)
