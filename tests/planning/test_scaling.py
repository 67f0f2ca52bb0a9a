import dataclasses
import itertools

import numpy as np
import pytest

from overnight.planning.scaling import NoLaw, Point, fit_scaling_law


def true_score(parameters, tokens):
    return 1 + 30 / parameters**0.3 + 50 / tokens**0.28


def points(sizes=(1e5, 3e5, 1e6), tokens=(1e6, 3e6, 1e7), noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    return [
        Point(n, d, 6 * n * d, true_score(n, d) * (1 + noise * random.normal()))
        for n, d in itertools.product(sizes, tokens)
    ]


def test_the_best_size_is_the_one_that_hoffmann_derives():
    best = fit_scaling_law(points()).best_for(6e14)
    size = (0.3 * 30 / (0.28 * 50)) ** (1 / 0.58) * 1e14 ** (0.28 / 0.58)
    assert (best.parameters, best.tokens) == pytest.approx((size, 1e14 / size), rel=0.01)
    assert best.bits_per_byte == pytest.approx(true_score(size, 1e14 / size), rel=1e-3)


def test_the_interval_holds_the_truth_and_widens_with_the_budget():
    laws = [fit_scaling_law(points(noise=0.005, seed=seed)) for seed in range(20)]
    far = [law.predict(3e6, 3e7) for law in laws]
    assert sum(each.low < true_score(3e6, 3e7) < each.high for each in far) >= 18
    near = laws[0].predict(1e6, 1e7)
    assert near.high / near.low < far[0].high / far[0].low < 1.2


def test_budgets_alone_give_a_score_and_no_size():
    law = fit_scaling_law(points(sizes=[1e5], tokens=[1e6, 2e6, 4e6, 8e6]))
    larger = law.best_for(6 * 1e5 * 3.2e7)
    assert larger.parameters is None
    assert larger.bits_per_byte == pytest.approx(true_score(1e5, 3.2e7), rel=1e-3)
    with pytest.raises(NoLaw, match="trusted to 100 times"):
        law.best_for(101 * law.max_flops)


@pytest.mark.parametrize(
    ("tokens", "scores", "message"),
    [
        ([], [], "at least 3"),
        ([1, 4], [3, 2], "at least 3"),
        ([1, 1.5, 2], [3, 2.5, 2], "3 times the"),
        ([1, 2, 4], [3, 2, float("nan")], "at least 3"),
        ([1, 2, 4], [2, 2.1, 2.2], "does not fall"),
        ([1, 2, 4, 16], [3, 2.5, 2.2, 2.6], "not the best"),
        ([1, 2, 4, 8], [3, 2.99, 2.98, 1], "No power law"),
    ],
)
def test_points_that_cannot_support_a_law_are_refused(tokens, scores, message):
    given = points(sizes=[1e5], tokens=[1e6 * each for each in tokens])
    with pytest.raises(NoLaw, match=message):
        fit_scaling_law(dataclasses.replace(p, bits_per_byte=s) for p, s in zip(given, scores, strict=True))
