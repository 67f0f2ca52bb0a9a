"""Turn text and a budget into the best language model that the budget buys.

The names here are the whole Python interface. Each is imported when first used, so torch loads late.
"""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from overnight.errors import OvernightError
from overnight.reporter import Reporter

if TYPE_CHECKING:
    from overnight.api.data import prepare
    from overnight.api.doctor import doctor
    from overnight.api.elsewhere import fetch, status, stop
    from overnight.api.evaluation import evaluate
    from overnight.api.export import export_model
    from overnight.api.inspection import inspect
    from overnight.api.model import chat, load
    from overnight.api.planning import plan
    from overnight.api.reporting import analyze, write_report
    from overnight.api.serving import serve
    from overnight.api.storage import clean
    from overnight.api.storage import list as list
    from overnight.api.sweep import sweep
    from overnight.api.teaching import questions
    from overnight.api.training import resume, train

# `list` is left out, or `from overnight import *` would hide the builtin.
__all__ = [
    "OvernightError",
    "Reporter",
    "analyze",
    "chat",
    "clean",
    "doctor",
    "evaluate",
    "export_model",
    "fetch",
    "inspect",
    "load",
    "plan",
    "prepare",
    "questions",
    "resume",
    "serve",
    "status",
    "stop",
    "sweep",
    "train",
    "write_report",
]

_MODULES = {
    "analyze": "reporting",
    "chat": "model",
    "clean": "storage",
    "doctor": "doctor",
    "evaluate": "evaluation",
    "export_model": "export",
    "fetch": "elsewhere",
    "inspect": "inspection",
    "list": "storage",
    "load": "model",
    "plan": "planning",
    "prepare": "data",
    "questions": "teaching",
    "resume": "training",
    "serve": "serving",
    "status": "elsewhere",
    "stop": "elsewhere",
    "sweep": "sweep",
    "train": "training",
    "write_report": "reporting",
}


def __dir__() -> Iterable[str]:
    return [*__all__, "list"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'overnight' has no attribute {name!r}")
    return getattr(importlib.import_module(f"overnight.api.{_MODULES[name]}"), name)
