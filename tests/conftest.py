import itertools
import os
import signal
from contextlib import contextmanager

import pytest

# Tests run side by side, and OpenMP threads that fight for a core are very slow.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from hypothesis import settings
from support import stories, tiny_settings, write_jsonl

import overnight
from overnight.errors import Stopped
from overnight.launch import skip_needless_collections

skip_needless_collections()
settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _private_home(tmp_path_factory):
    os.environ["OVERNIGHT_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("text") / "stories.jsonl", stories(400))


@pytest.fixture(scope="session")
def trained_run(corpus, tmp_path_factory):
    """A finished tiny run, shared by many tests: copy it before changing it."""
    out = tmp_path_factory.mktemp("trained") / "run"
    overnight.train(corpus, steps=150, out=out, settings=tiny_settings())
    return out


@pytest.fixture(scope="session")
def chat_model(trained_run, tmp_path_factory):
    """A `transformers` folder whose greedy answers are those of `reciter.CONVERSATIONS`."""
    from reciter import write_chat_model

    return write_chat_model(tmp_path_factory.mktemp("chat") / "reciter", trained_run)


@pytest.fixture
def around_steps(monkeypatch):
    """In its block, each training step is `wrapper(step, number, inputs)`, and `step()` is the real one."""
    from overnight.training.trainer import Trainer

    @contextmanager
    def patched(wrapper):
        real, numbers = Trainer.train_step, itertools.count(1)

        def train_step(trainer, batch, *given, **named):
            return wrapper(lambda: real(trainer, batch, *given, **named), next(numbers), batch.inputs)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "train_step", train_step)
            yield

    return patched


@pytest.fixture
def stop_after(around_steps):
    """Train in this process, and send it SIGTERM during a given step."""

    def train(last, *arguments, **keywords):
        def stopping(step, number, _):
            if number == last:
                signal.raise_signal(signal.SIGTERM)
            return step()

        with around_steps(stopping), pytest.raises(Stopped):
            overnight.train(*arguments, **keywords)

    return train


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI provides every program and data file, so a skip there hides a fault, unless it is for hardware."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("hardware"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
