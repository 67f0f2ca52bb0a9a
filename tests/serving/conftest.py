import threading

import pytest
from support import Recorder

import overnight
from overnight.models import generation


@pytest.fixture(scope="session")
def told():
    return Recorder()


@pytest.fixture(scope="session")
def server(chat_model, trained_run, told):
    """It serves the chat model `reciter` and the base model `run`."""
    with overnight.serve([chat_model, trained_run], port=0, wait=False, reporter=told) as running:
        yield running


@pytest.fixture
def gate(monkeypatch):
    """While it is closed, the models' thread waits before each token. `tokens` counts those that passed."""

    class Gate:
        tokens = 0
        passes = threading.Semaphore(0)

        def let(self, count=10**5):
            self.passes.release(count)

    opened, choose = Gate(), generation._choose

    def gated(*arguments):
        assert opened.passes.acquire(timeout=120)
        opened.tokens += 1
        return choose(*arguments)

    monkeypatch.setattr(generation, "_choose", gated)
    yield opened
    opened.let()
