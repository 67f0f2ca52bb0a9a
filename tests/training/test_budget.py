import pytest

from overnight.config import Budget
from overnight.training.budget import Clock, TrainState


class FakeStopwatch:
    seconds = 4.0

    def read(self):
        return self.seconds


def spend(budget, total_steps, step_seconds):
    position, stopwatch, history = TrainState(budget), FakeStopwatch(), []
    clock = Clock(position, total_steps, stopwatch)
    clock.closing_seconds = 1.0
    while position.progress < 1:
        position.progress = clock.next_progress()
        seconds = step_seconds(position.step)
        stopwatch.seconds += seconds
        clock.record_step(seconds)
        position.step += 1
        history.append(position.progress)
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
