import os

import pytest

# Tests run side by side, and OpenMP threads that fight for a core are very slow.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from hypothesis import settings
from support import stories, tiny_settings, write_jsonl

import overnight

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI provides every program and data file, so a skip there hides a fault, unless it is for hardware."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("hardware"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
