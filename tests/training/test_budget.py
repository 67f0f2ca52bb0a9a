from itertools import pairwise

import pytest

from overnight.config import Budget
from overnight.training.budget import Clock
from overnight.training.state import TrainState


class FakeStopwatch:
    seconds = 4.0

    def read(self):
        return self.seconds


def spend(budget, total_steps, step_seconds):
    state, stopwatch, history = TrainState(budget), FakeStopwatch(), []
    clock = Clock(state, total_steps, stopwatch)
    while state.progress < 1:
        state.progress = clock.next_progress(reserved_seconds=1.0)
        seconds = step_seconds(state.step)
        stopwatch.seconds += seconds
        clock.record_step(seconds)
        state.step += 1
        history.append(state.progress)
    return history, stopwatch.seconds + 1.0


def test_steps_divide_progress_evenly():
    history, _ = spend(Budget(steps=8), 8, lambda step: step + 1)
    assert history == pytest.approx([step / 8 for step in range(1, 9)])


@pytest.mark.parametrize(
    "step_seconds",
    [
        lambda _: 0.03,
        lambda _: 2.0,
        lambda step: 20 if step == 0 else 0.1,
        lambda step: 0.02 if step < 900 else 0.3,
    ],
    ids=["quick", "slow", "compiling", "slowing"],
)
def test_a_minute_ends_inside_its_last_tenth_fully_decayed(step_seconds):
    history, ended = spend(Budget(time=60), None, step_seconds)
    assert 54 < ended < 60
    assert history == sorted(history) and history[-2] > 0.9 and history[-1] == 1


@pytest.mark.parametrize("slow_steps", [{0}, {1}, {2}, {3}, {4}, {5}, {8}, {30}, {1, 2}, {1, 3}, {1, 2, 3}])
def test_a_stall_neither_ends_a_run_nor_skips_its_schedule(slow_steps):
    stall = 6 / len(slow_steps)
    history, ended = spend(Budget(time=20), None, lambda step: 0.05 + stall * (step in slow_steps))
    assert 17 < ended < 20
    assert max(after - before for before, after in pairwise(history)) < 0.1


@pytest.mark.parametrize(
    ("old", "progress", "new", "extends"),
    [
        ({"cost": 4, "time": 100}, 0.9, {"cost": 4, "time": 130}, False),
        ({"cost": 4, "time": 100}, 0.9, {"cost": 5, "time": 90}, True),
        ({"steps": 100}, 0.5, {"steps": 80}, False),
        ({"steps": 100}, 0.5, {"steps": 120}, True),
        ({"steps": 100}, 0.5, {"time": 60}, True),
        ({"time": 100}, 1, {"time": 99}, True),
    ],
)
def test_only_an_extension_starts_the_schedule_again(old, progress, new, extends):
    state = TrainState(Budget(**old), step=50, progress=progress).under(Budget(**new))
    assert (state.progress, state.extended, state.extended_at) == (
        (0, True, 50) if extends else (progress, False, 0)
    )
    assert state.budget == Budget(**new)
