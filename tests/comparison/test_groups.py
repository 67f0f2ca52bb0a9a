import pytest
from scipy.stats import ttest_ind

from overnight.comparison.groups import Comparison, Outcome
from overnight.run import Run


@pytest.fixture
def compared(trained_run):
    def compare(scores, key="training.learning_rate"):
        outcomes = [
            Outcome(Run(trained_run), {key: value}, seed, None if score else "Diverged.", score)
            for value, each in scores.items()
            for seed, score in enumerate(each)
        ]
        return Comparison.of([key], outcomes)

    return compare


@pytest.mark.parametrize("gap", [0.005, 0.02, 0.025, 0.1])
def test_noise_is_judged_as_by_a_t_test(compared, gap):
    first = [2.0, 2.01, 2.02]
    second = [score + gap for score in first]
    comparison = compared({1: first, 2: second})
    assert comparison.within_noise(*comparison.groups) == (ttest_ind(first, second).pvalue > 0.05)


def test_one_seed_measures_no_noise(compared):
    comparison = compared({1: [2.0], 2: [3.0]})
    assert comparison.within_noise(*comparison.groups) is None


def test_a_lucky_seed_does_not_win_for_settings_that_diverge(compared):
    groups = compared({1: [None, None], 2: [1.0, None], 3: [2.0, 2.1]}).groups
    assert [group.mean for group in groups] == [2.05, 1.0, None]


def test_the_edge_is_named_only_where_more_could_be_tried(compared):
    assert compared({1: [2.0], 2: [2.1], 3: [2.2]}).edges() == {"training.learning_rate": "lowest"}
    assert compared({1: [2.1], 2: [2.0]}).edges() == {"training.learning_rate": "highest"}
    assert compared({1: [2.1], 2: [2.0], 3: [None]}).edges() == {}
    assert compared({0: [2.0], 0.1: [2.1]}, "training.dropout").edges() == {}
    assert compared({1: [2.1], 2: [2.0]}, "budget.steps").edges() == {}
