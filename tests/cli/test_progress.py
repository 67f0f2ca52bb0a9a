from types import SimpleNamespace

from support import Recorder, tiny_settings

import overnight
from overnight.display import progress
from overnight.reporter import Task


def test_the_time_left_falls_between_slow_steps(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    bar, shown = progress.Bar("Training", 1, "fraction"), []
    for now.seconds in range(10, 40, 5):
        if now.seconds % 10 == 0:
            bar.update(now.seconds / 60)
        shown.append(bar.status().partition(", ")[2])
    assert shown[2:] == [f"{progress.format_duration(left)} left" for left in (40, 35, 30, 25)]


def test_progress_moves_with_every_step(corpus, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(Task, "update", lambda _, done, note="": seen.append(done))
    overnight.train(corpus, steps=17, out=tmp_path / "run", settings=tiny_settings(), reporter=Recorder())
    assert [round(17 * done, 6) for done in seen[-17:]] == list(range(1, 18))
