"""Import the optional libraries of fine-tuning without their side effects."""

import importlib.util
import logging
import sys
from types import ModuleType

from overnight.errors import import_extra


def import_peft() -> ModuleType:
    if importlib.util.find_spec("bitsandbytes"):
        import_bitsandbytes()  # peft would import it for any adapter.
    return import_extra("peft", "hf")


def import_bitsandbytes() -> ModuleType:
    """On some CPUs, its import fetches a 4-bit kernel from the Hub through `kernels`, or warns. We use none."""
    log, kernels = logging.getLogger("bitsandbytes.backends.cpu.ops"), sys.modules.get("kernels")
    was_disabled, log.disabled = log.disabled, True
    sys.modules["kernels"] = None  # type: ignore[assignment]  # This makes importing it fail.
    try:
        return import_extra("bitsandbytes", "hf")
    finally:
        log.disabled = was_disabled
        del sys.modules["kernels"]
        if kernels is not None:
            sys.modules["kernels"] = kernels
